"""What kernels can call, declared without Numba, which only `runtime.compiler` imports."""

import ctypes
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

HELPERS: set[Any] = set()


def helper(function: Function) -> Function:
    """Let kernels call `function`, inlined. It stays an ordinary function to Python."""
    HELPERS.add(function)
    return function


def primitive(declaration: Function) -> Function:
    """A function that only kernels can call, for which the compiler emits LLVM instructions."""

    @wraps(declaration)
    def refuse(*_arguments: Any) -> Any:
        raise TypeError(f"{declaration.__name__} can only be called from a kernel")

    return cast(Function, refuse)


class Routine:
    """Machine code that kernels call by its symbol: a kernel, or a function of the system's."""

    def __init__(self, symbol: str, result: Any, *parameters: Any) -> None:
        self.symbol, self.result, self.parameters = symbol, result, parameters


def system_function(symbol: str, result: Any, words: int) -> Any:
    """One whose arguments are so many integers."""
    return Routine(symbol, result, *[int] * words)


class Slot:
    """A word that holds a routine's address, through which kernels call it."""

    def __init__(self, routine: Routine) -> None:
        self.routine, self.symbol = routine, f"{routine.symbol}.slot"
        self.word = ctypes.c_int64()


@primitive
def address_of(value: Any) -> Any:
    """Of a kernel or a struct."""


@primitive
def call(address: Any, *integers: Any) -> None:
    """Run the kernel or the `Callback` at an address."""
