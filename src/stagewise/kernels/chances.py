"""From log-odds to two probabilities, in one place for batches and single rows."""

import math

from stagewise.runtime.jit import kernel
from stagewise.runtime.spans import Floats


@kernel
def write_chances(scores: Floats, pairs: Floats) -> None:
    for row in range(len(scores)):
        odds, is_second = math.exp(-abs(scores[row])), int(scores[row] > 0)
        pairs[2 * row + is_second] = likelier = 1 / (1 + odds)
        pairs[2 * row + 1 - is_second] = odds * likelier
