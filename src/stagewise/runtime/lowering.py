"""The one way in which this package teaches Numba a new primitive."""

from collections.abc import Callable
from typing import Any, TypeVar

from numba import types
from numba.core.imputils import lower_builtin
from numba.core.typing.templates import AbstractTemplate, infer_global

Function = TypeVar("Function", bound=Callable[..., Any])
# From the argument types to a signature, or to None if the primitive does not apply.
Typer = Callable[..., Any]
# From (context, builder, signature, values) to LLVM instructions.
Emitter = Callable[[Any, Any, Any, Any], Any]


def define(function: Any, typer: Typer, *patterns: Any) -> Callable[[Emitter], Emitter]:
    """Emit LLVM instructions in place of each call to `function` that matches `patterns`.

    `numba.extending.overload` would compile a function for every use, which takes seconds in all.
    """

    def generic(_template: Any, arguments: tuple[Any, ...], _keywords: Any) -> Any:
        return typer(*arguments)

    members = {"key": staticmethod(function), "generic": generic, "prefer_literal": True}
    infer_global(function, types.Function(type("Template", (AbstractTemplate,), members)))

    def register(emit: Emitter) -> Emitter:
        lower_builtin(function, *(patterns or [types.VarArg(types.Any)]))(emit)
        return emit

    return register


def primitive(typer: Typer) -> Callable[[Emitter], Callable[..., Any]]:
    """Turn an emitter into a function of the same name that only compiled code can call."""

    def create(emit: Emitter) -> Callable[..., Any]:
        def function(*_arguments: Any) -> Any:
            raise TypeError(f"{emit.__name__} can only be called from a kernel")

        function.__name__, function.__doc__ = emit.__name__, emit.__doc__
        define(function, typer)(emit)
        return function

    return create
