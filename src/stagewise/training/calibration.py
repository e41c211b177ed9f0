"""Learning how wide intervals and sets must be, from a run's validation rows."""

from dataclasses import replace

import numpy as np

from stagewise.backends.protocol import Examples
from stagewise.losses.regression import Gamma, Regression
from stagewise.losses.user import UserLoss
from stagewise.model.calibration import Calibration, anchors, class_misfits
from stagewise.model.forest import Forest
from stagewise.model.model import Model
from stagewise.runtime.collective import Collective
from stagewise.runtime.spans import FloatMatrix, Floats
from stagewise.tables.quantiles import sample_rows
from stagewise.training.constraints import Constraints
from stagewise.training.journal import Journal
from stagewise.training.preparation import Preparation
from stagewise.training.presets import PLAIN
from stagewise.training.session import Run, extend
from stagewise.training.view import RETIRED, View

MOST_LEVELS = 2000
POWERS, WIDTH_TOLERANCE = (1.0, 0.75, 0.5, 0.25, 0.0), 0.005
MOST_ROWS = 1 << 18
MOST_SPREAD_ROWS = 30_000
LEAST_SPREAD_ROWS = 40  # For validation. With fewer, a spread that varies would be a guess.
SPREAD = replace(
    PLAIN,
    n_estimators=40,
    learning_rate=0.2,
    max_depth=3,
    min_samples_leaf=30,
    l2_regularization=10.0,
    n_iter_no_change=6,
)


def calibrate(table: Preparation, view: View, run: Run) -> Calibration | None:
    """None where there is no meaning to it, or no row that the model has not seen."""
    loss, held, shards = table.session.loss, view.validation, table.shards
    if not held or not run.best_stages or (table.problem.previous and not table.problem.validation):
        return None
    if loss.is_for_classes and held.targets.ndim == 1:
        misfits = class_misfits(loss.link(run.validation_scores.copy()))
        own = misfits[np.arange(held.count), held.targets.astype(np.int64)]
        return _from_misfits(own[None], held, shards)
    if loss.is_for_classes or not isinstance(loss, Regression | UserLoss):
        return None
    predictions = anchors(loss, run.validation_scores)
    spread, scales = _fit_spread(table, view, run, predictions)
    errors = _errors(held, predictions)
    power = _best_power(*(shards.joined(each, MOST_ROWS) for each in (errors, scales)))
    spread = replace(spread, values=spread.values * power) if power else Forest.empty()
    ratios = errors / scales**power
    centres = np.median(shards.joined(ratios, MOST_ROWS), axis=1)
    found = _from_misfits(np.abs(ratios - centres[:, None]), held, shards)
    return replace(found, centres=centres, spread=spread)


def _best_power(errors: FloatMatrix, scales: FloatMatrix) -> float:
    """Training rows' errors can overstate how the noise varies, so the spread is tempered.

    The narrowest 90% intervals neglect noisy rows, so the power is the strongest that keeps half of
    their gain over a constant width.
    """
    widths = []
    for power in POWERS:
        ratios = errors / scales**power
        misfits = np.abs(ratios - np.median(ratios, axis=1, keepdims=True))
        reach = np.quantile(misfits, np.linspace(0.86, 0.94, 5), axis=1).mean(axis=0)
        widths.append(np.mean(np.log(reach * np.mean(scales**power, axis=1) + 1e-300)))
    widest = max(min(widths) + WIDTH_TOLERANCE, (min(widths) + widths[-1]) / 2)
    return POWERS[int(np.argmax(np.array(widths) <= widest))]


def _errors(examples: Examples, predictions: FloatMatrix) -> FloatMatrix:
    """As they would be at an exposure of 1."""
    errors = examples.targets - predictions
    return errors if examples.factors is None else errors * np.sqrt(examples.factors)


def _from_misfits(misfits: FloatMatrix, held: Examples, shards: Collective) -> Calibration:
    """Rows count by their own weights, not by their class's or their exposure."""
    weights = held.own_weights
    misfits, weights = (shards.joined(each, MOST_ROWS) for each in (misfits, weights))
    count, levels = min(len(weights), MOST_LEVELS), []
    for row in misfits:
        order = np.argsort(row, kind="stable")
        shares = np.cumsum(weights[order]) / weights.sum()
        places = np.searchsorted(shares, (np.arange(count) + 1 - 1e-3) / count)
        levels.append(row[order][np.minimum(places, len(row) - 1)])
    rows = round(float(weights.sum() ** 2 / np.sum(weights**2)))
    return Calibration(np.array(levels), rows, np.zeros(len(misfits)), Forest.empty())


def _fit_spread(
    table: Preparation, view: View, run: Run, predictions: FloatMatrix
) -> tuple[Forest, FloatMatrix]:
    """Small trees for the log of an error's size, and the sizes that they give validation rows.

    They learn from the training rows' errors, so that all validation rows are left to calibrate.
    """
    assert view.validation
    shards, own = table.shards, len(table.binning.bin_counts)
    if shards.position(view.validation.count)[1] < LEAST_SPREAD_ROWS:
        return Forest.empty(), np.ones_like(predictions)
    sample = sample_rows(view.training.count, MOST_SPREAD_ROWS, 0, shards).astype(np.int64)
    fitted = anchors(table.session.loss, run.training_scores[:, sample])
    training = _error_sizes(view.training.take(sample), fitted, own, shards)
    validation = _error_sizes(view.validation, predictions, own, shards)
    added = table.bin(training.features.select(slice(own, None)), np.full(len(fitted), -1))
    spread_view = View.of(training, validation, table.binning.joined(added))
    spread_view.roles[spread_view.is_large_category] = RETIRED
    session = replace(
        table.session,
        loss=Gamma(len(fitted)),
        constraints=Constraints(),
        penalty_units=np.ones(len(fitted)),
        journal=Journal(),
        make_scorer=lambda _examples: None,
    )
    start = Model(table.problem.schema, (), session.loss, np.zeros(len(fitted)), Forest.empty())
    found = session.run(None, start, spread_view, SPREAD)
    return extend(start, spread_view, found.best_trees).forest, np.exp(found.validation_scores)


def _error_sizes(
    examples: Examples, predictions: FloatMatrix, own: int, shards: Collective
) -> Examples:
    """The table's own features and then the predictions, with errors scaled to a mean near 1."""
    sizes, features = np.abs(_errors(examples, predictions)), examples.features.select(slice(own))
    means: Floats = replace(examples, weights=None).mean(sizes, shards)
    sizes = np.clip(sizes / np.where(means > 0, means, 1)[:, None], 1e-3, None)
    features = features if examples.rows is None else features.take(examples.rows)
    return Examples(features=features.extended(list(predictions)), targets=sizes)
