"""Lets workers write the sparse matrices of a Zarr store, so that no value passes through the caller.

Where a row belongs is known only once all the rows before it are. So workers first leave their parts in a scratch
folder, and then each copies from those a run of whole chunks, which no other worker touches.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

import numpy as np

from cellgaps import _native
from cellgaps.data.rows import Cells
from cellgaps.data.sparse import Matrix
from cellgaps.io.stores import allocate_rows, write_entries
from cellgaps.progress import progress_bar
from cellgaps.running.tasks import Call, Workers

ENTRIES_PER_TASK = 2**23


class Part(NamedTuple):
    """Some consecutive rows of one matrix, which wait in a file."""

    file: Path
    lengths: Cells
    empty: Matrix
    """It has no rows, but the width and the type of the matrix."""


def leave_parts(folder: Path, matrices: Mapping[str, Matrix]) -> dict[str, Part]:
    """Runs on a worker. Each file has a name of its own, since Dask may run a task twice."""
    parts = {}
    for name, matrix in matrices.items():
        parts[name] = Part(folder / f"{uuid4().hex}.npz", np.diff(matrix.indptr), matrix[:0])
        np.savez(parts[name].file, data=matrix.data, indices=matrix.indices)
    return parts


def join_parts(store: Path, name: str, parts: Sequence[Part], workers: Workers) -> None:
    """Has the workers write one matrix of the store from all its parts, which must be in order."""
    chunk = allocate_rows(store, name, np.concatenate([part.lengths for part in parts]), parts[0].empty)
    edges = np.cumsum([0, *(part.lengths.sum(dtype=np.int64) for part in parts)]).tolist()
    starts = range(0, edges[-1], max(ENTRIES_PER_TASK // chunk, 1) * chunk)

    def call(start: int) -> Call:
        stop = min(start + starts.step, edges[-1])
        needed = range(bisect_right(edges, start) - 1, bisect_left(edges, stop))
        pieces = [(parts[at].file, slice(max(start - edges[at], 0), stop - edges[at])) for at in needed]
        return Call(partial(_copy, store, name, start), pieces)

    with progress_bar("writing", len(starts), "part") as advance:
        workers.call(map(call, starts), lambda _: advance(1))
    for part in parts:
        part.file.unlink()


def _copy(store: Path, name: str, start: int, pieces: list[tuple[Path, slice]], _job: _native.Job) -> None:
    for array in ("data", "indices"):
        values = []
        for file, entries in pieces:
            with np.load(file) as part:
                values.append(part[array][entries])
        write_entries(store, f"{name}/{array}", start, np.concatenate(values))
