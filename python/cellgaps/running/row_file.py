"""A scratch copy of a matrix, from which any rows can be read quickly, here or on a worker.

The cells that resemble a cell lie all over the matrix, and the chunks of an AnnData file are too large for such reads.
"""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import numpy.typing as npt
import scipy.sparse as sp

from cellgaps import _native
from cellgaps.data.rows import Cells
from cellgaps.data.sparse import Matrix
from cellgaps.memory import require_memory
from cellgaps.running.shards import Shards

_PAGE = 2**16
"""Each block starts on a page of its own, because machines that write to one page of a network drive lose data."""


@dataclass(frozen=True)
class RowFile:
    """Some rows of the file. It is small to send: a worker that is given it reads the values itself."""

    path: Path
    places: npt.NDArray[np.uint64]
    lengths: npt.NDArray[np.uint32]
    n_genes: int
    dtype: np.dtype[Any]

    @classmethod
    def write(cls, shards: Shards, path: Path) -> Self:
        """The shards' workers, if there are any, must be able to write to `path`."""
        [lengths], [n_wide] = shards.reduce(_lengths, "measuring")
        dtype = np.dtype(np.float64 if n_wide else np.float32)
        places, end = np.empty(len(lengths), np.uint64), 0
        for cells in shards.rows.spans():
            ends = end + np.cumsum(lengths[cells.start : cells.stop], dtype=np.int64) * (4 + dtype.itemsize)
            places[cells.start : cells.stop], end = np.r_[end, ends[:-1]], -(-int(ends[-1]) // _PAGE) * _PAGE
        with path.open("wb") as file:
            file.truncate(end)
        shards.reduce(partial(_write_block, path, dtype), "copying", places)
        return cls(path, places, lengths, shards.rows.shape[1], dtype)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.lengths), self.n_genes

    def __getitem__(self, cells: Cells) -> Self:
        return replace(self, places=self.places[cells], lengths=self.lengths[cells])

    def read(self) -> Matrix:
        offsets = np.r_[0, np.cumsum(self.lengths, dtype=np.int64)]
        require_memory(offsets[-1] * (4 + self.dtype.itemsize), f"holding {len(self.lengths):,} cells at once")
        columns, values = np.empty(offsets[-1], np.int32), np.empty(offsets[-1], self.dtype)
        _native.gather_rows(self.path, self.places, self.lengths, columns.view(np.uint8), values.view(np.uint8))
        return sp.csr_matrix((values, columns, offsets), shape=self.shape)


def _lengths(_job: _native.Job, block: Matrix) -> tuple[list[npt.NDArray[Any]], list[npt.NDArray[Any]]]:
    return [np.diff(block.indptr).astype(np.uint32)], [np.array(int(block.dtype != np.float32))]


def _write_block(
    path: Path, dtype: np.dtype[Any], _job: _native.Job, block: Matrix, places: npt.NDArray[np.uint64]
) -> tuple[tuple[()], tuple[()]]:
    columns, values = block.indices.astype(np.int32, copy=False), block.data.astype(dtype, copy=False)
    with path.open("r+b", buffering=2**20) as file:
        file.seek(int(places[0]))
        for start, stop in zip(block.indptr[:-1].tolist(), block.indptr[1:].tolist(), strict=True):
            file.write(columns[start:stop].data)
            file.write(values[start:stop].data)
    return (), ()
