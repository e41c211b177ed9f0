"""Kernels: functions that are compiled once, on first use, and that Python can call.

A `kernel` has one signature, taken from its annotations. Kernels call each other by symbol, so LLVM
never optimises one twice. They do not allocate, and do not hold the GIL.
"""

import ctypes
import threading
from collections.abc import Callable, Iterator
from functools import cached_property
from types import FunctionType
from typing import Any, Generic, ParamSpec, TypeVar, cast

from stagewise.runtime import machine_code
from stagewise.runtime.declarations import HELPERS, Routine, Slot
from stagewise.runtime.spans import Span
from stagewise.runtime.structs import kind_of

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_KERNELS: list["Kernel[Any, Any]"] = []
_LOCK = threading.RLock()


class Kernel(Routine, Generic[Arguments, Result]):
    def __init__(self, function: Callable[Arguments, Result], variant: str = "") -> None:
        *parameters, result = map(kind_of, function.__annotations__.values())
        super().__init__(f"{function.__module__}.{function.__name__}{variant}", result, *parameters)
        self.function, self.__doc__ = cast(FunctionType, function), function.__doc__
        self._takes_arrays = any(isinstance(kind, Span) for kind in parameters)
        self._address, self._slot = 0, Slot(self)
        _KERNELS.append(self)

    @cached_property
    def address(self) -> int:
        """Where the machine code is, once it and the kernels it calls are loaded or compiled."""
        with _LOCK:
            self._address = self._address or self._load()
        return self._address

    def _load(self) -> int:
        for callee in _callees(self.function):
            if isinstance(callee, Slot):
                machine_code.add_symbol(callee.symbol, ctypes.addressof(callee.word))
            else:
                machine_code.add_symbol(callee.symbol, callee.address)
        entry, code = machine_code.read(self.symbol) or self._compile()
        if b"numba_" in code:  # It can raise, as with bounds checks.
            _compiler().provide_exceptions()
        return machine_code.load(entry, code)

    def _compile(self) -> tuple[str, bytes]:
        entry, code = _compiler().build(self, self.function)
        machine_code.write(self.symbol, entry, code)
        return entry, code

    @cached_property
    def direct(self) -> Callable[..., Result]:
        """The quickest way to call it from Python: with addresses for structs, and no arrays."""
        words = [kind for parameter in self.parameters for kind in _c_types(parameter)]
        result = None if self.result is None else _c_types(self.result)[0]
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
        return cast(Callable[Arguments, Result], self._slot)

    def link(self) -> None:
        self._slot.word.value = self.address


kernel = Kernel


def compile_all() -> None:
    """Compile or load every kernel that has been defined so far."""
    for each in _KERNELS:
        each.address  # noqa: B018


def _compiler() -> Any:
    from stagewise.runtime.compiler import building

    return building


def _c_types(kind: Any) -> list[Any]:
    """LLVM passes a span's address and sizes as so many separate arguments."""
    if isinstance(kind, Span):
        return [ctypes.c_int64] * (1 + kind.ndim)
    return [ctypes.c_double if kind is float else ctypes.c_int64]


def _callees(function: FunctionType) -> Iterator[Kernel[Any, Any] | Slot]:
    mentioned = [function.__globals__.get(name) for name in function.__code__.co_names]
    for value in mentioned + [cell.cell_contents for cell in function.__closure__ or ()]:
        if isinstance(value, Kernel | Slot):
            yield value
        elif isinstance(value, FunctionType) and value in HELPERS:
            yield from _callees(value)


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
