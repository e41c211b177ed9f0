"""Having Numba compile a kernel to an object file."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import FunctionType

from numba.core import typed_passes, untyped_passes
from numba.core.ccallback import CFunc
from numba.core.compiler import CompilerBase
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager
from numba.core.registry import cpu_target
from numba.extending import register_jitable

from stagewise.runtime.compiler import atomics, vectors  # noqa: F401 (they define primitives)
from stagewise.runtime.compiler.calls import signature_of
from stagewise.runtime.declarations import HELPERS, Routine

_OPTIONS = {"_nrt": False, "error_model": "numpy", "forceinline": True}
# Numba's other passes serve closures, arrays and `with`, which kernels lack, and are slow.
_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.IRLegalization,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
)


class _Pipeline(CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[PassManager]:
        manager = PassManager("kernel")
        for each in _PASSES:
            manager.add_pass(each)
        manager.finalize()
        return [manager]


def build(routine: Routine, function: FunctionType) -> tuple[str, bytes]:
    """The name of its entry point, and its code."""
    _announce()
    with global_compiler_lock, _without_collections():
        for each in list(HELPERS):
            _register(each)
        signature, renamed = signature_of(routine), _renamed(function, routine.symbol)
        compiled = CFunc(renamed, (signature.args, signature.return_type), {}, _OPTIONS, _Pipeline)
        compiled.compile()
    return compiled.native_name, compiled._library._get_compiled_object()


def provide_exceptions() -> None:
    """Define the symbols that machine code uses to raise."""
    with global_compiler_lock:
        cpu_target.target_context.refresh()


@cache
def _register(function: FunctionType) -> None:
    register_jitable(no_cfunc_wrapper=True, pipeline_class=_Pipeline, **_OPTIONS)(function)


def _renamed(function: FunctionType, name: str) -> FunctionType:
    """Variants of a kernel are closures of one function, but each needs its own entry point."""
    copy = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    copy.__qualname__ = name
    return copy


@contextmanager
def _without_collections() -> Iterator[None]:
    """They would take a twentieth of the time to compile, and free little."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@cache
def _announce() -> None:
    if sys.stderr:
        print("stagewise: compiling for this machine, once (up to 15 s)", file=sys.stderr)
