"""Every loss, with data that suits it."""

from dataclasses import dataclass, field

import numpy as np

from stagewise import StagewiseClassifier, StagewiseRanker, StagewiseRegressor, StagewiseSurvival


def asymmetric(y, raw):
    """Squared error, three times as dear above the target."""
    cost = np.where(raw > y, 3.0, 1.0)
    return cost * (raw - y), cost


def logistic(y, raw):
    probability = 1 / (1 + np.exp(-raw.clip(-500, 500)))
    return np.logaddexp(0, raw) - y * raw, probability - y, probability * (1 - probability)


def _durations(signal, random):
    ends, leaves = np.exp(-signal), random.exponential(4, len(signal))
    return np.ceil(8 * np.minimum(ends, leaves)), {"event": ends < leaves}


TARGETS = {
    "number": lambda signal, _: (signal, {}),
    "numbers": lambda signal, random: (
        np.c_[signal, 1e5 * (signal + random.random(len(signal)))],
        {},
    ),
    "count": lambda signal, random: (random.poisson(np.exp(signal / 2)), {}),
    "amount": lambda signal, _: (np.exp(signal / 2), {}),
    "flag": lambda signal, _: (signal > 0.5, {}),
    "flags": lambda signal, _: (np.c_[signal > 0, signal > 1, signal > 1.5], {}),
    "grade": lambda signal, _: (np.digitize(signal, [-0.5, 0.5, 1.5]), {}),
    "relevance": lambda signal, random: (
        np.digitize(signal, [0, 1, 2]),
        {"groups": random.integers(0, len(signal) // 12 + 1, len(signal))},
    ),
    "duration": _durations,
}


@dataclass
class Task:
    kind: type
    target: str
    parameters: dict = field(default_factory=dict)

    def estimator(self, **parameters):
        return self.kind(**self.parameters | parameters)

    def data(self, signal, seed=0):
        """`y`, and the other arguments that `fit` and `score` need."""
        return TARGETS[self.target](np.asarray(signal), np.random.default_rng(seed))

    def fit(self, X, signal, **parameters):
        y, more = self.data(signal)
        return self.estimator(**parameters).fit(X, y, **more)


EVERY_TASK = {
    "squared_error": Task(StagewiseRegressor, "number"),
    "absolute_error": Task(StagewiseRegressor, "number", {"loss": "absolute_error"}),
    "huber": Task(StagewiseRegressor, "number", {"loss": "huber"}),
    "quantile": Task(StagewiseRegressor, "number", {"loss": "quantile", "quantile": 0.8}),
    "quantiles": Task(
        StagewiseRegressor, "number", {"loss": "quantile", "quantile": [0.7, 0.2, 0.5]}
    ),
    "poisson": Task(StagewiseRegressor, "count", {"loss": "poisson"}),
    "gamma": Task(StagewiseRegressor, "amount", {"loss": "gamma"}),
    "tweedie": Task(StagewiseRegressor, "count", {"loss": "tweedie", "tweedie_power": 1.3}),
    "targets": Task(StagewiseRegressor, "numbers"),
    "own": Task(StagewiseRegressor, "number", {"loss": asymmetric}),
    "binary": Task(StagewiseClassifier, "flag"),
    "multiclass": Task(StagewiseClassifier, "grade"),
    "multilabel": Task(StagewiseClassifier, "flags"),
    "ordinal": Task(StagewiseClassifier, "grade", {"loss": "ordinal"}),
    "own_binary": Task(StagewiseClassifier, "flag", {"loss": logistic}),
    "ndcg": Task(StagewiseRanker, "relevance"),
    "pairwise": Task(StagewiseRanker, "relevance", {"loss": "pairwise"}),
    "cox": Task(StagewiseSurvival, "duration"),
    "aft": Task(StagewiseSurvival, "duration", {"loss": "aft"}),
}
