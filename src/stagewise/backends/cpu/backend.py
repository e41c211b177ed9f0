"""The CPU back end."""

import math
from functools import partial

import numpy as np
from numpy.typing import NDArray

from stagewise.backends.cpu.thinning import Thinning
from stagewise.backends.cpu.workspace import batch_limit, build_workspace, slot_bytes
from stagewise.backends.precision import Spread, set_histogram_precision, set_leaf_precision
from stagewise.backends.protocol import Examples, Losses, Search
from stagewise.kernels import rows as passes
from stagewise.kernels.codes import BLOCK_ROWS, SPARSE, padded, set_size
from stagewise.kernels.fixed_point import FixedPoint
from stagewise.kernels.growth import Growth, Tree
from stagewise.kernels.partition import EVERY_ROW
from stagewise.kernels.route import LEAF_SCRATCH
from stagewise.kernels.search import search
from stagewise.kernels.workspace import Workspace
from stagewise.losses.catalog import Loss
from stagewise.runtime.collective import Collective
from stagewise.runtime.jit import Callback
from stagewise.runtime.spans import FloatMatrix, Floats, Integers, aligned_zeros
from stagewise.runtime.team import Team
from stagewise.tables.binning import Binning, encode

CELLS_BETWEEN_INTERRUPTS = 1 << 28
MOST_COARSE_WEIGHT_RATIO = 256


