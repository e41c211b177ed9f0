"""`stagewise warmup`."""

import argparse
import time

import numpy as np

from stagewise.estimators.classifier import StagewiseClassifier
from stagewise.estimators.regressor import StagewiseRegressor
from stagewise.runtime.jit import compile_all


def run(_options: argparse.Namespace) -> None:
    began = time.monotonic()
    X = np.arange(6.0)[:, None]
    # Each loss makes its own gradient kernel when it is first used.
    StagewiseRegressor(preset="plain", n_estimators=1).fit(X, X[:, 0])
    for classes in (2, 3):
        StagewiseClassifier(preset="plain", n_estimators=1).fit(X, X[:, 0] % classes)
    compile_all()
    print(f"Ready in {time.monotonic() - began:.1f} s.")
