"""A matrix as blocks of consecutive cells, wherever it is kept.

The blocks depend on the matrix's shape alone. So a job that works block by block gives the same bits in memory, from
a file and on a cluster.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any, Protocol, Self, TypeAlias

import numpy as np
import numpy.typing as npt

from cellgaps.data.sparse import Matrix, stacked, to_csr
from cellgaps.progress import progress_bar

Cells: TypeAlias = npt.NDArray[np.integer[Any]]
Step: TypeAlias = Callable[[Matrix, range], Matrix]
"""Something that is done to each block once it is read. It is also told the numbers of the block's cells."""

BLOCK_ENTRIES = 2**26
"""The entries of a block, zeros included, if that gives a number of cells between the next two limits."""
MIN_BLOCK_CELLS = 2**10
MAX_BLOCK_CELLS = 2**14
WORKING_BYTES = 16
"""What a pass may add for each value of the block that it is working on."""
_FEW_CELLS = 32


class Source(Protocol):
    """Where the rows are kept."""

    @property
    def shape(self) -> tuple[int, int]: ...

    def read(self, cells: range) -> Matrix:
        """These rows as `to_csr` gives them."""

    def lengths(self) -> Cells | None:
        """How many values each cell has, if that is known without reading them."""


@dataclass(frozen=True)
class InMemory:
    """The rows from `start` on, as canonical CSR."""

    matrix: Matrix
    start: int = 0

    @property
    def shape(self) -> tuple[int, int]:
        return self.start + self.matrix.shape[0], self.matrix.shape[1]

    def read(self, cells: range) -> Matrix:
        if len(cells) == self.matrix.shape[0]:
            return self.matrix
        offsets = self.matrix.indptr[cells.start - self.start : cells.stop - self.start + 1]
        entries = slice(offsets[0], offsets[-1])
        arrays = self.matrix.data[entries], self.matrix.indices[entries], offsets - offsets[0]
        return type(self.matrix)(arrays, shape=(len(cells), self.shape[1]))

    def lengths(self) -> Cells:
        return np.diff(self.matrix.indptr)


class InDask:
    """The rows of a Dask array. Its chunks need not suit our blocks, so the latest is kept."""

    def __init__(self, array: Any) -> None:
        self._array = array
        self.shape: tuple[int, int] = array.shape
        self._edges = list(accumulate(array.chunks[0], initial=0))
        self._latest: InMemory | None = None

    def read(self, cells: range) -> Matrix:
        return stacked(self._pieces(cells.start, cells.stop), self.shape[1])

    def lengths(self) -> None:
        return None

    def lazily(self, cells: range) -> Any:
        return self._array[cells.start : cells.stop]

    def _pieces(self, start: int, stop: int) -> Iterator[Matrix]:
        while start < stop:
            if not (chunk := self._latest) or not chunk.start <= start < chunk.shape[0]:
                number = bisect_right(self._edges, start) - 1
                chunk = self._latest = InMemory(to_csr(self._array.blocks[number]), self._edges[number])
            yield chunk.read(range(start, min(stop, chunk.shape[0])))
            start = chunk.shape[0]


@dataclass(frozen=True)
class RowBlocks:
    """Iterating gives the blocks in order. They may share memory with the caller's data: never write to one."""

    source: Source
    shape: tuple[int, int]
    block_cells: int
    steps: tuple[Step, ...] = ()

    @classmethod
    def of(cls, source: Source, *steps: Step) -> Self:
        block_cells = min(max(BLOCK_ENTRIES // max(source.shape[1], 1), MIN_BLOCK_CELLS), MAX_BLOCK_CELLS)
        return cls(source, source.shape, block_cells, steps)

    @property
    def is_in_memory(self) -> bool:
        return isinstance(self.source, InMemory)

    def mapped(self, function: Callable[[Matrix], Matrix]) -> Self:
        """The same cells, with `function` applied to each block. It must treat every cell apart, and be picklable."""
        return replace(self, steps=(*self.steps, partial(_on_block, function)))

    def of_genes(self, chosen: npt.NDArray[np.bool_]) -> Self:
        if chosen.all():
            return self
        return replace(self.mapped(partial(_columns, chosen)), shape=(self.shape[0], int(chosen.sum())))

    def spans(self, cells: range | None = None) -> list[range]:
        """The cells of each block, or of those in a run of whole blocks."""
        cells = range(self.shape[0]) if cells is None else cells
        return [cells[start : start + self.block_cells] for start in range(0, len(cells), self.block_cells)]

    def read(self, cells: range) -> Matrix:
        block = self.source.read(cells)
        for step in self.steps:
            block = step(block, cells)
        return block

    def __iter__(self) -> Iterator[Matrix]:
        return self.blocks(range(self.shape[0]))

    def blocks(self, cells: range) -> Iterator[Matrix]:
        """While the caller works on one block, another thread reads the next."""
        first, *others = self.spans(cells) or [cells]
        block = self.read(first)
        with ThreadPoolExecutor(1) as reader:
            for span in others:
                coming = reader.submit(copy_context().run, self.read, span)  # The context has the budget.
                yield block
                block = coming.result()
        yield block

    def whole(self) -> Matrix:
        """All the cells as one matrix, which is refused if it does not fit in memory."""
        if isinstance(self.source, InMemory) and not self.steps:
            return self.source.matrix
        # Steps may drop genes, and so leave far fewer values than the source has.
        lengths = None if self.steps else self.source.lengths()
        n_expected = 0 if lengths is None else max(int(lengths.sum()), 0)
        return stacked(self.with_progress("reading"), self.shape[1], n_expected)

    def with_progress(self, label: str) -> Iterator[Matrix]:
        with progress_bar(label, self.shape[0], "cell") as advance:
            for block in self:
                yield block
                advance(block.shape[0])

    def take(self, cells: Cells) -> Matrix:
        """The rows of these cells, whose numbers must rise."""
        groups = np.split(cells, np.flatnonzero(np.diff(cells // self.block_cells)) + 1) if len(cells) else []
        return stacked((rows for group in groups for rows in self._taken(group)), self.shape[1])

    def sample(self, n_cells: int) -> Matrix:
        """At most this many cells, spaced evenly among the non-zero values, so that empty droplets hardly count."""
        if (lengths := self.source.lengths()) is None:
            lengths = np.concatenate([np.diff(block.indptr) for block in self.with_progress("reading")])
        cells = np.flatnonzero(lengths)
        if len(cells) > n_cells:
            cells = np.unique(np.searchsorted(lengths.cumsum(), np.linspace(1, lengths.sum(), n_cells)))
        return self.take(cells)

    def _taken(self, cells: Cells) -> Iterator[Matrix]:
        if len(cells) <= _FEW_CELLS:
            yield from (self.read(range(cell, cell + 1)) for cell in cells.tolist())
        else:
            yield self.read(range(cells[0], cells[-1] + 1))[cells - cells[0]]


def _on_block(function: Callable[[Matrix], Matrix], block: Matrix, _cells: range) -> Matrix:
    return function(block)


def _columns(chosen: npt.NDArray[np.bool_], block: Matrix) -> Matrix:
    return block[:, chosen]
