"""Named arrays and numbers that Python and kernels share through one address."""

from inspect import get_annotations
from typing import Any, ClassVar, dataclass_transform

import numpy as np

from stagewise.runtime.spans import Span

# The default of an array or struct member that is given later, or never.
UNSET: Any = None


def kind_of(annotation: Any) -> Any:
    """What a member or an argument is to a kernel: a `Span`, a struct, int, float or None."""
    if hasattr(annotation, "__metadata__"):
        return annotation.__metadata__[0]
    return {bool: int, type(None): None}.get(annotation, annotation)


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

    def __delete__(self, struct: "Struct") -> None:
        """Let it go. It must be given again before a kernel reads it."""
        del struct.__dict__[self.name]


@dataclass_transform(kw_only_default=True)
class Struct:
    """Subclass it like a dataclass. An array that is never given is empty."""

    kinds: ClassVar[dict[str, Any]]
    offsets: ClassVar[dict[str, int]]
    word_count: ClassVar[int]
    defaults: ClassVar[dict[str, float]]

    def __init_subclass__(cls) -> None:
        cls.kinds = {name: kind_of(hint) for name, hint in get_annotations(cls).items()}
        cls.offsets, cls.word_count, cls.defaults = {}, 0, {}
        for name, kind in cls.kinds.items():
            offset = cls.offsets[name] = cls.word_count
            cls.word_count += 1 + kind.ndim if isinstance(kind, Span) else 1
            if kind in (int, float):
                cls.defaults[name] = getattr(cls, name, 0)
                setattr(cls, name, _Number(offset, "_floats" if kind is float else "_integers"))
            else:
                setattr(cls, name, _Reference(name, offset, kind))

    def __init__(self, **members: Any) -> None:
        words = np.zeros(self.word_count, np.int64)
        self._integers, self._floats = words.data, words.view(np.float64).data
        self.address = self._as_parameter_ = words.ctypes.data
        for name, value in (self.defaults | members).items():
            setattr(self, name, value)
