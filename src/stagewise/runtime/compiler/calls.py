"""The instructions by which kernels call each other, and Python."""

from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_builtin
from numba.extending import typeof_impl

from stagewise.runtime.compiler.lowering import WORD, define, function_type
from stagewise.runtime.compiler.structs import compiled_type
from stagewise.runtime.declarations import Routine, Slot, address_of, call


def signature_of(routine: Routine) -> Any:
    return compiled_type(routine.result)(*map(compiled_type, routine.parameters))


@typeof_impl.register(Routine)  # type: ignore[untyped-decorator]
def _type_routine(routine: Routine, _context: Any) -> Any:
    return types.ExternalFunction(routine.symbol, signature_of(routine))


@typeof_impl.register(Slot)  # type: ignore[untyped-decorator]
def _type_slot(slot: Slot, _context: Any) -> Any:
    return _define_slot(slot)


@cache
def _define_slot(slot: Slot) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        module = builder.module
        word = module.globals.get(slot.symbol) or ir.GlobalVariable(module, WORD, slot.symbol)
        result = context.get_value_type(signature.return_type)
        return _call_address(builder, builder.load(word), result, values)

    lower_builtin(emit, types.VarArg(types.Any))(emit)
    return function_type(emit, lambda *_arguments: signature_of(slot.routine))


def _call_address(builder: Any, address: Any, result: Any, values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(builder.inttoptr(address, kind.as_pointer()), values)


@define(call, lambda *words: types.none(*[types.int64] * len(words)))
def _call(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
    _call_address(builder, values[0], ir.VoidType(), values[1:])
    return context.get_dummy_value()


@define(address_of, lambda value: types.int64(value))
def _address_of(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind = signature.args[0]
    if not isinstance(kind, types.ExternalFunction):
        return builder.ptrtoint(values[0], WORD)
    parameters = [context.get_value_type(parameter) for parameter in kind.sig.args]
    function = ir.FunctionType(context.get_value_type(kind.sig.return_type), parameters)
    return builder.ptrtoint(
        cgutils.get_or_insert_function(builder.module, function, kind.symbol), WORD
    )
