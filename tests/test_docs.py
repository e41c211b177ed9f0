"""The manual's examples run, and its commands and parameters are the real ones."""

import re
import shutil

import pytest
from support import ROOT

from stagewise import StagewiseRegressor

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [
    pytest.param(code, id=page.name)
    for page in PAGES
    for code in re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_examples_run(code, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    exec(code, {})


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
