"""The one way in which this package teaches Numba a new primitive."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_builtin
from numba.core.typing.templates import AbstractTemplate, infer_global

# From the argument types to a signature, or to None if the primitive does not apply.
Typer = Callable[..., Any]
# From (context, builder, signature, values) to LLVM instructions.
Emitter = Callable[[Any, Any, Any, Any], Any]

WORD = ir.IntType(64)


def define(function: Any, typer: Typer, *patterns: Any) -> Callable[[Emitter], Emitter]:
    """Emit LLVM instructions in place of each call to `function` that matches `patterns`.

    `numba.extending.overload` would compile a function for every use, which takes seconds in all.
    """
    infer_global(function, function_type(function, typer))

    def register(emit: Emitter) -> Emitter:
        lower_builtin(function, *(patterns or [types.VarArg(types.Any)]))(emit)
        return emit

    return register


def function_type(function: Any, typer: Typer) -> Any:
    def generic(_template: Any, arguments: tuple[Any, ...], _keywords: Any) -> Any:
        return typer(*arguments)

    members = {"key": staticmethod(function), "generic": generic, "prefer_literal": True}
    return types.Function(type("Template", (AbstractTemplate,), members))


def call_intrinsic(builder: Any, name: str, result: Any, values: list[Any]) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)
