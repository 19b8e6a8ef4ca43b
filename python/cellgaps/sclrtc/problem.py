"""All that the core needs in order to impute cells, how it is prepared, and how it is run."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Self, TypeAlias

import numpy as np
import numpy.typing as npt
import scipy.sparse as sp

from cellgaps import _native
from cellgaps.data.sparse import Matrix, NativeCsr, to_native
from cellgaps.running.checkpoint import Checkpoint
from cellgaps.running.execution import Execution
from cellgaps.running.progress import Advance
from cellgaps.sclrtc.neighbors import Floats, Members, find_members
from cellgaps.sclrtc.rows import ImputedRows, RowBuffer
from cellgaps.sclrtc.settings import Settings

Batch: TypeAlias = npt.NDArray[np.intp]

VALUES_PER_PART = 5_000_000
RARE = 3
"""The paper sets aside the genes that are seen in this many cells or fewer."""


class Problem(NamedTuple):
    """The Rust `Imputer` describes each field. The cells to impute are the first `len(sizes)` rows of `logged`."""

    logged: NativeCsr
    limits: Floats
    measured: Floats
    sizes: Floats
    members: Members
    weights: Floats
    wanted: npt.NDArray[np.bool_]
    log_base: float | None
    settings: Settings

    def parts(self, start: int) -> Iterator[Self]:
        """The cells from `start` on, in parts that are small enough to send to a worker."""
        n_cells = len(self.sizes)
        step = max(VALUES_PER_PART * n_cells // (len(self.logged.values) * self.members.shape[1]), 1)
        return (self.part(first, min(first + step, n_cells)) for first in range(start, n_cells, step))

    def part(self, start: int, stop: int) -> Self:
        """The problem of a range of cells alone. It holds their rows and their neighbours', and no others."""
        offsets, columns, values, n_genes = self.logged
        members = self.members[start:stop]
        is_inside = (start <= members) & (members < stop)
        is_outside = ~is_inside & (members != _native.ABSENT)
        outside, places = np.unique(members[is_outside], return_inverse=True)
        rows = np.concatenate([np.arange(start, stop), outside])
        renumbered = np.where(is_inside, members - np.uint32(start), members)
        renumbered[is_outside] = stop - start + places
        whole = sp.csr_matrix((values, columns.view(np.int32), offsets.view(np.int64)), (len(self.limits), n_genes))
        return self._replace(
            logged=to_native(whole[rows]),
            limits=self.limits[rows],
            measured=self.measured[offsets[start] : offsets[stop]],
            sizes=self.sizes[start:stop],
            members=renumbered,
            weights=self.weights[start:stop],
        )


def split_batches(matrix: Matrix, codes: npt.NDArray[np.intp]) -> list[Batch]:
    """The cells of each batch. An empty cell is in none: it has nothing to give, and resembles no other."""
    cells = np.flatnonzero(np.diff(matrix.indptr))
    cells = cells[np.argsort(codes[cells], kind="stable")]
    return np.split(cells, np.flatnonzero(np.diff(codes[cells])) + 1)


def to_logged(
    measured: NativeCsr, batches: list[Batch], log_base: float | None, settings: Settings, job: _native.Job
) -> tuple[Matrix, Floats, Floats]:
    """ln(1 + x / size) for every entry, then each cell's detection limit and size. No batch depends on another."""
    n_cells = len(measured.offsets) - 1
    sizes = np.ones(n_cells, np.float32)
    if settings.neighbors == "components":
        totals = _native.cell_totals(job, measured, log_base)
        for cells in batches:
            sizes[cells] = np.clip(totals[cells] / max(np.median(totals[cells]), 1e-45), 1e-6, 1e6)
    values, limits = _native.to_logged(job, measured, log_base, sizes)
    if settings.replace_observed:  # One limit for all keeps the depth of sequencing out of an embedding.
        for cells in batches:
            limits[cells] = np.median(limits[cells])
    if settings.neighbors == "correlation":
        for cells in batches:
            entries = np.concatenate([np.arange(*measured.offsets[cell : cell + 2], dtype=np.intp) for cell in cells])
            genes = measured.columns[entries]
            values[entries] *= (np.bincount(genes) > RARE)[genes]
    structure = measured.columns.view(np.int32), measured.offsets.view(np.int64)
    return sp.csr_matrix((values, *structure), (n_cells, measured.n_columns)), limits, sizes


def find_all_members(
    logged: Matrix, batches: list[Batch], settings: Settings, seed: int, threads: int, advance: Advance
) -> tuple[Members, Floats]:
    if len(batches[0]) == logged.shape[0]:
        return find_members(logged, settings, seed, threads, advance)
    members = np.full((logged.shape[0], settings.k * settings.p), _native.ABSENT, np.uint32)
    weights = np.zeros(members.shape, np.float32)
    for cells in batches:
        within, weights[cells] = find_members(logged[cells], settings, seed, threads, advance)
        members[cells] = np.append(cells, _native.ABSENT).astype(np.uint32)[np.minimum(within, len(cells))]
    return members, weights


def complete_cells(problem: Problem, job: _native.Job) -> ImputedRows:
    """Imputes all the cells of a problem, such as `Problem.part` gives. How cells are cut into parts changes no bit."""
    blocks = RowBuffer()
    _native.impute_cells(job, problem, 0, lambda *fields: blocks.append(ImputedRows(*fields)))
    return blocks.joined()


def prepare(
    matrix: Matrix,
    batch_codes: npt.NDArray[np.intp],
    wanted: npt.NDArray[np.bool_],
    log_base: float | None,
    settings: Settings,
    execution: Execution,
    checkpoint: Checkpoint,
) -> Problem:
    """Takes logarithms and finds every cell's neighbours, unless the checkpoint has them."""
    measured, batches = to_native(matrix), split_batches(matrix, batch_codes)
    logged, limits, sizes = to_logged(measured, batches, log_base, settings, execution.job())
    if not (state := checkpoint.state):
        with execution.bar("neighbours", 2 * sum(map(len, batches)), "step") as advance:
            members, weights = find_all_members(logged, batches, settings, execution.seed, execution.threads, advance)
        checkpoint.save(state := {"members": members, "weights": weights})
    tensors = state["members"], state["weights"]
    return Problem(to_native(logged), limits, measured.values, sizes, *tensors, wanted, log_base, settings)


def complete(
    problem: Problem, execution: Execution, checkpoint: Checkpoint, receive: Callable[[ImputedRows], None]
) -> None:
    """Hands every block of cells to `receive`, in order: first those that the checkpoint kept, and then the rest."""
    done = 0
    for arrays in checkpoint.replay():
        receive(ImputedRows(**arrays))
        done += len(arrays["lengths"])

    def keep(rows: ImputedRows) -> None:  # The core calls this from another thread, where no signal can cut it short.
        nonlocal done
        start, done = done, done + len(rows.lengths)
        checkpoint.append(range(start, done), rows._asdict())
        receive(rows)

    with execution.bar("imputing", len(problem.sizes), "cell", done=done) as advance:

        def keep_and_count(rows: ImputedRows) -> None:
            keep(rows)
            advance(len(rows.lengths))

        if execution.workers:
            execution.map(complete_cells, problem.parts(done), keep_and_count)
        else:
            _native.impute_cells(execution.job(advance), problem, done, lambda *fields: keep(ImputedRows(*fields)))
