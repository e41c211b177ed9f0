"""The instructions for `runtime.spans`."""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import models, register_model

from stagewise.runtime import spans
from stagewise.runtime.compiler.lowering import WORD, call_intrinsic, define


class SpanType(types.Type):  # type: ignore[misc]
    """The compiled type of a C-contiguous array."""

    def __init__(self, element: Any, ndim: int = 1) -> None:
        self.element, self.ndim = np.dtype(element), ndim
        self.dtype = from_dtype(self.element)
        super().__init__(f"Span({self.dtype}, {ndim})")


@register_model(SpanType)
class _SpanModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, span: SpanType) -> None:
        fields = [cgutils.voidptr_t] + [WORD] * span.ndim
        super().__init__(manager, span, ir.LiteralStructType(fields))


def _pack(builder: Any, address: Any, shape: list[Any]) -> Any:
    return cgutils.make_anonymous_struct(builder, [address, *shape])


def _advance(builder: Any, span: SpanType, value: Any, index: Any) -> Any:
    address, _, *rest = cgutils.unpack_tuple(builder, value, span.ndim + 1)
    stride = WORD(span.element.itemsize)
    for size in rest:
        stride = builder.mul(stride, size)
    return builder.gep(address, [builder.mul(index, stride)])


def locate(
    context: Any, builder: Any, span: SpanType, value: Any, index: Any, count: int = 1
) -> Any:
    """The address of item `index`, from which `count` items are about to be used."""
    if context.enable_boundscheck:
        room = builder.sub(builder.extract_value(value, 1), WORD(count - 1))
        cgutils.do_boundscheck(context, builder, index, room)
    return _advance(builder, span, value, index)


def _item_type(span: SpanType) -> Any:
    if span.ndim > 1:
        return SpanType(span.element, span.ndim - 1)
    return types.int64 if isinstance(span.dtype, types.Integer) else span.dtype


def _type_read(span: Any, index: Any) -> Any:
    if not isinstance(span, SpanType):
        return None
    if isinstance(index, types.SliceType):
        return span(span, types.slice2_type)
    return _item_type(span)(span, types.int64)


@define(operator.getitem, _type_read, SpanType, types.Any)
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
    return types.none(span, types.int64, _item_type(span)) if isinstance(span, SpanType) else None


@define(operator.setitem, _type_write, SpanType, types.Integer, types.Any)
def _write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    span, (value, index, item) = signature.args[0], values
    if isinstance(span.dtype, types.Record):
        item = builder.load(item, align=1)
    else:
        item = context.cast(builder, item, signature.args[2], span.dtype)
    address = locate(context, builder, span, value, index)
    builder.store(item, builder.bitcast(address, item.type.as_pointer()), align=1)
    return context.get_dummy_value()


@define(len, lambda span: types.int64(span) if isinstance(span, SpanType) else None, SpanType)
def _length(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
    return builder.extract_value(values[0], 1)


@define(spans.view, lambda span, kind: SpanType(str(kind.instance_type))(span, kind))
def _view(_context: Any, builder: Any, signature: Any, values: Any) -> Any:
    size = builder.mul(
        builder.extract_value(values[0], 1), WORD(signature.args[0].element.itemsize)
    )
    length = builder.sdiv(size, WORD(signature.return_type.element.itemsize))
    return _pack(builder, builder.extract_value(values[0], 0), [length])


@define(spans.bytes_at, lambda _address, _size: SpanType(np.uint8)(types.int64, types.int64))
def _bytes_at(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
    return _pack(builder, builder.inttoptr(values[0], cgutils.voidptr_t), [values[1]])


@define(spans.stack_words, lambda _size: SpanType(np.int64)(types.int64))
def _stack_words(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
    return _pack(
        builder, builder.bitcast(builder.alloca(WORD, values[0]), cgutils.voidptr_t), values
    )


@define(spans.address_of_span, lambda span: types.int64(span))
def _address_of_span(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
    return builder.ptrtoint(builder.extract_value(values[0], 0), WORD)


def _fetch(context: Any, builder: Any, signature: Any, values: Any, to_write: int) -> Any:
    address, flag = _advance(builder, signature.args[0], *values), cgutils.int32_t
    arguments = [address, flag(to_write), flag(3), flag(1)]
    call_intrinsic(builder, "llvm.prefetch.p0", ir.VoidType(), arguments)
    return context.get_dummy_value()


@define(spans.prefetch, lambda span, _index: types.none(span, types.int64))
def _prefetch(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return _fetch(context, builder, signature, values, 0)


@define(spans.claim, lambda span, _index: types.none(span, types.int64))
def _claim(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return _fetch(context, builder, signature, values, 1)
