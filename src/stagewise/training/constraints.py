"""Constraints on columns, and what they ask of each feature, the derived ones too."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stagewise.runtime.spans import Floats, IntegerMatrix
from stagewise.tables.derived import Derivation, source_columns
from stagewise.tables.schema import Schema


class Rules(NamedTuple):
    """By feature. `Growth` describes the last two."""

    usable: NDArray[np.bool_]
    directions: Floats
    memberships: IntegerMatrix


@dataclass(frozen=True, eq=False)
class Constraints:
    directions: Floats | None = None  # By column.
    groups: NDArray[np.bool_] | None = None  # By column and group.

    def rules(self, schema: Schema, derivations: Sequence[Derivation]) -> Rules:
        first, second = source_columns(schema.feature_columns, derivations)
        usable, directions = np.ones(len(first), bool), np.empty(0)
        memberships = np.empty((0, 0), np.int64)
        if self.directions is not None:
            # Only a column's first feature rises with it: a date's month and a cross need not.
            leaders = np.searchsorted(schema.feature_columns, np.arange(len(self.directions)))
            directions = np.zeros(len(first))
            directions[leaders] = self.directions
            usable = (directions != 0) | (
                (self.directions[first] == 0) & (self.directions[second] == 0)
            )
        if self.groups is not None:
            groups = np.pad(self.groups, ((0, 0), (0, -self.groups.shape[1] % 64)))
            words = np.ascontiguousarray(np.packbits(groups, axis=1)).view(np.int64)
            memberships = words[first] & words[second]
            usable &= memberships.any(axis=1)
        return Rules(usable, directions, memberships)
