"""Passes over all the cells of a matrix, here or on workers that keep their share of its rows.

A shard is a run of blocks, and one task. The shards depend on the matrix's shape alone, and sums are added within each
shard and then over the shards, always in order. So neither memory, threads nor workers change a bit.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import psutil

from cellgaps import _native
from cellgaps.data.rows import WORKING_BYTES, Cells, InDask, InMemory, RowBlocks, Step
from cellgaps.data.sparse import Matrix, Stack, to_csr
from cellgaps.io.on_disk import OnDisk
from cellgaps.memory import capacity, require_unless_slight
from cellgaps.progress import Advance, progress_bar
from cellgaps.running.checkpoint import fingerprint
from cellgaps.running.tasks import Call, Workers

Arrays: TypeAlias = Sequence[npt.NDArray[Any]]
BlockFunction: TypeAlias = Callable[..., tuple[Arrays, Arrays]]
"""Takes a `_native.Job`, a block and its part of each per-cell array. Returns per-cell arrays, and arrays to add up."""

MAX_SHARDS = 256
_SHARE_KEPT = 0.5
"""A Dask worker keeps rows until it has used this share of its memory. It reads the rest again in each pass."""


class Shards:
    def __init__(self, rows: RowBlocks, threads: int, workers: Workers | None, max_memory: int | None) -> None:
        self.rows, self._threads, self._workers, self._max_memory = rows, threads, workers, max_memory
        cells, length = range(rows.shape[0]), -(-len(rows.spans()) // MAX_SHARDS) * rows.block_cells
        self.spans = [cells[start : start + length] for start in range(0, len(cells), length)]
        self._kept: dict[range, object] = {}

    def reduce(self, function: BlockFunction, label: str, *per_cell: npt.NDArray[Any]) -> tuple[Arrays, Arrays]:
        """Runs `function` on every block. Returns its per-cell arrays for all the cells, and the totals of its sums."""
        outputs: list[npt.NDArray[Any]] = []
        totals: Arrays = ()

        def receive(cells: range, result: tuple[Arrays, Arrays]) -> None:
            nonlocal totals
            if not cells.start:
                n_bytes = sum(part[:1].nbytes for part in result[0]) * self.rows.shape[0]
                require_unless_slight(n_bytes, f"{label} ({self.rows.shape[0]:,} cells)")
                outputs.extend(np.empty((self.rows.shape[0], *part.shape[1:]), part.dtype) for part in result[0])
            for output, part in zip(outputs, result[0], strict=True):
                output[cells.start : cells.stop] = part
            totals = _added(totals, result[1])

        self._run(function, _reduced, label, per_cell, receive)
        return outputs, totals

    def map(
        self, function: Callable[..., Any], label: str, *per_cell: npt.NDArray[Any], receive: Callable[[Any], object]
    ) -> None:
        """Gives `receive`, in order, whatever `function(job, block, *parts of per_cell)` returns for each block."""
        self._run(function, list, label, per_cell, lambda _cells, results: [receive(each) for each in results])

    def take(self, cells: Cells, label: str) -> Matrix:
        """The rows of these cells, whose numbers must rise."""
        if self.rows.is_in_memory:
            return self.rows.take(cells)
        is_taken, stack = np.zeros(self.rows.shape[0], np.bool_), Stack(self.rows.shape[1])
        is_taken[cells] = True
        self.map(_taken, label, is_taken, receive=stack.append)
        return stack.matrix()

    def fingerprint(self) -> str:
        digests: list[str] = []
        self.map(_digest, "checking", receive=digests.append)
        return fingerprint(np.array(digests, np.bytes_))

    def _run(
        self,
        function: Callable[..., Any],
        combine: Callable[[Iterable[Any]], Any],
        label: str,
        per_cell: Arrays,
        receive: Callable[[range, Any], object],
    ) -> None:
        def work(cells: range, advance: Advance | None = None) -> Callable[[Any, _native.Job], Any]:
            parts = [array[cells.start : cells.stop] for array in per_cell]
            return partial(_over_blocks, function, combine, parts, advance)

        with progress_bar(label, self.rows.shape[0], "cell") as advance:
            if not (workers := self._workers) or not self.is_spread:
                blocks, job = iter(self.rows), _native.Job(self._threads, lambda _done: None)
                for cells in self.spans:
                    shard = (next(blocks) for _ in self.rows.spans(cells))
                    receive(cells, work(cells, advance)(shard, job))
                return
            waiting = iter(self.spans)

            def receive_next(result: Any) -> None:
                receive(cells := next(waiting), result)
                advance(len(cells))

            workers.call((Call(work(cells), self._shard(workers, cells)) for cells in self.spans), receive_next)

    @cached_property
    def is_spread(self) -> bool:
        """Workers take a file only if they can read it themselves, and other rows only if they can keep them."""
        if self._workers and isinstance(source := self.rows.source, OnDisk):
            return self._workers.ask(source.is_reachable)
        return bool(self._workers and self._workers.client)

    @cached_property
    def _n_workers(self) -> int:
        return max(len(self._workers.client.nthreads()), 1) if self._workers else 1

    def _shard(self, workers: Workers, cells: range) -> object:
        """The blocks of a shard, as the data of a call."""
        if not workers.client:
            return _Unread(self.rows, cells)
        if cells not in self._kept:
            self._kept[cells] = self.on_worker(cells)
        return self._kept[cells]

    def on_worker(self, cells: range) -> object:
        """Leaves the blocks of any run of cells on a Dask worker. Dask makes them again if that worker dies."""
        workers = self._workers
        assert workers
        source, cut = self.rows.source, partial(_cut, cells, self.rows.block_cells, self.rows.steps)
        if isinstance(source, OnDisk):
            return workers.keep(partial(_load, self._max_memory, self._n_workers), _Unread(self.rows, cells))
        if isinstance(source, InDask):
            return workers.keep(cut, workers.client.compute(source.lazily(cells)))
        return workers.keep(cut, source.read(cells))

    def release(self) -> None:
        """Lets the workers forget the rows that they keep between passes."""
        self._kept.clear()


def in_pieces(function: BlockFunction, n_cells: int) -> BlockFunction:
    """The same work for `reduce`, done on so many cells of each block at a time."""
    return partial(_in_pieces, function, n_cells)


def _in_pieces(
    function: BlockFunction, n_cells: int, job: _native.Job, block: Matrix, *per_cell: npt.NDArray[Any]
) -> tuple[Arrays, Arrays]:
    pieces = RowBlocks(InMemory(block), block.shape, n_cells)
    result: tuple[Arrays, Arrays] = _over_blocks(
        function, _reduced, per_cell, None, map(pieces.read, pieces.spans()), job
    )
    return result


@dataclass
class _Unread:
    rows: RowBlocks
    cells: range

    def __iter__(self) -> Iterator[Matrix]:
        return self.rows.blocks(self.cells)


def _load(max_memory: int | None, n_workers: int, shard: _Unread) -> Iterable[Matrix]:
    """Runs on a Dask worker. Returns the blocks if there is room to keep them, and otherwise the way to read them."""
    # Workers that were given no limit, as those of `--workers` are, share that of one machine or job.
    limits = sys.modules["distributed"].get_worker().memory_manager.memory_limit or capacity() / n_workers, max_memory
    process, blocks = psutil.Process(), []
    limit = min(filter(None, [psutil.virtual_memory().available + process.memory_info().rss, *limits]))
    for cells in shard.rows.spans(shard.cells):
        if process.memory_info().rss > _SHARE_KEPT * limit:
            return shard
        blocks.append(shard.rows.read(cells))
    return blocks


def _cut(cells: range, block_cells: int, steps: tuple[Step, ...], matrix: Any) -> list[Matrix]:
    source = InMemory(to_csr(matrix), cells.start)
    return list(RowBlocks(source, source.shape, block_cells, steps).blocks(cells))


def _over_blocks(
    function: Callable[..., Any],
    combine: Callable[[Iterable[Any]], Any],
    per_cell: Arrays,
    advance: Advance | None,
    blocks: Iterable[Matrix],
    job: _native.Job,
) -> Any:
    def results() -> Iterable[Any]:
        stop = 0
        for block in blocks:
            start, stop = stop, stop + block.shape[0]
            require_unless_slight(WORKING_BYTES * block.nnz, f"working on {stop - start:,} cells at a time")
            yield function(job, block, *(array[start:stop] for array in per_cell))
            if advance:
                advance(stop - start)

    return combine(results())


def _reduced(results: Iterable[tuple[Arrays, Arrays]]) -> tuple[Arrays, Arrays]:
    parts, totals = [], list[npt.NDArray[Any]]()
    for per_cell, sums in results:
        parts.append(per_cell)
        totals = _added(totals, sums)
    return [np.concatenate(each) for each in zip(*parts, strict=True)], totals


def _added(totals: Arrays, sums: Arrays) -> list[npt.NDArray[Any]]:
    return [total + part for total, part in zip(totals, sums, strict=True)] if len(totals) else list(sums)


def _taken(_job: _native.Job, block: Matrix, is_taken: npt.NDArray[np.bool_]) -> Matrix:
    return block[is_taken]


def _digest(_job: _native.Job, block: Matrix) -> str:
    layout = np.array(block.shape), block.indptr.astype(np.int64), block.indices.astype(np.int32, copy=False)
    return fingerprint(*layout, block.data)
