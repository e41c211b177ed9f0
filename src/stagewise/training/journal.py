"""The trees of each run of a fit so far. A fit is deterministic, so replaying them resumes it."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from stagewise.kernels.codes import set_size
from stagewise.kernels.route import link_splits
from stagewise.model.container import Arrays, require
from stagewise.model.model import Model
from stagewise.tables.binning import Binning
from stagewise.training.grower import Grown

_PREFIX = "journal/"


@dataclass(eq=False)
class Journal:
    runs: dict[int, list[Grown]] = field(default_factory=dict)
    # Called after each stage that was not replayed, with a way to get the model so far.
    on_stage: Callable[[Callable[[], Model]], None] = lambda _model: None

    def note(self, run: int, trees: list[Grown]) -> None:
        """A run has gone otherwise than before, as a time limit can cause, so later ones will."""
        if self.runs.get(run) is not trees:
            self.runs = {number: each for number, each in self.runs.items() if number < run}
            self.runs[run] = trees

    def replay(self, run: int, binning: Binning) -> list[Grown]:
        """A run's trees, checked as a model is, since they may come from a file."""
        trees = self.runs.get(run, [])
        for tree in trees:
            require(len(tree.splits) == len(tree.gains) == len(tree.counts) - 1, "bad checkpoint")
            features, leaves, starts = (
                tree.splits[name] for name in ("feature", "leaf", "set_start")
            )
            require(
                np.all((features >= 0) & (features < len(binning.bin_counts))), "bad checkpoint"
            )
            require(np.all((leaves >= 0) & (leaves <= np.arange(len(leaves)))), "bad checkpoint")
            sizes = binning.categorical[features] * set_size(binning.bin_counts[features])
            require(np.all((tree.splits["set_size"] == sizes) & (starts >= 0)), "bad checkpoint")
            require(np.all(starts + sizes <= len(tree.category_sets)), "bad checkpoint")
            link_splits(tree.splits, np.empty(len(leaves) + 1, np.int32))
        return trees


def journal_to_arrays(journal: Journal) -> Arrays:
    arrays = {}
    for run, trees in journal.runs.items():
        for name, parts in zip(Grown._fields, zip(*trees, strict=True), strict=True):
            joined = np.concatenate([part.ravel() for part in parts])
            arrays[f"{_PREFIX}{run}/{name}"] = joined
            arrays[f"{_PREFIX}{run}/{name}/sizes"] = np.array([part.size for part in parts])
    return arrays


def journal_from_arrays(arrays: Arrays) -> Journal:
    def parts(run: str, name: str) -> list[np.ndarray]:
        joined, sizes = arrays[f"{_PREFIX}{run}/{name}"], arrays[f"{_PREFIX}{run}/{name}/sizes"]
        return np.split(joined, np.cumsum(sizes)[:-1])

    def trees(run: str) -> list[Grown]:
        flat = map(Grown, *(parts(run, name) for name in Grown._fields))
        return [
            tree._replace(values=tree.values.reshape(-1, len(tree.counts)), rate=tree.rate.sum())
            for tree in flat
        ]

    runs = {name.split("/")[1] for name in arrays if name.startswith(_PREFIX)}
    return Journal({int(run): trees(run) for run in runs})
