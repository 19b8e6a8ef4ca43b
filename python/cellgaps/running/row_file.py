"""A scratch copy of a matrix, from which any rows can be read quickly, here or on a worker.

The cells that resemble a cell lie all over the matrix, and the chunks of an AnnData file are too large for such reads.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import numpy.typing as npt
import scipy.sparse as sp

from cellgaps import _native
from cellgaps.data.rows import Cells
from cellgaps.data.sparse import Matrix, is_whole
from cellgaps.memory import require_unless_slight
from cellgaps.running.shards import Arrays, Shards

_PAGE = 2**16
"""Each block starts on a page of its own, because machines that write to one page of a network drive lose data."""
_SHORT = 2**16


@dataclass(frozen=True)
class RowFile:
    """Some rows of the file. It is small to send: a worker that is given it reads the values itself."""

    path: Path
    places: npt.NDArray[np.uint64]
    lengths: npt.NDArray[np.uint32]
    n_genes: int
    widths: tuple[int, int]
    """The bytes of an entry's column and of its value. They are as few as can be, so that more stays in the cache."""

    @classmethod
    def write(cls, shards: Shards, path: Path, convert: Callable[[Matrix], Matrix] | None = None) -> Self:
        """The shards' workers, if there are any, must be able to write to `path`. Each block is first converted."""
        [lengths], [n_by_width] = shards.reduce(partial(_measure, convert), "measuring")
        n_genes = shards.rows.shape[1]
        widths = 2 if n_genes <= _SHORT else 4, int(np.flatnonzero(n_by_width).max())
        places, end = np.empty(len(lengths), np.uint64), 0
        for cells in shards.rows.spans():
            ends = end + np.cumsum(lengths[cells.start : cells.stop], dtype=np.int64) * sum(widths)
            places[cells.start : cells.stop], end = np.r_[end, ends[:-1]], -(-int(ends[-1]) // _PAGE) * _PAGE
        with path.open("wb") as file:
            file.truncate(end)
        shards.reduce(partial(_write_block, path, widths, convert), "copying", places)
        return cls(path, places, lengths, n_genes, widths)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.lengths), self.n_genes

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the values once they are read."""
        return np.dtype(np.float64 if self.widths[1] == 8 else np.float32)

    def __getitem__(self, cells: Cells | slice) -> Self:
        return replace(self, places=self.places[cells], lengths=self.lengths[cells])

    def read(self) -> Matrix:
        offsets = np.r_[0, np.cumsum(self.lengths, dtype=np.int64)]
        n_bytes = offsets[-1] * (sum(self.widths) + 4 + self.dtype.itemsize)
        require_unless_slight(n_bytes, f"holding {len(self.lengths):,} cells at once")
        entries = np.empty(offsets[-1], _entry(self.widths))
        _native.gather_rows(self, entries.view(np.uint8))
        arrays = entries["value"].astype(self.dtype), entries["column"].astype(np.int32), offsets
        return sp.csr_matrix(arrays, shape=self.shape)


def _entry(widths: tuple[int, int]) -> np.dtype[Any]:
    return np.dtype([("column", f"<u{widths[0]}"), ("value", "<u2" if widths[1] == 2 else f"<f{widths[1]}")])


def _measure(convert: Callable[[Matrix], Matrix] | None, _job: _native.Job, block: Matrix) -> tuple[Arrays, Arrays]:
    """Each cell's length, and a one at the width that the block's values need."""
    block = convert(block) if convert else block
    is_short = block.dtype == np.float32 and block.data.max(initial=0) < _SHORT and is_whole(block)
    width = 2 if is_short else block.dtype.itemsize
    return [np.diff(block.indptr).astype(np.uint32)], [np.bincount([width], minlength=9)]


def _write_block(
    path: Path,
    widths: tuple[int, int],
    convert: Callable[[Matrix], Matrix] | None,
    _job: _native.Job,
    block: Matrix,
    places: npt.NDArray[np.uint64],
) -> tuple[Arrays, Arrays]:
    entries = np.empty(block.nnz, _entry(widths))
    entries["column"], entries["value"] = block.indices, (convert(block) if convert else block).data
    with path.open("r+b") as file:
        file.seek(int(places[0]))
        file.write(entries.view(np.uint8).data)
    return (), ()
