"""One set of rows as the CPU holds it, and the passes over them."""

import numpy as np

from stagewise.backends.protocol import Examples
from stagewise.kernels import leaf_search
from stagewise.kernels.codes import BLOCK_ROWS, Codes, padded
from stagewise.kernels.fixed_point import FixedPoint
from stagewise.kernels.gradients import summarise, supplied_task
from stagewise.kernels.growth import Tree
from stagewise.kernels.masks import LEAF_SCRATCH
from stagewise.kernels.rows import GRADIENT_PEAK, LOSS, WIDTH, Rows, Task
from stagewise.losses.base import Loss
from stagewise.runtime.collective import Collective
from stagewise.runtime.spans import FloatMatrix, Indices, aligned_zeros
from stagewise.runtime.team import Team


class Holding:
    def __init__(
        self,
        examples: Examples,
        codes: Codes,
        loss: Loss,
        fixed: FixedPoint,
        team: Team,
        shards: Collective,
    ) -> None:
        self.examples, self.loss, self.team, self.shards = examples, loss, team, shards
        count, outputs, weights = examples.count, loss.outputs, examples.weights
        total = shards.position(count)[1] if weights is None else shards.exact_sum(weights)
        self.loss_shares = (loss.output_shares() / total).tolist()
        task_rows = padded(min(max(count // 32, 1024), 1 << 15))
        self.tasks, reports = -(-count // task_rows), outputs + (outputs > 1)
        targets = np.ascontiguousarray(np.atleast_2d(examples.targets), np.float64)
        self.rows = Rows(
            codes=codes,
            count=count,
            task_rows=task_rows,
            targets=targets,
            last_targets=_padded(targets[:, count - count % BLOCK_ROWS :]),
            weights=np.empty(0) if weights is None else _padded(weights[None])[0],
            scores=aligned_zeros((outputs, padded(count)), np.float64),
            gradients=aligned_zeros((outputs + 1, padded(count)), np.int64),
            direction=np.zeros(0),
            totals=np.zeros((self.tasks, reports, 8)),
            summary=np.zeros((reports, 8)),
            shapes=loss.shapes(),
            stored_scales=np.ones(outputs + 1),
            fixed=fixed,
            leaf_scratch=aligned_zeros((team.size, LEAF_SCRATCH), np.int32),
            scratch=aligned_zeros((team.size, (outputs + 9) * BLOCK_ROWS), np.float64),
        )
        self.scores = self.rows.scores[:, :count]
        task = loss.gradient_task(False)
        self.task, self.evaluate = task or supplied_task, None
        if not task:
            self.evaluate = loss.evaluator(examples, team)
            self.rows.supplied = np.zeros((1 + 2 * outputs, padded(count)))

    def attach(self, tree: Tree, leaves: Indices, is_training: bool) -> None:
        rows, width = self.rows, len(tree.values)
        rows.tree, rows.leaves = tree, leaves
        if is_training and width > 1:
            self.task = self.loss.gradient_task(True) or self.task
        if is_training:
            rows.direction = np.ones(width if width > 1 else 0)
            shape = (self.team.size, width, 2 * tree.values.shape[1] + 8)
            rows.leaf_sums = aligned_zeros(shape, np.int64)
        if is_training and self.loss.leaf_search:
            self.residuals = leaf_search.Residuals(
                residuals=np.zeros(rows.count + WIDTH),
                weights=np.zeros(rows.count + WIDTH if len(rows.weights) else 0),
                starts=np.zeros(tree.values.shape[1] + 1, np.int64),
                parameter=0.0,
                minima=tree.values[0],
                rows=rows,
                places=aligned_zeros((self.team.size, padded(tree.values.shape[1])), np.int64),
            )

    def run(self, task: Task) -> None:
        self.team.run(task, self.rows, self.tasks)

    def take_gradients(self) -> float:
        """Returns the mean loss, and leaves all shards' totals in `summary`."""
        rows, shards = self.rows, self.shards
        if self.evaluate:
            losses, gradients, hessians = self.evaluate(self.scores)
            np.concatenate([losses[None], gradients, hessians], out=rows.supplied[:, : rows.count])
        self.run(self.task)
        summarise.direct(rows.address)
        if shards.size > 1:
            parts = shards.gather(rows.summary)
            is_sum = np.arange(8) < GRADIENT_PEAK
            rows.summary[:] = np.where(is_sum, np.sum(parts, axis=0), np.max(parts, axis=0))
        self.summary: list[list[float]] = rows.summary.tolist()
        pairs = zip(self.summary, self.loss_shares, strict=False)
        return sum([totals[LOSS] * share for totals, share in pairs])

    def search_leaves(self) -> None:
        job, search, runs = self.residuals, self.loss.leaf_search, self.team.size
        assert search
        job.output, job.parameter = self.rows.output, self.rows.shapes[self.rows.output, 0]
        self.team.run(leaf_search.count_task, job, runs)
        leaf_search.place_leaves(job)
        self.team.run(leaf_search.sort_task, job, runs)
        self.team.run(search, job, self.rows.tree.split_count + 1)


def _padded(values: FloatMatrix) -> FloatMatrix:
    result = aligned_zeros((len(values), padded(values.shape[1])), np.float64)
    result[:, : values.shape[1]] = values
    return result
