"""Reading Universal Binary JSON (draft 12), in which XGBoost saves by default."""

from typing import Any

import numpy as np

from stagewise.model.container import require

_NUMBERS = {
    ord(marker): np.dtype(kind)
    for marker, kind in zip(
        "iUIlLdD", (">i1", ">u1", ">i2", ">i4", ">i8", ">f4", ">f8"), strict=True
    )
}
_CONSTANTS = {ord("Z"): None, ord("T"): True, ord("F"): False}


def loads(content: bytes) -> Any:
    reader = _Reader(content)
    value = reader.value()
    require(reader.place == len(content), "it goes on after its end")
    return value


class _Reader:
    def __init__(self, content: bytes) -> None:
        self.content, self.place = content, 0

    def take(self, size: Any) -> bytes:
        require(
            type(size) is int and 0 <= size <= len(self.content) - self.place, "it is cut short"
        )
        self.place += size
        return self.content[self.place - size : self.place]

    def skips(self, marker: bytes) -> bool:
        return self.content.startswith(marker, self.place) and bool(self.take(1))

    def value(self) -> Any:
        marker = self.take(1)[0]
        if marker in _NUMBERS:
            return np.frombuffer(self.take(_NUMBERS[marker].itemsize), _NUMBERS[marker]).item()
        if marker in b"SC":
            return self.take(self.value() if marker == ord("S") else 1).decode()
        if marker == ord("["):
            return self._array()
        if marker == ord("{"):
            return {self.take(self.value()).decode(): self.value() for _ in self._items(b"}")}
        require(marker in _CONSTANTS, f"byte {self.place - 1} is no UBJSON marker")
        return _CONSTANTS[marker]

    def _array(self) -> Any:
        if not self.skips(b"$"):
            return [self.value() for _ in self._items(b"]")]
        kind = _NUMBERS[self.take(1)[0]]
        require(self.skips(b"#"), "a typed array has no length")
        return np.frombuffer(self.take(self.value() * kind.itemsize), kind)

    def _items(self, end: bytes) -> Any:
        return range(self.value()) if self.skips(b"#") else iter(lambda: self.skips(end), True)
