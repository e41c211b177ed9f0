"""Each loss, with its gradient and hessian, for one row. They run on lanes and on NumPy arrays.

Squared error and the deviances give the derivatives of half the loss, so that a gradient is a
residual. A loss that has no useful hessian gives 1, and its leaves are searched for.
"""

from typing import Any

from stagewise.kernels.maths import exp, log, magnitude
from stagewise.runtime.declarations import helper
from stagewise.runtime.simd import Vector, maximum, minimum, where

Terms = tuple[Vector, Vector, Vector]
Shape = Any  # Two numbers: the loss's parameter, and a width within which a kink is smoothed.
TINY = 1e-300


def squared_error(target: Vector, score: Vector, _shape: Shape) -> Terms:
    error = score - target
    return error * error, error, error * 0.0 + 1.0


def absolute_error(target: Vector, score: Vector, shape: Shape) -> Terms:
    loss, gradient, hessian = pinball(target, score, (0.5, shape[1]))
    return 2.0 * loss, 2.0 * gradient, hessian


@helper
def pinball(target: Vector, score: Vector, shape: Shape) -> Terms:
    """The pull fades within the width, so that trees can part rows that are nearly right."""
    error, width = score - target, maximum(shape[1], TINY)
    slope = where(error > 0.0, 1.0 - shape[0], -shape[0])
    return (
        error * slope,
        slope * (minimum(magnitude(error), width) / width),
        error * 0.0 + 1.0,
    )


def huber(target: Vector, score: Vector, shape: Shape) -> Terms:
    error, delta = score - target, shape[0]
    gradient = minimum(maximum(error, -delta), delta)
    return gradient * (error - 0.5 * gradient), gradient, error * 0.0 + 1.0


def poisson(target: Vector, score: Vector, _shape: Shape) -> Terms:
    mean = exp(score)
    deviance = 2.0 * (target * (log(maximum(target, TINY)) - score) + (mean - target))
    return deviance, mean - target, mean


def gamma(target: Vector, score: Vector, _shape: Shape) -> Terms:
    gap = minimum(log(maximum(target, TINY)) - score, 80.0)
    ratio = exp(gap)
    return 2.0 * (ratio - gap - 1.0), 1.0 - ratio, ratio


def tweedie(target: Vector, score: Vector, shape: Shape) -> Terms:
    rising, falling = 2.0 - shape[0], 1.0 - shape[0]
    mean, observed = exp(rising * score), target * exp(minimum(falling * score, 300.0))
    own = where(target > 0.0, exp(rising * log(maximum(target, TINY))), 0.0)
    deviance = own * (2.0 / (falling * rising)) - observed * (2.0 / falling) + mean * (2.0 / rising)
    return deviance, mean - observed, rising * mean - falling * observed


@helper
def binary_log_loss(target: Vector, score: Vector, _shape: Shape) -> Terms:
    """Written around the wrong class's probability, which keeps its digits when it is tiny."""
    sign = 1.0 - 2.0 * target
    margin, odds = sign * score, exp(0.0 - magnitude(score))
    likelier = 1.0 / (1.0 + odds)
    wrong = where(margin > 0.0, likelier, odds * likelier)
    return maximum(margin, 0.0) + log(1.0 + odds), sign * wrong, odds * likelier * likelier


def class_derivatives(is_target: Vector, probability: Vector) -> tuple[Vector, Vector]:
    """One class's part of the multiclass log loss, with the hessian's diagonal."""
    return probability - where(is_target, 1.0, 0.0), probability * (1.0 - probability)


def ordinal(upper: Vector, lower: Vector) -> tuple[Vector, ...]:
    """From the log-odds of being at least the row's class, and of being above it.

    The loss, then each score's gradient and hessian. The hessians are those for moving both alike.
    """
    reached, passed = binary_log_loss(1.0, upper, None), binary_log_loss(0.0, lower, None)
    room = maximum(1.0 - exp(lower - upper), 1e-15)
    push = 1.0 / room - 1.0
    loss = reached[0] + passed[0] - log(room)
    return loss, reached[1] - push, reached[2], passed[1] + push, passed[2]


def log_logistic(target: Vector, score: Vector, shape: Shape) -> Terms:
    """The target is a duration, made negative if no event ended it. The score is -log(median)."""
    event, sharpness = where(target > 0.0, 1.0, 0.0), shape[0]
    lateness = (log(maximum(magnitude(target), TINY)) + score) * sharpness
    loss, ended, hessian = binary_log_loss(0.0, lateness, None)
    gradient = (ended + event * (ended - 1.0)) * sharpness
    return (
        loss + event * (loss - lateness),
        gradient,
        (1.0 + event) * hessian * (sharpness * sharpness),
    )
