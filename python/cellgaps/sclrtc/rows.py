"""Blocks of imputed cells: the unit in which they are computed, kept in a checkpoint and written."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import numpy.typing as npt
import scipy.sparse as sp

from cellgaps.data.scale import Scale
from cellgaps.data.sparse import Matrix


class Summary(NamedTuple):
    """What the caller needs to know of each cell, even if it never sees the values."""

    lengths: npt.NDArray[np.uint32]
    n_filled: npt.NDArray[np.uint32]
    steps: npt.NDArray[np.uint32]
    converged: npt.NDArray[np.bool_]
    left_alone: npt.NDArray[np.bool_]


class ImputedRows(NamedTuple):
    """Consecutive cells as sparse rows. The first four fields have a value for each cell, the rest for each entry."""

    lengths: npt.NDArray[np.uint32]
    steps: npt.NDArray[np.uint32]
    converged: npt.NDArray[np.bool_]
    left_alone: npt.NDArray[np.bool_]
    columns: npt.NDArray[np.uint32]
    values: npt.NDArray[np.floating[Any]]
    filled: npt.NDArray[np.bool_]
    sds: npt.NDArray[np.float32]
    """Empty unless they were asked for."""

    @classmethod
    def from_journal(cls, arrays: Mapping[str, npt.NDArray[Any]]) -> Self:
        """Format version 1 left no cell alone, and had no SDs."""
        arrays = {"left_alone": np.zeros_like(arrays["converged"]), "sds": np.empty(0, np.float32), **arrays}
        return cls(*(arrays[name] for name in cls._fields))

    def summary(self) -> Summary:
        return Summary(self.lengths, self.marked(self.filled), self.steps, self.converged, self.left_alone)

    def to_matrix(self, n_genes: int) -> Matrix:
        return sp.csr_matrix((self.values, self.columns.view(np.int32), self.offsets()), (len(self.lengths), n_genes))

    def offsets(self) -> npt.NDArray[np.int64]:
        return np.concatenate([[0], np.cumsum(self.lengths, dtype=np.int64)])

    def marked(self, marks: npt.NDArray[np.bool_]) -> npt.NDArray[np.uint32]:
        """How many of each cell's entries are marked."""
        counts, has_entries = np.zeros_like(self.lengths), self.lengths > 0
        counts[has_entries] = np.add.reduceat(marks, self.offsets()[:-1][has_entries], dtype=np.uint32)
        return counts

    def on_scale(self, scale: Scale, linear: npt.NDArray[np.float32], measured: npt.NDArray[Any]) -> Self:
        """Takes linear values to the input's scale. Those that did not change get back what was `measured`."""
        values, sds, observed = scale.from_linear(self.values), self.sds, np.flatnonzero(~self.filled)
        if len(sds):  # Half the width of the interval of one SD serves where the slope of the scale is steep.
            high, low = scale.from_linear(self.values + sds), scale.from_linear(np.maximum(self.values - sds, 0))
            sds = np.asarray((high - low) / 2, np.float32)
        is_kept = self.values[observed] == linear
        values[observed[is_kept]] = measured[is_kept]
        return self._replace(values=values, sds=sds)

    def finished(self, measured: npt.NDArray[np.floating[Any]]) -> Self:
        """Gives the values that were left alone their `measured` precision, and drops those that became zero."""
        block = self
        if measured.dtype != np.float32:
            values, returned = self.values.astype(measured.dtype), self.values[~self.filled]
            rounded = np.maximum(measured.astype(np.float32), np.finfo(np.float32).smallest_subnormal)
            values[~self.filled] = np.where(returned == rounded, measured, returned)
            block = self._replace(values=values)
        if (kept := block.values > 0).all():
            return block
        columns, values, filled = block.columns[kept], block.values[kept], block.filled[kept]
        sds = self.sds[kept] if len(self.sds) else self.sds
        return self._replace(lengths=self.marked(kept), columns=columns, values=values, filled=filled, sds=sds)


class RowBuffer:
    """Joins blocks as they come. A bytearray grows in place, where joining at the end would double the memory."""

    def __init__(self) -> None:
        self._buffers = [bytearray() for _ in ImputedRows._fields]
        self._types: list[np.dtype[Any]] = []

    @property
    def n_bytes(self) -> int:
        return sum(map(len, self._buffers))

    def append(self, block: ImputedRows) -> None:
        self._types = [field.dtype for field in block]
        for buffer, field in zip(self._buffers, block, strict=True):
            buffer += field.data

    def joined(self) -> ImputedRows:
        return ImputedRows(*map(np.frombuffer, self._buffers, self._types))
