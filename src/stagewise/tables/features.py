"""The numbers that trees split on, described so that kernels can read them where they lie."""

import ctypes
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from stagewise.kernels.sources import CROSS, FLOAT32, READABLE, SOURCE, UINT8, Sources, read_table


@dataclass(frozen=True)
class Features:
    sources: Sources
    row_count: int
    owners: Sequence[NDArray[Any]]  # Kept so that the addresses stay good.
    sparse: Any = None  # A SciPy matrix, in place of sources.
    absent: float = 0.0  # What it holds where it has no entry: 0 or NaN.

    @classmethod
    def from_matrix(cls, matrix: Any) -> Self:
        if not isinstance(matrix, np.ndarray):
            return cls(np.empty(0, SOURCE), matrix.shape[0], [], matrix)
        matrix = _readable(matrix)
        sources = np.repeat(np.array([_describe(matrix[:, 0])], SOURCE), matrix.shape[1])
        sources["address"] += matrix.strides[1] * np.arange(matrix.shape[1])
        return cls(sources, len(matrix), [matrix])

    @classmethod
    def from_vectors(cls, vectors: Sequence[NDArray[Any]], row_count: int) -> Self:
        vectors = [_readable(vector) for vector in vectors]
        return cls(np.array([_describe(vector) for vector in vectors], SOURCE), row_count, vectors)

    @property
    def is_single(self) -> bool:
        """Whether float32s hold all the values exactly."""
        return set(self.sources["kind"].tolist()) <= {FLOAT32, UINT8, CROSS}

    def crossing(self, features: Sequence[int], frames: Sequence[float]) -> Sources:
        """What stands for the vector of a cross in `extended`, and takes no memory for its rows."""
        words = self.sources.view(np.int64).reshape(len(self.sources), -1)
        parts = words[features[0]], words[features[1]], np.array(frames, float).view(np.int64)
        return np.concatenate(parts).view(SOURCE)

    def select(self, features: Any) -> Self:
        if self.sparse is not None:
            return replace(self, sparse=self.sparse[:, features])
        return replace(self, sources=np.ascontiguousarray(self.sources[features]))

    def take(self, rows: NDArray[np.int32]) -> Self:
        if self.sparse is not None:
            return replace(self, sparse=self.sparse[rows], row_count=len(rows))
        return self.from_matrix(self.read(rows).T)

    def extended(self, vectors: Sequence[NDArray[Any]]) -> "Features":
        if self.sparse is not None:
            scipy = sys.modules["scipy.sparse"]
            kind = scipy.csc_array if self.sparse.format == "csc" else scipy.csr_array
            parts = [kind(self.sparse), kind(np.column_stack(vectors))]
            return replace(self, sparse=scipy.hstack(parts, self.sparse.format, np.float64))
        more = Features.from_vectors(vectors, self.row_count)
        return Features(
            np.concatenate([self.sources, more.sources]),
            self.row_count,
            [*self.owners, *more.owners],
        )

    def vector(self, feature: int) -> NDArray[Any]:
        """One feature's values, in place. They are good only as long as this object is."""
        if self.sparse is not None:
            entries = self.sparse[:, [feature]].tocoo()
            values = np.full(self.row_count, self.absent)
            values[entries.row] = entries.data
            return values
        address, stride, size, kind = self.sources[feature].tolist()
        if kind == CROSS:
            return self.select([feature]).read(np.arange(self.row_count, dtype=np.int32)).ravel()
        memory = (ctypes.c_char * size).from_address(address)
        return np.ndarray(self.row_count, READABLE[kind], memoryview(memory), strides=stride)

    def read(self, rows: NDArray[np.int32], out: Any = None) -> NDArray[np.float64]:
        """The values of some rows, shaped (features, rows)."""
        count = len(self.sources)
        table = np.empty((count, len(rows))) if out is None else out[:count]
        read_table(self.sources, rows, table)
        return table

    def hash_into(self, digest: Any) -> None:
        if self.sparse is not None:
            for array in (self.sparse.indptr, self.sparse.indices, self.sparse.data):
                digest.update(np.ascontiguousarray(array))
            return
        step = max(1, (1 << 20) // len(self.sources))
        for first in range(0, self.row_count, step):
            digest.update(
                self.read(np.arange(first, min(first + step, self.row_count), dtype=np.int32))
            )


def _readable(array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype == np.bool_:
        return _readable(array.view(np.uint8))
    if array.dtype not in (*READABLE, SOURCE):
        return array.astype(np.float32 if array.itemsize <= 2 else np.float64)
    if array.strides[0] < 0 or array.strides[0] % array.itemsize:
        return array.copy()
    return array


def _describe(vector: NDArray[Any]) -> tuple[int, int, int, int]:
    if vector.dtype == SOURCE:
        return vector.ctypes.data, 0, vector.nbytes, CROSS
    stride = vector.strides[0]
    size = stride * (len(vector) - 1) + vector.itemsize if len(vector) else 0
    return vector.ctypes.data, stride, size, READABLE.index(vector.dtype)