class CpuBackend:
    """See `Backend` for what each method does."""

    def __init__(
        self,
        training: Examples,
        validation: Examples | None,
        binning: Binning,
        loss: Loss,
        team: Team,
        shards: Collective,
        usable: NDArray[np.bool_],
        threshold_step: int,
    ) -> None:
        self.loss, self.team, self.shards = loss, team, shards
        self.first_row, self.row_count = map(int, shards.position(len(training.targets)))
        unit_hessian = loss.unit_hessian and training.weights is None
        self.leaf_fixed = FixedPoint(unit_hessian=unit_hessian, count_bits=0)
        self.fixed = FixedPoint(unit_hessian=unit_hessian, count_bits=self.row_count.bit_length())
        sets = [training] if validation is None else [training, validation]
        self.sets = [self._hold(examples, binning) for examples in sets]
        self.total_weights = [self._total_weight(examples) for examples in sets]
        self.training = self.sets[0]
        self.may_be_coarse = loss.bounded and self._weights_are_alike(training.weights)
        varying = self._varying(binning, usable)
        self.varying_features = len(varying)
        self.thinning = Thinning(binning, threshold_step)
        self.layouts = self.thinning.lay_out(
            self.training.codes, self.training.count, varying, team
        )
        self.layout = self.layouts[0]
        self.set_bytes = int(set_size(binning.bin_counts[binning.categorical]).max(initial=0))
        make_task = passes.softmax_task if loss.couples_outputs else passes.pointwise_task
        self.gradient_task = make_task(loss.formula)

    def _hold(self, examples: Examples, binning: Binning) -> passes.Rows:
        count, outputs, threads = len(examples.targets), self.loss.outputs, self.team.size
        task_rows = padded(min(max(count // 32, 1024), 1 << 15))
        return passes.Rows(
            codes=encode(examples.features, binning, examples.rows, self.team, self.shards),
            count=count,
            task_rows=task_rows,
            targets=_padded(examples.targets),
            weights=np.empty(0) if examples.weights is None else _padded(examples.weights),
            scores=aligned_zeros((outputs, padded(count)), np.float64),
            gradients=aligned_zeros((outputs + 1, padded(count)), np.int64),
            direction=np.empty(0),
            totals=np.zeros((-(-count // task_rows), outputs + (outputs > 1), 8)),
            fixed=self.leaf_fixed,
            leaf_scratch=aligned_zeros((threads, LEAF_SCRATCH), np.int32),
            scratch=aligned_zeros((threads, (outputs + 3) * BLOCK_ROWS), np.float64),
        )

    def _total_weight(self, examples: Examples) -> float:
        if examples.weights is None:
            return float(self.shards.position(len(examples.targets))[1])
        return self.shards.exact_sum(examples.weights)

    def _weights_are_alike(self, weights: Floats | None) -> bool:
        if weights is None:
            return True
        most, least = self.shards.max(
            np.array([weights.max(initial=0), -weights.min(initial=np.inf)])
        )
        return bool(most <= -least * MOST_COARSE_WEIGHT_RATIO)

    def _varying(self, binning: Binning, usable: NDArray[np.bool_]) -> Integers:
        """The features worth a histogram. There is always one, from which the root's sums come."""
        codes, rows = self.training.codes, self.training.count
        gaps = np.zeros(len(binning.bin_counts), int)
        for feature in np.flatnonzero(
            (binning.bin_counts == 1) & (codes.widths != SPARSE)
        ).tolist():
            gaps[feature] = rows - np.count_nonzero(codes.run(feature, rows))
        if np.any(codes.widths == SPARSE):
            gaps = np.diff(
                np.searchsorted(np.flatnonzero(codes.entry_codes == 0), codes.entry_starts)
            )
        gaps = self.shards.sum(gaps)
        varies = usable & ((binning.bin_counts > 1) | ((gaps > 0) & (gaps < self.row_count)))
        return np.flatnonzero(varies) if varies.any() else np.zeros(1, np.int64)

    def attach(self, growth: Growth, tree: Tree) -> Search:
        self.tree = tree
        # A cluster would rather make few, large exchanges.
        if self.shards.size == 1 and not growth.symmetric:
            growth.batch_limit = min(growth.batch_limit, batch_limit(self.layout))
        rows = aligned_zeros((2, padded(self.training.count)), np.int32)
        self.work = build_workspace(
            growth, self.layout, self.fixed, rows, self.first_row, self.team
        )
        self.work.gradients = self.training.gradients
        self.reduction = (
            Callback(partial(_reduce_histograms, self.work, self.shards))
            if self.shards.size > 1
            else None
        )
        self.work.reduce = self.reduction.address if self.reduction else 0
        for held in self.sets:
            held.tree = tree
            # Once a tree is grown, its lists of training rows are free to hold each row's leaf.
            held.leaves = (
                rows[1] if held is self.training else np.zeros(padded(held.count), np.int32)
            )
        self.training.leaf_sums = aligned_zeros(
            (self.team.size, len(tree.values), 2 * growth.max_leaves + 8), np.int64
        )
        cells = (
            self.row_count * self.varying_features + slot_bytes(self.layout) * growth.batch_limit
        )
        return Search(search.address, self.work.address, max(1, CELLS_BETWEEN_INTERRUPTS // cells))

    def start(self, training: FloatMatrix, validation: FloatMatrix | None) -> None:
        for held, scores in zip(self.sets, [training, validation], strict=False):
            held.scores[:, : held.count] = scores
        if not self.loss.bounded:  # Bring the gradients near 1, well within float32's range.
            self._run_gradients(self.training)
            peak = max(
                self.shards.gather(self.training.totals[:, :, passes.GRADIENT_PEAK].max(initial=0))
            )
            self.fixed.stored_scale = self.leaf_fixed.stored_scale = 2.0 ** -max(
                math.frexp(peak)[1], -900
            )

    def _run(self, task: passes.Task, held: passes.Rows) -> None:
        self.team.run(task, held, len(held.totals))

    def _run_gradients(self, held: passes.Rows) -> FloatMatrix:
        held.totals.fill(0)
        self._run(self.gradient_task, held)
        return self.shards.sum(np.add.reduce(held.totals))

    def take_gradients(self, direction: Floats | None) -> Losses:
        if direction is not None:
            self.training.direction = direction
        sums = [self._run_gradients(held).tolist() for held in self.sets]
        self.sums = sums[0]
        self.peaks = self.shards.max(np.maximum.reduce(self.training.totals, initial=0)).tolist()
        means = [
            each[0][passes.LOSS] / weight
            for each, weight in zip(sums, self.total_weights, strict=True)
        ]
        return Losses(means[0], means[1] if len(means) > 1 else None)

    def _spreads(self, first: int, count: int) -> tuple[Spread, Spread]:
        """The widest among some outputs' gradients, and among their hessians."""
        sums, peaks = self.sums[first], self.peaks[first]
        if count > 1:
            sums, peaks = (
                np.max(each[first : first + count], 0) for each in (self.sums, self.peaks)
            )
        gradients = Spread(sums[passes.GRADIENT_SUM], peaks[passes.GRADIENT_PEAK])
        return gradients, Spread(sums[passes.HESSIAN_SUM], peaks[passes.HESSIAN_PEAK])

    def aim(self, output: int, fraction: float, key: int) -> None:
        width = len(self.tree.values)
        followed = output if width == 1 else width
        spreads = self._spreads(followed, 1)
        set_histogram_precision(self.fixed, *spreads, self.row_count, self.may_be_coarse)
        set_leaf_precision(self.leaf_fixed, *(spreads if width == 1 else self._spreads(0, width)))
        self.thinning_start = key % len(self.layouts)
        self.work.followed, self.work.layout = followed, self.layouts[self.thinning_start]
        self.work.sample_key, self.work.sample_limit = key, math.ceil(fraction * EVERY_ROW)
        for held in self.sets:
            held.output = output

    def accept_splits(self) -> None:
        if self.reduction:
            self.reduction.check()
        self.thinning.restore(self.tree.splits[: self.tree.split_count], self.thinning_start)

    def leaf_sums(self) -> tuple[FloatMatrix, FloatMatrix]:
        leaves, fixed = self.tree.split_count + 1, self.leaf_fixed
        by_thread = self.training.leaf_sums[:, :, : 2 * leaves]
        by_thread.fill(0)
        for held in self.sets:
            self._run(passes.leaves_task, held)
        sums = self.shards.sum(np.add.reduce(by_thread))
        hessians = self.tree.counts[None, :leaves] if fixed.unit_hessian else sums[:, 1::2]
        gradient_scale = fixed.gradient_scale * fixed.stored_scale
        return sums[:, ::2] / gradient_scale, hessians / (
            1.0 if fixed.unit_hessian else fixed.hessian_scale
        )

    def add_tree(self) -> None:
        for held in self.sets:
            self._run(passes.add_task, held)

    def validation_scores(self) -> FloatMatrix:
        return self.sets[1].scores[:, : self.sets[1].count].copy()


def _reduce_histograms(work: Workspace, shards: Collective) -> None:
    slots = work.slot_of[work.jobs["built"][: work.job_count]]
    work.pool[slots] = shards.sum(work.pool[slots])


def _padded(values: Floats) -> Floats:
    result = aligned_zeros(padded(len(values)), np.float64)
    result[: len(values)] = values
    return result
