"""Lets workers write the sparse matrices of a Zarr store, so that no value passes through the caller.

Where a row belongs is known only once all the rows before it are. So workers first leave their parts in files, and
then each copies from those a run of whole chunks, which no other worker touches.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from cellgaps import _native
from cellgaps.data.rows import Cells
from cellgaps.data.sparse import Matrix
from cellgaps.io.stores import allocate_rows, write_entries
from cellgaps.progress import progress_bar
from cellgaps.running.tasks import Call, Workers

PARTS_PER_TASK = 8

Load: TypeAlias = Callable[[Path], Mapping[str, Matrix]]
"""Gives the consecutive rows that one file holds of each matrix, under the matrix's place in the store."""


class Part(NamedTuple):
    file: Path
    lengths: Mapping[str, Cells]
    """The lengths of its rows in each matrix."""


class _Share(NamedTuple):
    """A task's share of one matrix: the entries that it writes, and the first entry of the first file that it reads."""

    entries: range
    first: int
    chunk: int


def join_parts(store: Path, parts: Sequence[Part], load: Load, workers: Workers) -> None:
    """Has the workers write the matrices from all their parts, which must be in order."""
    chunks, edges = {}, {}
    for name, like in load(parts[0].file).items():
        chunks[name] = allocate_rows(store, name, np.concatenate([part.lengths[name] for part in parts]), like)
        edges[name] = np.cumsum([0, *(part.lengths[name].sum(dtype=np.int64) for part in parts)])

    def call(first: int) -> Call:
        """A task writes the chunks that begin in its parts, and so may need the next few too."""
        stop, shares, end = min(first + PARTS_PER_TASK, len(parts)), {}, first
        for name, chunk in chunks.items():
            entries = range(*np.minimum(-(-edges[name][[first, stop]] // chunk) * chunk, edges[name][-1]).tolist())
            shares[name] = _Share(entries, int(edges[name][first]), chunk)
            end = max(end, int(np.searchsorted(edges[name], entries.stop)) if entries else first)
        return Call(partial(_copy, store, load, shares), [part.file for part in parts[first:end]])

    firsts = range(0, len(parts), PARTS_PER_TASK)
    with progress_bar("writing", len(firsts), "part") as advance:
        workers.call(map(call, firsts), lambda _: advance(1))


def _copy(store: Path, load: Load, shares: Mapping[str, _Share], files: list[Path], _job: _native.Job) -> None:
    """Holds one part at a time, and what it leaves over of a chunk."""
    seen, waiting = {name: share.first for name, share in shares.items()}, dict[str, np.ndarray]()
    for file in files:
        for name, matrix in load(file).items():
            (entries, _, chunk), first = shares[name], seen[name]
            seen[name] += matrix.nnz
            stop = min(seen[name], entries.stop)
            ours = slice(max(entries.start - first, 0), max(stop - first, 0))
            for array, values in ((f"{name}/data", matrix.data), (f"{name}/indices", matrix.indices)):
                values = np.concatenate([waiting.get(array, values[:0]), values[ours]])
                if n_ready := len(values) if stop == entries.stop else len(values) // chunk * chunk:
                    write_entries(store, array, stop - len(values), values[:n_ready])
                waiting[array] = values[n_ready:].copy()
