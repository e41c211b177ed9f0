"""Named arrays and numbers that Python and kernels share through one address."""

from typing import Any, ClassVar, dataclass_transform, get_type_hints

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

from stagewise.runtime.spans import WORD, Span

# The default of an array or struct member that is given later, or never.
UNSET: Any = None
_OWN = ("compiled", "defaults")


class StructType(types.Type):  # type: ignore[misc]
    """The compiled type of a `Struct`: its address."""

    def __init__(self, name: str, members: dict[str, Any]) -> None:
        self.members, self.offsets, self.size = members, {}, 0
        for member, kind in members.items():
            self.offsets[member] = self.size
            self.size += 1 + kind.ndim if isinstance(kind, Span) else 1
        super().__init__(name)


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


def compiled_type(annotation: Any) -> Any:
    """The Numba type that an annotation on a struct member or a kernel stands for."""
    if hasattr(annotation, "__metadata__"):
        return annotation.__metadata__[0]
    if issubclass(annotation, Struct):
        return annotation.compiled
    scalars = {int: types.int64, bool: types.int64, float: types.float64, type(None): types.none}
    return scalars[annotation]


class _Number:
    """A number lives in the shared words, so that Python sees what a kernel wrote."""

    def __init__(self, offset: int, words: str) -> None:
        self.offset, self.words = offset, words

    def __get__(self, struct: "Struct", _owner: type) -> Any:
        return struct.__dict__[self.words][self.offset]

    def __set__(self, struct: "Struct", value: float) -> None:
        struct.__dict__[self.words][self.offset] = value


class _Reference:
    """An array or a struct is kept alive by Python, and the shared words point to it."""

    def __init__(self, name: str, offset: int, kind: Any) -> None:
        self.name, self.offset, self.kind = name, offset, kind

    def __set__(self, struct: "Struct", value: Any) -> None:
        words = self.kind.describe(value) if isinstance(self.kind, Span) else (value.address,)
        struct.__dict__[self.name] = value
        for offset, word in enumerate(words, self.offset):
            struct.__dict__["_integers"][offset] = word


@dataclass_transform(kw_only_default=True)
class Struct:
    """Subclass it like a dataclass. An array that is never given is empty."""

    compiled: ClassVar[StructType]
    defaults: ClassVar[dict[str, float]]

    def __init_subclass__(cls) -> None:
        hints = get_type_hints(cls, include_extras=True)
        members = {name: compiled_type(hint) for name, hint in hints.items() if name not in _OWN}
        cls.defaults = {}
        cls.compiled = StructType(f"{cls.__module__}.{cls.__name__}", members)
        for name, kind in members.items():
            offset = cls.compiled.offsets[name]
            if isinstance(kind, types.Number):
                cls.defaults[name] = getattr(cls, name, 0)
                words = "_floats" if kind == types.float64 else "_integers"
                setattr(cls, name, _Number(offset, words))
            else:
                setattr(cls, name, _Reference(name, offset, kind))

    def __init__(self, **members: Any) -> None:
        words = np.zeros(self.compiled.size, np.int64)
        self._integers, self._floats = words.data, words.view(np.float64).data
        self.address = self._as_parameter_ = words.ctypes.data
        for name, value in (self.defaults | members).items():
            setattr(self, name, value)
