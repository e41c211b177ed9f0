"""A progress bar, on standard error."""

import math
import sys
from types import TracebackType
from typing import Any, Self

from stagewise.training.callbacks import Stage

QUIET_SECONDS = 2.0
SECONDS_BETWEEN_BARS = 0.1
SECONDS_BETWEEN_LINES = 2.0


class Progress:
    """With "auto", it shows only for long fits, and only on a terminal or in a notebook."""

    def __init__(self, verbose: Any) -> None:
        self.in_notebook = "ipykernel" in sys.modules
        self.is_live = bool(self.in_notebook or (sys.stderr and sys.stderr.isatty()))
        automatic = QUIET_SECONDS if self.is_live else math.inf
        self.due = automatic if verbose == "auto" else 0.0 if verbose else math.inf
        self.is_shown, self.width = self.due < math.inf, 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, _error: object, _trace: TracebackType | None) -> None:
        if self.width:
            self._redraw("")

    def __call__(self, stage: Stage) -> None:
        if stage.seconds < self.due:
            return
        self.due = stage.seconds + (SECONDS_BETWEEN_BARS if self.is_live else SECONDS_BETWEEN_LINES)
        validation = "none" if stage.validation_loss is None else f"{stage.validation_loss:.5g}"
        count = f"{stage.number}/{stage.total}" if stage.total else f"{stage.number}"
        losses = f"loss {stage.training_loss:.5g}, validation {validation}"
        text = f"{count} {losses}, {stage.seconds:.0f} s"
        if self.is_live:
            self._redraw(f"{stage.phase} [{_bar(stage)}] {text}")
        else:
            print(f"{stage.phase} {text}", file=sys.stderr)

    def _redraw(self, text: str) -> None:
        print(f"\r{text:<{self.width}}\r", end="", file=sys.stderr, flush=True)
        self.width = len(text)


def _bar(stage: Stage, width: int = 16) -> str:
    if stage.total:
        return ("#" * (width * stage.number // stage.total)).ljust(width)
    return (" " * (int(stage.seconds * 8) % (width - 2)) + "###").ljust(width)
