"""Arrays as kernels see them: an address and a shape.

Unlike Numba's arrays, spans have no reference count, strides or negative indices, so they compile
faster and index with one instruction. Integers of every width are read as int64, which keeps
Numba from promoting mixed signed and unsigned arithmetic to floats. `NUMBA_BOUNDSCHECK=1` checks
every access.
"""

import math
import operator
from typing import Annotated, Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import models, register_model
from numpy.typing import NDArray

from stagewise.runtime.lowering import define, primitive

WORD = ir.IntType(64)


class Span(types.Type):  # type: ignore[misc]
    """The compiled type of a C-contiguous array."""

    def __init__(self, element: Any, ndim: int = 1) -> None:
        self.element, self.ndim = np.dtype(element), ndim
        self.dtype = from_dtype(self.element)
        super().__init__(f"Span({self.dtype}, {ndim})")

    def describe(self, array: NDArray[Any]) -> tuple[int, ...]:
        """The words that stand for `array` in compiled code."""
        if array.dtype != self.element or array.ndim != self.ndim or not array.flags.c_contiguous:
            raise TypeError(f"{self} cannot hold a {array.dtype} array of shape {array.shape}")
        return array.ctypes.data, *array.shape


@register_model(Span)
class _SpanModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, span: Span) -> None:
        fields = [cgutils.voidptr_t] + [WORD] * span.ndim
        super().__init__(manager, span, ir.LiteralStructType(fields))


Bytes = Annotated[NDArray[np.uint8], Span(np.uint8)]
ByteMatrix = Annotated[NDArray[np.uint8], Span(np.uint8, 2)]
Shorts = Annotated[NDArray[np.uint16], Span(np.uint16)]
Indices = Annotated[NDArray[np.int32], Span(np.int32)]
IndexMatrix = Annotated[NDArray[np.int32], Span(np.int32, 2)]
Integers = Annotated[NDArray[np.int64], Span(np.int64)]
IntegerMatrix = Annotated[NDArray[np.int64], Span(np.int64, 2)]
IntegerCube = Annotated[NDArray[np.int64], Span(np.int64, 3)]
Floats = Annotated[NDArray[np.float64], Span(np.float64)]
FloatMatrix = Annotated[NDArray[np.float64], Span(np.float64, 2)]
FloatCube = Annotated[NDArray[np.float64], Span(np.float64, 3)]


def _pack(builder: Any, address: Any, shape: list[Any]) -> Any:
    return cgutils.make_anonymous_struct(builder, [address, *shape])


def _advance(builder: Any, span: Span, value: Any, index: Any) -> Any:
    address, _, *rest = cgutils.unpack_tuple(builder, value, span.ndim + 1)
    stride = WORD(span.element.itemsize)
    for size in rest:
        stride = builder.mul(stride, size)
    return builder.gep(address, [builder.mul(index, stride)])


def locate(context: Any, builder: Any, span: Span, value: Any, index: Any, count: int = 1) -> Any:
    """The address of item `index`, from which `count` items are about to be used."""
    if context.enable_boundscheck:
        room = builder.sub(builder.extract_value(value, 1), WORD(count - 1))
        cgutils.do_boundscheck(context, builder, index, room)
    return _advance(builder, span, value, index)


def _item_type(span: Span) -> Any:
    if span.ndim > 1:
        return Span(span.element, span.ndim - 1)
    return types.int64 if isinstance(span.dtype, types.Integer) else span.dtype


def _type_read(span: Any, index: Any) -> Any:
    if not isinstance(span, Span):
        return None
    if isinstance(index, types.SliceType):
        return span(span, types.slice2_type)
    return _item_type(span)(span, types.int64)


@define(operator.getitem, _type_read, Span, types.Any)
def _read(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    span, (value, index) = signature.args[0], values
    length, *rest = cgutils.unpack_tuple(builder, value, span.ndim + 1)[1:]
    if isinstance(signature.args[1], types.SliceType):
        start, stop = builder.extract_value(index, 0), builder.extract_value(index, 1)
        stop = builder.select(builder.icmp_signed("<", stop, length), stop, length)
        address = _advance(builder, span, value, start)
        return _pack(builder, address, [builder.sub(stop, start), *rest])
    address = locate(context, builder, span, value, index)
    if rest:
        return _pack(builder, address, rest)
    pointer = builder.bitcast(address, context.get_data_type(span.dtype).as_pointer())
    if isinstance(span.dtype, types.Record):
        return pointer
    return context.cast(builder, builder.load(pointer, align=1), span.dtype, signature.return_type)


def _type_write(span: Any, _index: Any, _item: Any) -> Any:
    return types.none(span, types.int64, _item_type(span)) if isinstance(span, Span) else None


@define(operator.setitem, _type_write, Span, types.Integer, types.Any)
def _write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    span, (value, index, item) = signature.args[0], values
    if isinstance(span.dtype, types.Record):
        item = builder.load(item, align=1)
    else:
        item = context.cast(builder, item, signature.args[2], span.dtype)
    address = locate(context, builder, span, value, index)
    builder.store(item, builder.bitcast(address, item.type.as_pointer()), align=1)
    return context.get_dummy_value()


@define(len, lambda span: types.int64(span) if isinstance(span, Span) else None, Span)
def _length(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
    return builder.extract_value(values[0], 1)


@primitive(lambda span, kind: Span(str(kind.instance_type))(span, kind))
def view(_context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """`view(span, np.uint16)`: the same bytes as items of another type."""
    size = builder.mul(
        builder.extract_value(values[0], 1), WORD(signature.args[0].element.itemsize)
    )
    length = builder.sdiv(size, WORD(signature.return_type.element.itemsize))
    return _pack(builder, builder.extract_value(values[0], 0), [length])


@primitive(lambda _address, _size: Span(np.uint8)(types.int64, types.int64))
def bytes_at(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
    """`bytes_at(address, size)`: memory that Python keeps alive."""
    return _pack(builder, builder.inttoptr(values[0], cgutils.voidptr_t), [values[1]])


@primitive(lambda _size: Span(np.int64)(types.int64))
def stack_words(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
    """`stack_words(size)`: memory of the calling thread's own, until the kernel returns."""
    return _pack(
        builder, builder.bitcast(builder.alloca(WORD, values[0]), cgutils.voidptr_t), values
    )


@primitive(lambda span: types.int64(span))
def address_of_span(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
    """`address_of_span(span)`: for a C function to read."""
    return builder.ptrtoint(builder.extract_value(values[0], 0), WORD)


def _fetch(context: Any, builder: Any, signature: Any, values: Any, to_write: int) -> Any:
    address, flag = _advance(builder, signature.args[0], *values), cgutils.int32_t
    kind = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [address, flag(to_write), flag(3), flag(1)])
    return context.get_dummy_value()


@primitive(lambda span, _index: types.none(span, types.int64))
def prefetch(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """`prefetch(span, index)`: start to fetch an item. Any index is safe."""
    return _fetch(context, builder, signature, values, 0)


@primitive(lambda span, _index: types.none(span, types.int64))
def claim(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """`claim(span, index)`: the same, and have other cores give up their copies, for a write."""
    return _fetch(context, builder, signature, values, 1)


def aligned_zeros(shape: int | tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """Zeros that start on a cache line. Memory is taken only as it is first touched."""
    size = int(math.prod(shape) if isinstance(shape, tuple) else shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return np.asarray(memory[start : start + size].view(dtype).reshape(shape))
