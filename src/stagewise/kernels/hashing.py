"""Hashing rows' values."""

from stagewise.kernels.maths import draw
from stagewise.kernels.sorting import order_key
from stagewise.runtime.jit import kernel
from stagewise.runtime.spans import Floats, Integers


@kernel
def mix_in(keys: Integers, values: Floats) -> None:
    for row in range(len(keys)):
        keys[row] = draw(keys[row], order_key(values[row]))
