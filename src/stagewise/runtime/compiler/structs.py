"""The instructions for `runtime.structs`."""

from functools import cache
from typing import Any

import numpy as np
from numba import types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
)

from stagewise.runtime.compiler.lowering import WORD
from stagewise.runtime.compiler.spans import SpanType
from stagewise.runtime.spans import Span
from stagewise.runtime.structs import Struct

_NUMBERS = {int: types.int64, float: types.float64, np.int32: types.int32, None: types.none}


class StructType(types.Type):  # type: ignore[misc]
    """The compiled type of a `Struct`: its address."""

    def __init__(self, struct: type[Struct]) -> None:
        self.members = {name: compiled_type(kind) for name, kind in struct.kinds.items()}
        self.offsets = struct.offsets
        super().__init__(f"{struct.__module__}.{struct.__name__}")


@cache
def compiled_type(kind: Any) -> Any:
    if isinstance(kind, Span):
        return SpanType(kind.element, kind.ndim)
    return _NUMBERS[kind] if kind in _NUMBERS else StructType(kind)


@register_model(StructType)
class _StructModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, struct: StructType) -> None:
        super().__init__(manager, struct, WORD.as_pointer())


@infer_getattr
class _Members(AttributeTemplate):  # type: ignore[misc]
    key = StructType

    def generic_resolve(self, struct: StructType, name: str) -> Any:
        return struct.members.get(name)


def _member(context: Any, builder: Any, struct: StructType, address: Any, name: str) -> Any:
    word = builder.gep(address, [WORD(struct.offsets[name])])
    return builder.bitcast(word, context.get_value_type(struct.members[name]).as_pointer())


@lower_getattr_generic(StructType)  # type: ignore[untyped-decorator]
def _read(context: Any, builder: Any, struct: StructType, address: Any, name: str) -> Any:
    return builder.load(_member(context, builder, struct, address, name))


@lower_setattr_generic(StructType)  # type: ignore[untyped-decorator]
def _write(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    struct, given = signature.args
    value = context.cast(builder, values[1], given, struct.members[name])
    builder.store(value, _member(context, builder, struct, values[0], name))
