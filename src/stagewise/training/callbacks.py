"""What a fit tells its callbacks after each stage."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Stage:
    """A finished stage. A callback that returns True ends the fit, which keeps its best model."""

    phase: str  # "search" while the number of stages is chosen on validation rows, then "fit".
    number: int  # From 1, within the phase.
    total: int | None  # The most stages that the phase will run, if it is likely to run them.
    training_loss: float
    validation_loss: float | None
    seconds: float  # Since the fit began.


Callback = Callable[[Stage], bool | None]
