"""Each loss, with its gradient and hessian, for one row. They run on lanes and on NumPy arrays."""

from stagewise.kernels.maths import exp, log, magnitude
from stagewise.kernels.simd import Vector, maximum, where

Terms = tuple[Vector, Vector, Vector]


def squared_error(target: Vector, score: Vector) -> Terms:
    """The derivatives are of half the loss, so that the gradient is the residual."""
    error = score - target
    return error * error, error, error * 0.0 + 1.0


def binary_log_loss(target: Vector, score: Vector) -> Terms:
    """Written around the wrong class's probability, which keeps its digits when it is tiny."""
    sign = 1.0 - 2.0 * target
    margin, odds = sign * score, exp(0.0 - magnitude(score))
    likelier = 1.0 / (1.0 + odds)
    wrong = where(margin > 0.0, likelier, odds * likelier)
    return maximum(margin, 0.0) + log(1.0 + odds), sign * wrong, odds * likelier * likelier


def class_derivatives(is_target: Vector, probability: Vector) -> tuple[Vector, Vector]:
    """One class's part of the multiclass log loss, with the hessian's diagonal."""
    return probability - where(is_target, 1.0, 0.0), probability * (1.0 - probability)
