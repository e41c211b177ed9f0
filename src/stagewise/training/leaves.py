"""Giving a grown tree's leaves their values."""

import numpy as np

from stagewise.backends.protocol import Backend
from stagewise.kernels.constraints import clip_leaves
from stagewise.kernels.growth import Growth, Tree
from stagewise.kernels.steps import take_steps
from stagewise.losses.base import Loss
from stagewise.runtime.spans import FloatMatrix, Floats, Integers

CUT_RATE = 0.5
LEAST_GAP = 1e-6


class Cuts:
    """The constant part of an ordinal model's scores, whose gaps are the middle classes' room."""

    def __init__(self, scores: Floats, class_weights: Floats) -> None:
        """`scores` are those of any one row."""
        self.gaps, self.weights = -np.diff(scores), class_weights[1:-1]

    def step(self, gradients: Floats, hessians: Floats) -> Floats:
        """A damped Newton step that keeps the cuts in order, and leaves their mean to the tree."""
        push = 1 / np.expm1(np.clip(self.gaps, LEAST_GAP, 100))
        apart = np.diff(np.eye(len(gradients)), axis=0)
        curvature = apart.T * (self.weights * push * (1 + push)) @ apart + np.diag(hessians + 1)
        widening = np.diff(np.linalg.solve(curvature, gradients)) * CUT_RATE
        widening = np.clip(widening, np.minimum(LEAST_GAP - self.gaps / 2, 0), 1)
        step = np.append(0, -np.cumsum(widening))
        return np.asarray(step - np.average(step, weights=hessians + 1))

    def follow(self, values: FloatMatrix) -> None:
        self.gaps = self.gaps - np.diff(values[:, 0])


class Leaves:
    def __init__(
        self,
        backend: Backend,
        loss: Loss,
        bin_counts: Integers,
        cuts: Cuts | None,
    ) -> None:
        self.backend, self.bin_counts = backend, bin_counts
        self.step_cap, self.is_searched, self.cuts = loss.step_cap, bool(loss.leaf_search), cuts

    def set(self, growth: Growth, tree: Tree, rate: float) -> None:
        """Each takes the rate's share of the step that is best for its rows."""
        leaves = tree.split_count + 1
        if self.cuts:
            gradients, hessians = tree.gradients[:, :leaves], tree.hessians[:, :leaves]
            cut_step = self.cuts.step(gradients.sum(axis=1), hessians.sum(axis=1))
            gradients[0], hessians[0] = gradients.sum(axis=0), hessians.sum(axis=0)
        if self.is_searched:
            self.backend.search_leaves()
            weights = tree.hessians[0, :leaves] + 1e-300
            tree.values[0, :leaves] *= rate * (weights / (weights + growth.l2))
        else:
            take_steps.direct(growth.address, tree.address, self.step_cap, rate)
        if len(growth.directions):
            clip_leaves(tree, growth.directions, self.bin_counts, np.empty((2 * leaves, 4)))
        if self.cuts:
            tree.values[:, :leaves] = tree.values[0, :leaves] + cut_step[:, None]
