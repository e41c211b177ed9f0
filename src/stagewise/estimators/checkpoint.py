"""Saving a fit as it goes, so that one that is killed can resume."""

import copy
import hashlib
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from stagewise import __version__
from stagewise.estimators.base import Booster
from stagewise.estimators.saving import estimator_to_parts
from stagewise.model.container import read_container, reporting_damage, write_container
from stagewise.model.model import Model
from stagewise.runtime.files import PathLike
from stagewise.training.journal import Journal, journal_from_arrays, journal_to_arrays
from stagewise.training.preparation import Problem

# Writing a checkpoint takes at most about this share of a fit's time, unless `every` is given.
SHARE_OF_TIME = 0.05
_NOT_HASHED = (
    "n_jobs",
    "verbose",
    "time_limit",
    "warm_start",
    "device",
    # These are in the schema, the constraints and the weights, where their order is fixed.
    "categorical_features",
    "monotonic_cst",
    "interaction_cst",
    "class_weight",
)


class Checkpoint:
    """A callback for `fit` that saves to `path` every so many stages.

    Run the same fit again with it, and the fit resumes from the file and ends with the model that
    it would have made undisturbed. `stagewise.load(path)` gives the model as far as it got.
    """

    def __init__(self, path: PathLike, every: int | None = None) -> None:
        if every is not None and (not isinstance(every, int | np.integer) or every < 1):
            raise ValueError(f"every must be a whole number of stages, or None; got {every!r}")
        self.path, self.every = path, every

    def open(self, draft: Booster, identity: str) -> Journal:
        journal = self._read(identity) if Path(self.path).exists() else Journal()
        stages, due = 0, 0.0

        def on_stage(model: Callable[[], Model]) -> None:
            nonlocal stages, due
            stages, began = stages + 1, time.monotonic()
            if stages % self.every == 0 if self.every else began >= due:
                self._write(draft, model(), journal, identity)
                due = began + (time.monotonic() - began) / SHARE_OF_TIME

        journal.on_stage = on_stage
        return journal

    def _read(self, identity: str) -> Journal:
        header, arrays = read_container(self.path)
        if header.get("checkpoint") != identity:
            raise ValueError(
                f"{self.path} is not a checkpoint of this fit: the data, the parameters or the "
                "release differ. Remove it to start afresh, or name another file"
            )
        with reporting_damage(self.path):
            return journal_from_arrays(arrays)

    def _write(self, draft: Booster, model: Model, journal: Journal, identity: str) -> None:
        snapshot = copy.copy(draft)
        snapshot.model_ = model
        header, arrays = estimator_to_parts(snapshot)
        write_container(
            self.path, header | {"checkpoint": identity}, arrays | journal_to_arrays(journal)
        )


def fingerprint(problem: Problem, parameters: Mapping[str, Any]) -> str:
    """A hash of all that decides which trees are grown."""
    relevant = {name: value for name, value in parameters.items() if name not in _NOT_HASHED}
    for name in ("scoring", "loss"):
        relevant[name] = getattr(relevant[name], "__qualname__", str(relevant[name]))
    digest = hashlib.sha256(repr((__version__, relevant, problem.schema.meanings)).encode())
    arrays: list[Any] = [
        problem.times,
        problem.constraints.directions,
        problem.constraints.groups,
        problem.previous and problem.previous.forest.values,
    ]
    for examples in filter(None, (problem.training, problem.validation)):
        arrays += [examples.targets, examples.weights, examples.groups, examples.offsets]
        examples.features.hash_into(digest)
    for array in arrays:
        digest.update(b"-" if array is None else np.ascontiguousarray(array).data)
    return digest.hexdigest()
