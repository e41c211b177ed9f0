"""Arrays as kernels see them: an address and a shape.

Unlike Numba's arrays, spans have no reference count, strides or negative indices, so they compile
faster and index with one instruction. Integers of every width are read as int64, which keeps
Numba from promoting mixed signed and unsigned arithmetic to floats. `NUMBA_BOUNDSCHECK=1` checks
every access.
"""

import math
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from stagewise.runtime.declarations import primitive


class Span:
    """What an annotation says of a C-contiguous array."""

    def __init__(self, element: Any, ndim: int = 1) -> None:
        self.element, self.ndim = np.dtype(element), ndim

    def describe(self, array: NDArray[Any]) -> tuple[int, ...]:
        """The words that stand for `array` in compiled code."""
        if array.dtype != self.element or array.ndim != self.ndim or not array.flags.c_contiguous:
            raise TypeError(
                f"expected {self.ndim}-D contiguous {self.element}; got {array.dtype} {array.shape}"
            )
        return array.ctypes.data, *array.shape


Bytes = Annotated[NDArray[np.uint8], Span(np.uint8)]
ByteMatrix = Annotated[NDArray[np.uint8], Span(np.uint8, 2)]
Shorts = Annotated[NDArray[np.uint16], Span(np.uint16)]
Indices = Annotated[NDArray[np.int32], Span(np.int32)]
IndexMatrix = Annotated[NDArray[np.int32], Span(np.int32, 2)]
Integers = Annotated[NDArray[np.int64], Span(np.int64)]
IntegerMatrix = Annotated[NDArray[np.int64], Span(np.int64, 2)]
IntegerCube = Annotated[NDArray[np.int64], Span(np.int64, 3)]
Singles = Annotated[NDArray[np.float32], Span(np.float32)]
Floats = Annotated[NDArray[np.float64], Span(np.float64)]
FloatMatrix = Annotated[NDArray[np.float64], Span(np.float64, 2)]
FloatCube = Annotated[NDArray[np.float64], Span(np.float64, 3)]


@primitive
def view(span: Any, dtype: Any) -> Any:
    """The same bytes as items of another type."""


@primitive
def bytes_at(address: Any, size: Any) -> Any:
    """Memory that Python keeps alive."""


@primitive
def stack_words(size: int) -> Any:
    """Memory of the calling thread's own, until the kernel returns."""


@primitive
def address_of_span(span: Any) -> Any:
    """For a C function to read."""


@primitive
def prefetch(span: Any, index: Any) -> None:
    """Start to fetch an item. Any index is safe."""


@primitive
def claim(span: Any, index: Any) -> None:
    """The same, and have other cores give up their copies, for a write."""


def aligned_zeros(shape: int | tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """Zeros that start on a cache line. Memory is taken only as it is first touched."""
    size = int(math.prod(shape) if isinstance(shape, tuple) else shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return np.asarray(memory[start : start + size].view(dtype).reshape(shape))
