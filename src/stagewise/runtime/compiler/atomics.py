"""The instructions for `runtime.atomics`."""

import platform
from typing import Any

from llvmlite import ir
from numba import types

from stagewise.runtime import atomics
from stagewise.runtime.compiler.lowering import WORD, call_intrinsic, define
from stagewise.runtime.compiler.spans import locate


def _word(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    address = locate(context, builder, signature.args[0], values[0], values[1])
    return builder.bitcast(address, WORD.as_pointer())


@define(atomics.observe, lambda span, _index: types.int64(span, types.int64))
def _observe(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load_atomic(_word(context, builder, signature, values), "acquire", 8)


@define(atomics.publish, lambda span, *_words: types.none(span, types.int64, types.int64))
def _publish(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    builder.store_atomic(values[2], _word(context, builder, signature, values), "release", 8)
    return context.get_dummy_value()


@define(atomics.fetch_and_add, lambda span, *_words: types.int64(span, types.int64, types.int64))
def _fetch_and_add(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    word = _word(context, builder, signature, values)
    return builder.atomic_rmw("add", word, values[2], "acq_rel")


@define(atomics.pause, lambda: types.none())
def _pause(context: Any, builder: Any, _signature: Any, _values: Any) -> Any:
    if platform.machine().lower() in ("x86_64", "amd64"):
        call_intrinsic(builder, "llvm.x86.sse2.pause", ir.VoidType(), [])
    return context.get_dummy_value()
