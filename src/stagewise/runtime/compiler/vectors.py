"""The instructions for `runtime.simd`."""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_cast, models, register_model

from stagewise.runtime import simd
from stagewise.runtime.compiler.lowering import WORD, call_intrinsic, define
from stagewise.runtime.compiler.spans import locate

_INDEX = ir.IntType(32)


class Lanes(types.Type):  # type: ignore[misc]
    """The compiled type of `count` numbers that are worked on together."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def _shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INDEX, len(order))(order))


@lower_cast(types.Number, Lanes)  # type: ignore[untyped-decorator]
@lower_cast(types.Boolean, Lanes)  # type: ignore[untyped-decorator]
def _broadcast(context: Any, builder: Any, kind: Any, lanes: Lanes, value: Any) -> Any:
    empty = context.get_value_type(lanes)(None)
    value = context.cast(builder, value, kind, lanes.dtype)
    first = builder.insert_element(empty, value, _INDEX(0))
    return _shuffle(builder, first, empty, [0] * lanes.count)


def _common(*kinds: Any) -> Any:
    """The type that operands are brought to: that of the first lanes, or else of the numbers."""
    floating = any(isinstance(kind, types.Float) for kind in kinds)
    number = types.float64 if floating else types.int64
    return next((kind for kind in kinds if isinstance(kind, Lanes)), number)


def _like(kind: Any, dtype: Any) -> Any:
    return Lanes(dtype, kind.count) if isinstance(kind, Lanes) else dtype


def _element(kind: Any) -> Any:
    return kind.dtype if isinstance(kind, Lanes) else kind


def _compare(builder: Any, kind: Any, symbol: str, first: Any, second: Any) -> Any:
    if isinstance(_element(kind), types.Float):
        return builder.fcmp_ordered(symbol, first, second)
    compare = builder.icmp_signed if _element(kind).signed else builder.icmp_unsigned
    return compare(symbol, first, second)


def _define_operator(functions: list[Any], integer: str, floating: str = "") -> None:
    comparing = not integer[0].isalpha()

    def typer(first: Any, second: Any) -> Any:
        lanes = _common(first, second)
        if not isinstance(lanes, Lanes):
            return None
        return (_like(lanes, types.boolean) if comparing else lanes)(lanes, lanes)

    def emit(_context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = signature.args[0]
        if comparing:
            return _compare(builder, lanes, integer, *values)
        name = floating if isinstance(lanes.dtype, types.Float) else integer
        return getattr(builder, "lshr" if name == "ashr" and not lanes.dtype.signed else name)(
            *values
        )

    for function in functions:
        define(function, typer, Lanes, Lanes)(emit)


_define_operator([operator.add, operator.iadd], "add", "fadd")
_define_operator([operator.sub, operator.isub], "sub", "fsub")
_define_operator([operator.mul, operator.imul], "mul", "fmul")
_define_operator([operator.truediv], "sdiv", "fdiv")
_define_operator([operator.and_], "and_")
_define_operator([operator.or_], "or_")
_define_operator([operator.xor], "xor")
_define_operator([operator.lshift], "shl")
_define_operator([operator.rshift], "ashr")
_define_operator([operator.lt], "<")
_define_operator([operator.le], "<=")
_define_operator([operator.gt], ">")
_define_operator([operator.ge], ">=")
_define_operator([operator.eq], "==")


def _type_lane(lanes: Any, _index: Any) -> Any:
    return lanes.dtype(lanes, types.int64) if isinstance(lanes, Lanes) else None


@define(operator.getitem, _type_lane, Lanes, types.Integer)
def _lane(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
    return builder.extract_element(*values)


def _type_where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    kind = _like(condition, _element(_common(chosen, otherwise)))
    return kind(_like(condition, types.boolean), kind, kind)


@define(simd.where, _type_where)
def _where(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
    result = builder.select(*values)
    result.set_metadata("unpredictable", builder.module.add_metadata([]))
    return result


def _type_alike(*kinds: Any) -> Any:
    return _common(*kinds)(*[_common(*kinds)] * len(kinds))


@define(simd.maximum, _type_alike)
def _maximum(_context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.select(_compare(builder, signature.return_type, ">", *values), *values)


@define(simd.minimum, _type_alike)
def _minimum(_context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.select(_compare(builder, signature.return_type, "<", *values), *values)


@define(simd.multiply_add, _type_alike)
def _multiply_add(_context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind, result = values[0].type, signature.return_type
    name = f"llvm.fmuladd.v{result.count}f64" if isinstance(result, Lanes) else "llvm.fmuladd.f64"
    return call_intrinsic(builder, name, kind, values)


def _type_as(value: Any, kind: Any) -> Any:
    return _like(value, kind.instance_type)(types.unliteral(value), kind)


@define(simd.bitcast, _type_as)
def _bitcast(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.bitcast(values[0], context.get_value_type(signature.return_type))


@define(simd.convert, _type_as)
def _convert(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    source, target = signature.args[0].dtype, signature.return_type.dtype
    if source.bitwidth == target.bitwidth:
        return values[0]
    names = ("fptrunc", "fpext") if isinstance(source, types.Float) else ("trunc", "zext")
    instruction = getattr(builder, names[target.bitwidth > source.bitwidth])
    return instruction(values[0], context.get_value_type(signature.return_type))


@define(
    simd.full, lambda count, value: Lanes(types.unliteral(value), count.literal_value)(count, value)
)
def _full(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return context.cast(builder, values[1], signature.args[1], signature.return_type)


@define(simd.lane_numbers, lambda count: Lanes(types.int64, count.literal_value)(count))
def _lane_numbers(context: Any, _builder: Any, signature: Any, _values: Any) -> Any:
    return context.get_value_type(signature.return_type)(list(range(signature.return_type.count)))


def _type_load(span: Any, _index: Any, count: Any) -> Any:
    return Lanes(span.dtype, count.literal_value)(span, types.int64, count)


@define(simd.load, _type_load)
def _load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    lanes = signature.return_type
    address = locate(context, builder, signature.args[0], values[0], values[1], lanes.count)
    pointer = builder.bitcast(address, context.get_value_type(lanes).as_pointer())
    return builder.load(pointer, align=1)


@define(
    simd.gather,
    lambda span, places, count: Lanes(span.dtype, count.literal_value)(span, places, count),
)
def _gather(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    (span, places, _), result = signature.args, context.get_value_type(signature.return_type)(None)

    def read(kind: Any, value: Any, index: Any) -> Any:
        pointer = context.get_data_type(kind.dtype).as_pointer()
        address = locate(context, builder, kind, value, index)
        return builder.load(builder.bitcast(address, pointer), align=1)

    for lane in range(signature.return_type.count):
        if isinstance(places, Lanes):
            place = builder.extract_element(values[1], _INDEX(lane))
        else:
            place = read(places, values[1], WORD(lane))
        item = read(span, values[0], context.cast(builder, place, places.dtype, types.int64))
        result = builder.insert_element(result, item, _INDEX(lane))
    return result


@define(
    simd.store, lambda span, _index, lanes: types.none(span, types.int64, _like(lanes, span.dtype))
)
def _store(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    count = signature.args[2].count
    address = locate(context, builder, signature.args[0], values[0], values[1], count)
    builder.store(values[2], builder.bitcast(address, values[2].type.as_pointer()), align=1)
    return context.get_dummy_value()


@define(simd.interleave, lambda first, second: Lanes(first.dtype, 2 * first.count)(first, second))
def _interleave(_context: Any, builder: Any, signature: Any, values: Any) -> Any:
    count = signature.args[0].count
    order = [lane + side for lane in range(count) for side in (0, count)]
    return _shuffle(builder, values[0], values[1], order)


@define(simd.concatenate, lambda first, second: Lanes(first.dtype, 2 * first.count)(first, second))
def _concatenate(_context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return _shuffle(builder, values[0], values[1], list(range(signature.return_type.count)))


@define(simd.transpose_pairs, lambda first, second: types.UniTuple(first, 2)(first, second))
def _transpose_pairs(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    count = signature.args[0].count
    evens = [lane + side for lane in range(0, count, 2) for side in (0, count)]
    halves = [_shuffle(builder, *values, [lane + odd for lane in evens]) for odd in (0, 1)]  # type: ignore[call-arg]
    return context.make_tuple(builder, signature.return_type, halves)


@define(simd.lane_bits, lambda lanes: types.int64(lanes))
def _lane_bits(_context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.zext(builder.bitcast(values[0], ir.IntType(signature.args[0].count)), WORD)


def _fold(builder: Any, lanes: Any, combine: Any) -> Any:
    count = lanes.type.count
    while count > 1:
        count //= 2
        lanes = combine(
            *(_shuffle(builder, lanes, lanes, list(range(at, at + count))) for at in (0, count))
        )
    return builder.extract_element(lanes, _INDEX(0))


@define(simd.largest_lane, lambda lanes: lanes.dtype(lanes))
def _largest_lane(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return _fold(builder, values[0], lambda *halves: _maximum(context, builder, signature, halves))


@define(simd.sum_lanes, lambda lanes: lanes.dtype(lanes))
def _sum_lanes(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
    return _fold(builder, values[0], builder.fadd)


def _shuffle_bytes(builder: Any, table: Any, indices: Any) -> Any:
    count = indices.type.count
    if count == 32:
        return call_intrinsic(builder, "llvm.x86.avx2.pshuf.b", table.type, [table, indices])
    orders = (list(range(start, start + count // 2)) for start in (0, count // 2))
    halves = [
        _shuffle_bytes(builder, table, _shuffle(builder, indices, indices, each)) for each in orders
    ]
    return _shuffle(builder, halves[0], halves[1], list(range(count)))


@define(simd.look_up, lambda table, indices: indices(table, indices))
def _look_up(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    table, indices = values
    # LLVM has no portable form of this, and is slow to recognise it when done lane by lane.
    if "+avx2" in context.codegen().magic_tuple()[2].split(","):
        if signature.return_type.count == 8:
            return call_intrinsic(builder, "llvm.x86.avx2.permd", table.type, [table, indices])
        table = _shuffle(builder, table, table, list(range(32)))
        return _shuffle_bytes(builder, table, indices)
    result = indices
    for lane in map(_INDEX, range(signature.return_type.count)):
        entry = builder.extract_element(table, builder.extract_element(indices, lane))
        result = builder.insert_element(result, entry, lane)
    return result
