"""The two decorators that compile code, and their disk cache.

A `kernel` has one signature, taken from its annotations, and is compiled once, on first use.
Kernels call each other by symbol, so LLVM never optimises one twice. A `helper` is inlined into
its callers. Neither allocates, and neither holds the GIL.
"""

import ctypes
import gc
import hashlib
import pickle
import sys
import types as python_types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar, cast, get_type_hints

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.extending import register_jitable

from stagewise.runtime.lowering import Function, primitive
from stagewise.runtime.spans import WORD, Span
from stagewise.runtime.structs import compiled_type

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_OPTIONS = {"_nrt": False, "error_model": "numpy"}
_COMPILED_SOURCES = ("runtime/*.py", "kernels/*.py", "losses/formulas.py")
_HELPERS: set[Any] = set()
_KERNELS: list["Kernel[Any, Any]"] = []


def helper(function: Function) -> Function:
    """Let kernels call `function`, inlined. It stays an ordinary function to Python."""
    if function not in _HELPERS:
        _HELPERS.add(
            register_jitable(forceinline=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
        )
    return function


class Kernel(Generic[Arguments, Result]):
    """A compiled function that Python and other kernels can call."""

    def __init__(self, function: Callable[Arguments, Result], variant: str = "") -> None:
        hints = get_type_hints(function, include_extras=True)
        self.result = compiled_type(hints.pop("return"))
        self.parameters = tuple(map(compiled_type, hints.values()))
        self.function = cast(python_types.FunctionType, function)
        self.name = function.__name__ + variant
        self.symbol = f"{function.__module__}.{self.name}"
        self._numba_type_ = types.ExternalFunction(self.symbol, self.result(*self.parameters))
        self._takes_arrays = any(isinstance(kind, Span) for kind in self.parameters)
        self._compiled: Any = None
        self.__doc__ = function.__doc__
        _KERNELS.append(self)

    @cached_property
    def address(self) -> int:
        """Where the machine code is, once it and the kernels it calls are loaded or compiled."""
        with global_compiler_lock, _without_collections():
            self._compiled = self._compiled or self._compile()
        return cast(int, self._compiled.address)

    def _compile(self) -> Any:
        for callee in _callees(self.function):
            callee.address  # noqa: B018
        renamed = _renamed(self.function, f"{self.name}-{_digest()}")
        compiled = CFunc(renamed, (self.parameters, self.result), {}, _OPTIONS)
        compiled._cache = _open_cache(renamed)
        compiled.compile()
        binding.add_symbol(self.symbol, compiled.address)
        return compiled

    @cached_property
    def direct(self) -> Callable[..., Result]:
        """The quickest way to call it from Python: with addresses for structs, and no arrays."""
        words = [kind for parameter in self.parameters for kind in _c_types(parameter)]
        result = None if self.result == types.none else _c_types(self.result)[0]
        return ctypes.CFUNCTYPE(result, *words)(self.address)

    def __call__(self, *arguments: Arguments.args, **_keywords: Arguments.kwargs) -> Result:
        if not self._takes_arrays:
            return self.direct(*arguments)
        words: list[Any] = []
        for kind, argument in zip(self.parameters, arguments, strict=True):
            words += kind.describe(cast(Any, argument)) if isinstance(kind, Span) else [argument]
        return self.direct(*words)

    def on_demand(self) -> Callable[Arguments, Result]:
        """A way to call it that is not compiled with the caller. Python must `link` it first.

        So a first fit does not wait for the kernels of features that it does not use.
        """
        self._slot, name = ctypes.c_int64(), f"{self.symbol}.slot"
        binding.add_symbol(name, ctypes.addressof(self._slot))

        def call_linked(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            slot = builder.module.globals.get(name) or ir.GlobalVariable(builder.module, WORD, name)
            result = context.get_value_type(signature.return_type)
            kind = ir.FunctionType(result, [value.type for value in values])
            return builder.call(builder.inttoptr(builder.load(slot), kind.as_pointer()), values)

        return primitive(lambda *_arguments: self._numba_type_.sig)(call_linked)

    def link(self) -> None:
        self._slot.value = self.address


kernel = Kernel


def compile_all() -> None:
    """Compile or load every kernel that has been defined so far."""
    for each in _KERNELS:
        each.address  # noqa: B018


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


def _c_types(kind: Any) -> list[Any]:
    """LLVM passes a span's address and sizes as so many separate arguments."""
    if isinstance(kind, Span):
        return [ctypes.c_int64] * (1 + kind.ndim)
    return [ctypes.c_double if kind == types.float64 else ctypes.c_int64]


def _callees(function: python_types.FunctionType) -> Iterator[Kernel[Any, Any]]:
    mentioned = [function.__globals__.get(name) for name in function.__code__.co_names]
    for value in mentioned + [cell.cell_contents for cell in function.__closure__ or ()]:
        if isinstance(value, Kernel):
            yield value
        elif isinstance(value, python_types.FunctionType) and value in _HELPERS:
            yield from _callees(value)


def _renamed(function: python_types.FunctionType, name: str) -> python_types.FunctionType:
    """Numba keys its cache on a function's name and its own file, and on nothing that it calls."""
    copy = python_types.FunctionType(
        function.__code__, function.__globals__, closure=function.__closure__
    )
    copy.__qualname__ = name
    return copy


@cache
def _digest() -> str:
    """All that machine code depends on. So no cache file ever has two meanings to race over."""
    machine = cpu_target.target_context.codegen().magic_tuple()
    digest = hashlib.sha256(repr((machine, config.BOUNDSCHECK)).encode())
    for pattern in _COMPILED_SOURCES:
        for path in sorted(Path(__file__).parents[1].glob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


class _Cache:
    """Numba's disk cache, made optional: one that cannot be read or written only costs time."""

    def __init__(self, disk: Any) -> None:
        self.disk = disk

    def load_overload(self, signature: Any, context: Any) -> Any:
        # The public method first imports all of Numba's compiler, which doubles the time to start.
        rtsys.initialize(context)
        try:
            found = self.disk and self.disk._load_overload(signature, context)
        except (OSError, EOFError, pickle.UnpicklingError):
            found = self.disk = None
        if not found:
            _announce_compiling()
        return found

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            if self.disk:
                self.disk.save_overload(signature, compiled)
        except OSError:
            self.disk = None


def _open_cache(function: python_types.FunctionType) -> _Cache:
    try:
        return _Cache(FunctionCache(function))
    except RuntimeError:  # Numba found no folder that it may write to.
        return _Cache(None)


@cache
def _announce_compiling() -> None:
    if sys.stderr:
        print("stagewise: compiling for this machine, once (up to 15 s)", file=sys.stderr)


@primitive(lambda value: types.int64(value))
def address_of(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """The address of a kernel or a struct."""
    kind = signature.args[0]
    if not isinstance(kind, types.ExternalFunction):
        return builder.ptrtoint(values[0], WORD)
    parameters = [context.get_value_type(parameter) for parameter in kind.sig.args]
    function = ir.FunctionType(context.get_value_type(kind.sig.return_type), parameters)
    return builder.ptrtoint(
        cgutils.get_or_insert_function(builder.module, function, kind.symbol), WORD
    )


@primitive(lambda *words: types.none(*[types.int64] * len(words)))
def call(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
    """`call(address, *integers)`: run the kernel or the `Callback` at an address."""
    function = ir.FunctionType(ir.VoidType(), [WORD] * (len(values) - 1))
    builder.call(builder.inttoptr(values[0], function.as_pointer()), values[1:])
    return context.get_dummy_value()


class Callback:
    """A Python function that a kernel can `call`. What it raises waits until `check`."""

    def __init__(self, function: Callable[[], None]) -> None:
        self.function = function
        self.error: BaseException | None = None
        self._pointer = ctypes.CFUNCTYPE(None)(self._run)
        self.address = cast(int, ctypes.cast(self._pointer, ctypes.c_void_p).value)

    def _run(self) -> None:
        try:
            if self.error is None:
                self.function()
        except BaseException as error:
            self.error = error

    def check(self) -> None:
        if self.error is not None:
            raise self.error
