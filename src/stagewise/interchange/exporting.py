"""Writing a model in a form that runs without Stagewise."""

from importlib import import_module
from pathlib import Path
from typing import Any

from stagewise.estimators.base import Booster, require_estimator
from stagewise.interchange.lowering import lower
from stagewise.runtime.files import PathLike, replacing

_OPTIONS = {".onnx": (), ".c": ("prefix",), ".sql": ("table", "keep"), ".json": ()}


def export(model: Booster, path: PathLike, **options: Any) -> None:
    """The suffix picks the format: `.onnx`, `.c`, `.sql` or `.json`.

    SQL takes `table`, the name to select from, and `keep`, columns to pass through. C takes
    `prefix`, with which its names start.
    """
    suffix = Path(path).suffix.lower()
    if suffix not in _OPTIONS:
        raise ValueError(f"{path} must end in one of {', '.join(_OPTIONS)}, which picks the format")
    for name in options.keys() - _OPTIONS[suffix]:
        raise ValueError(f"{name} has no meaning for a {suffix} file")
    program = lower(require_estimator(model, "export"), takes_zones=suffix != ".sql")
    content = import_module(f"stagewise.interchange.{suffix[1:]}_writer").write(program, **options)
    with replacing(path) as file:
        file.write(content)
