"""How many threads a fit or a prediction may use."""

import os
from functools import cache
from typing import Any


def thread_count(n_jobs: int | None) -> int:
    """`n_jobs` as in scikit-learn, except that None means every core that the process may use."""
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    return max(1, _usable_cores() + 1 + (n_jobs or -1))


def _usable_cores() -> int:
    from joblib import cpu_count  # Knows about affinity and container quotas.

    # joblib's workers get their share of the cores through the environment, and threadpoolctl
    # sets its limits on the BLAS library that NumPy has loaded.
    variables = (os.environ.get(name, "") for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"))
    limits = [int(value) for value in variables if value.isdecimal()]
    for_blas_alone = {os.environ.get(f"{name}_NUM_THREADS") for name in ("OPENBLAS", "MKL")}
    sizes = (library.num_threads for library in _thread_pools())
    limits += [size for size in sizes if str(size) not in for_blas_alone]
    return max(1, min([cpu_count(), *limits]))


@cache
def _thread_pools() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().lib_controllers)
