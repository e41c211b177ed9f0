"""The CPU back end."""

import math
from functools import partial

import numpy as np
from numpy.typing import NDArray

from stagewise.backends.cpu import lean
from stagewise.backends.cpu.holding import Holding
from stagewise.backends.cpu.thinning import Thinning
from stagewise.backends.cpu.workspace import batch_limit, build_workspace, slot_bytes
from stagewise.backends.precision import Spread, set_histogram_precision, set_leaf_precision
from stagewise.backends.protocol import Examples, Losses, Search
from stagewise.backends.varying import varying_features
from stagewise.kernels import rows as passes
from stagewise.kernels.codes import Codes, padded, set_size
from stagewise.kernels.fixed_point import FixedPoint
from stagewise.kernels.growth import Growth, Tree
from stagewise.kernels.partition import EVERY_ROW, label_task
from stagewise.kernels.search import restore_bins, search
from stagewise.kernels.workspace import Workspace
from stagewise.losses.base import Loss
from stagewise.runtime.collective import Collective
from stagewise.runtime.jit import Callback
from stagewise.runtime.spans import FloatMatrix, Floats, aligned_zeros
from stagewise.runtime.team import Team
from stagewise.tables.binning import Binning, encode

CELLS_BETWEEN_INTERRUPTS = 1 << 28
MOST_COARSE_WEIGHT_RATIO = 256
# Past this many plain splits, applying each to all rows is slower than finishing the partition.
MOST_SWEPT_SPLITS = 128
SET_BYTES_PER_SPLIT = 12
SLOW_SPLIT_COST = 8  # Of a feature that has no column.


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
        is_sampled: bool,
    ) -> None:
        self.loss, self.team, self.shards = loss, team, shards
        self.first_row, self.row_count = map(int, shards.position(training.count))
        unit_hessian = loss.unit_hessian and training.weights is None
        self.leaf_fixed = FixedPoint(unit_hessian=unit_hessian, count_bits=0)
        self.fixed = FixedPoint(unit_hessian=unit_hessian, count_bits=self.row_count.bit_length())
        codes = [
            self._hold(training, binning, usable, Thinning(binning, threshold_step), is_sampled)
        ]
        if validation:
            codes.append(encode(validation.features, binning, validation.rows, team, shards))
        self.sets = [
            Holding(examples, own, loss, self.leaf_fixed, team, shards)
            for examples, own in zip((training, validation or training), codes, strict=False)
        ]
        self.training, self.layout = self.sets[0].rows, self.layouts[0]
        self.may_be_coarse = loss.may_round_coarsely(training, shards)
        self.may_be_coarse &= self._weights_are_alike(training.weights)
        self.varying_features = len(self.layout.varying)
        is_quick = self.layout.blocks["words"].all() and not self.lean
        self.split_cost = 1 if is_quick else SLOW_SPLIT_COST
        self.set_bytes = int(set_size(binning.bin_counts[binning.categorical]).max(initial=0))

    def _hold(
        self,
        examples: Examples,
        binning: Binning,
        usable: NDArray[np.bool_],
        thinning: Thinning,
        is_sampled: bool,
    ) -> Codes:
        """Lay the training rows out. Rows outside a sample need columns to find their leaves."""
        varying = varying_features(examples, binning, usable, self.shards)
        is_large = examples.count * len(varying) >= lean.LEAN_FROM_CODES
        self.lean: lean.LeanCodes | None = None
        if (
            is_large
            and examples.features.sparse is None
            and thinning.starts == 1
            and not is_sampled
        ):
            self.lean = lean.LeanCodes(examples, binning, varying, self.team)
            self.layouts = [self.lean.layout]
            return self.lean.codes
        codes = encode(examples.features, binning, examples.rows, self.team, self.shards)
        self.layouts = thinning.lay_out(codes, examples.count, varying, self.team)
        return codes

    def _weights_are_alike(self, weights: Floats | None) -> bool:
        if weights is None:
            return True
        most, least = self.shards.max(
            np.array([weights.max(initial=0), -weights.min(initial=np.inf)])
        )
        return bool(most <= -least * MOST_COARSE_WEIGHT_RATIO)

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
        # Once a tree is grown, its lists of training rows are free to hold each row's leaf.
        self.sets[0].attach(tree, rows[1], True)
        for held in self.sets[1:]:
            held.attach(tree, np.zeros(padded(held.rows.count), np.int32), False)
        cells = (
            self.row_count * self.varying_features + slot_bytes(self.layout) * growth.batch_limit
        )
        return Search(search.address, self.work.address, max(1, CELLS_BETWEEN_INTERRUPTS // cells))

    def start(self, training: FloatMatrix, validation: FloatMatrix | None) -> None:
        for held, scores in zip(self.sets, [training, validation], strict=False):
            held.scores[:] = scores
        if not self.loss.bounded:  # Bring the gradients near 1, well within float32's range.
            self.sets[0].take_gradients()
            peaks = self.training.summary[: self.loss.outputs, passes.GRADIENT_PEAK]
            for held in self.sets:
                held.rows.stored_scales[:-1] = 2.0 ** -np.maximum(np.frexp(peaks)[1], -900)

    def take_gradients(self, direction: Floats | None) -> Losses:
        if direction is not None:
            self.training.direction[:] = direction
        training = self.sets[0].take_gradients()
        return Losses(training, self.sets[1].take_gradients() if len(self.sets) > 1 else None)

    def aim(self, output: int, fraction: float, key: int) -> None:
        width, summary, work = len(self.tree.values), self.sets[0].summary, self.work
        work.followed = followed = output if width == 1 else width
        self.fixed.stored_scale = self.training.stored_scales[followed]
        spreads = _spreads(summary[followed])
        set_histogram_precision(self.fixed, *spreads, self.row_count, self.may_be_coarse)
        if width > 1:
            spreads = _spreads(list(map(max, *summary[:width])))
        set_leaf_precision(self.leaf_fixed, *spreads)
        if len(self.layouts) > 1:
            work.layout = self.layouts[key % len(self.layouts)]
        work.sample_key, work.sample_limit = key, math.ceil(fraction * EVERY_ROW)
        for held in self.sets:
            held.rows.output = output

    def accept_splits(self) -> None:
        if self.reduction:
            self.reduction.check()
        if len(self.layouts) > 1:
            restore_bins(self.work.layout, self.tree)
        tree, work = self.tree, self.work
        if self.lean:
            self.lean.note(tree)
        cost = tree.split_count * self.split_cost + tree.set_bytes / SET_BYTES_PER_SPLIT
        if cost > MOST_SWEPT_SPLITS and work.sample_limit == EVERY_ROW:
            self.team.run(label_task, work, len(work.stripe_starts) - 1)
            self.training.has_leaves = True

    def sum_leaves(self) -> None:
        for held in self.sets:
            held.run(passes.leaves_task)
        leaves, rows = self.tree.split_count + 1, self.training
        rows.has_leaves = False
        if self.shards.size > 1:
            sums = rows.leaf_sums[:, :, : 2 * leaves]
            sums[0], sums[1:] = self.shards.sum(sums.sum(axis=0)), 0
        passes.total_leaves.direct(rows.address)

    def search_leaves(self) -> None:
        self.sets[0].search_leaves()

    def add_tree(self) -> None:
        for held in self.sets:
            held.run(passes.add_task)

    def scores(self, validation: bool) -> FloatMatrix:
        return self.sets[validation].scores.copy()


def _spreads(totals: list[float]) -> tuple[Spread, Spread]:
    """Of the gradients, and of the hessians."""
    gradients = Spread(totals[passes.GRADIENT_SUM], totals[passes.GRADIENT_PEAK])
    return gradients, Spread(totals[passes.HESSIAN_SUM], totals[passes.HESSIAN_PEAK])


def _reduce_histograms(work: Workspace, shards: Collective) -> None:
    slots = work.slot_of[work.jobs["built"][: work.job_count]]
    work.pool[slots] = shards.sum(work.pool[slots])
