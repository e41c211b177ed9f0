"""`stagewise warmup`."""

import argparse
import time
from importlib import import_module

from stagewise.losses.catalog import LOSSES
from stagewise.runtime.jit import compile_all


def run(_options: argparse.Namespace) -> None:
    began = time.monotonic()
    for module in ("estimators.fitting", "inspection.shapley"):
        import_module(f"stagewise.{module}")
    # Each loss makes its own kernels when they are first asked for.
    for loss in (kind() for kind in LOSSES.values()):
        (
            loss.gradient_task(False),
            loss.gradient_task(loss.shares_trees != "never"),
            loss.leaf_search,
        )
    compile_all()
    print(f"Ready in {time.monotonic() - began:.1f} s.")
