"""The manual's examples run, and its commands and parameters are the real ones."""

import re
import shutil

import pytest
from support import ROOT

from stagewise import StagewiseRegressor
from stagewise.cli.main import main

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_print_what_is_shown(page, tmp_path, monkeypatch, capsys):
    """A page's examples build on each other."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    scope, text = {}, page.read_text(encoding="utf-8")
    for kind, block in re.findall(r"```(python|text)\n(.*?)```", text, re.DOTALL):
        if kind == "python":
            exec(block, scope)
        else:
            assert block in capsys.readouterr().out
    for arguments in re.findall(r"\.venv/bin/stagewise (.*)", text):
        assert main(arguments.split()) == 0
    for target in re.findall(r"\]\(([^)#]+)", re.sub(r"(?s)```.*?```", "", text)):
        assert (page.parent / target).exists()


def test_ci_runs_the_readme_s_test_command():
    command = re.search(r"^python3 .*pytest$", PAGES[0].read_text(encoding="utf-8"), re.MULTILINE)[
        0
    ]
    assert command in (ROOT / ".ci" / "run").read_text()


def test_the_reference_lists_every_parameter():
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    assert [
        name for name in StagewiseRegressor().get_params() if f"`{name}`" not in reference
    ] == []
