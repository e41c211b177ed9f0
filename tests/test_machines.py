"""The kernels as other machines would compile them."""

import platform

import pytest
from support import ROOT, finish, start_python

_X86 = platform.machine() in ("x86_64", "AMD64")
MACHINES = {
    "bounds checks, AVX2 without AVX-512": {"NUMBA_BOUNDSCHECK": "1"}
    | ({"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,-avx512f"} if _X86 else {}),
    "no vector extensions": {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""},
}


def test_the_kernels_agree_with_the_reference_on_other_machines():
    files = [str(ROOT / "tests" / name) for name in ("test_kernels.py", "test_engine.py")]
    code = (
        f"import pytest; raise SystemExit(pytest.main(['-q', '-p', 'no:cacheprovider', *{files}]))"
    )
    for process in [start_python(code, **environment) for environment in MACHINES.values()]:
        assert " passed" in finish(process)[0]


@pytest.mark.parametrize("index", [-1, 4])
def test_bounds_checks_do_check(index):
    code = f"""
        import numpy as np
        from stagewise.kernels.sources import read_values
        from stagewise.tables.features import Features
        features = Features.from_matrix(np.zeros((4, 1)))
        read_values(features.sources, 0, np.array([{index}], np.int32), 0, np.empty(1))
    """
    assert "IndexError" in finish(start_python(code, NUMBA_BOUNDSCHECK="1"))[1]
