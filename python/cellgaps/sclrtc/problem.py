"""All that the core needs in order to impute some cells, and how they are then imputed."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import numpy.typing as npt

from cellgaps import _native
from cellgaps.running.checkpoint import Checkpoint
from cellgaps.running.execution import Execution
from cellgaps.sclrtc.depths import Cells, Floats
from cellgaps.sclrtc.neighbors import Members
from cellgaps.sclrtc.rows import ImputedRows, RowBuffer
from cellgaps.sclrtc.settings import Settings

VALUES_PER_PART = 5_000_000


class Problem(NamedTuple):
    """The cells to impute are the first `len(members)` of `cells`. Any others serve only as their neighbours."""

    cells: Cells
    members: Members
    weights: Floats
    amplified: npt.NDArray[np.bool_]
    usable: npt.NDArray[np.bool_]
    priors: Floats
    batches: npt.NDArray[np.uint32]
    """For each cell to impute, its row of `amplified`, `usable` and `priors`."""
    wanted: npt.NDArray[np.bool_]
    """Which genes may change."""
    sd: bool
    settings: Settings

    def parts(self, start: int) -> Iterator[Self]:
        """The cells from `start` on, in parts that are small enough to send to a worker."""
        n_cells, width = self.members.shape
        step = max(VALUES_PER_PART * n_cells // (self.cells.measured.nnz * width), 1)
        return (self.part(first, min(first + step, n_cells)) for first in range(start, n_cells, step))

    def part(self, start: int, stop: int) -> Self:
        """The problem of a range of cells alone. It holds their rows and their neighbours', and no others."""
        members = self.members[start:stop]
        is_inside = (start <= members) & (members < stop)
        is_outside = ~is_inside & (members != _native.ABSENT)
        outside, places = np.unique(members[is_outside], return_inverse=True)
        renumbered = np.where(is_inside, members - np.uint32(start), members)
        renumbered[is_outside] = stop - start + places
        present, batches = np.unique(self.batches[start:stop], return_inverse=True)
        return self._replace(
            cells=self.cells.take(np.concatenate([np.arange(start, stop), outside])),
            members=renumbered,
            weights=self.weights[start:stop],
            amplified=self.amplified[present],
            usable=self.usable[present],
            priors=self.priors[present],
            batches=batches.astype(np.uint32),
        )

    def impute(self, start: int, job: _native.Job, receive: Callable[[ImputedRows], None]) -> None:
        """Hands `receive` the cells from `start` on, in blocks, on the input's scale."""
        (measured, scale, _, _), native, done = self.cells, self.cells.native(), start

        def hand_over(*fields: Any) -> None:
            nonlocal done
            rows = ImputedRows(*fields)
            entries = slice(measured.indptr[done], measured.indptr[done := done + len(rows.lengths)])
            receive(
                rows if scale.is_linear else rows.on_scale(scale, native.rows.values[entries], measured.data[entries])
            )

        _native.impute_cells(job, native, self, start, hand_over)


def complete_cells(problem: Problem, job: _native.Job) -> ImputedRows:
    """Imputes all the cells of a problem, such as `Problem.part` gives. How cells are cut into parts changes no bit."""
    blocks = RowBuffer()
    problem.impute(0, job, blocks.append)
    return blocks.joined()


def complete(
    problem: Problem, execution: Execution, checkpoint: Checkpoint, receive: Callable[[ImputedRows], None]
) -> None:
    """Hands every block of cells to `receive`, in order: first those that the checkpoint kept, and then the rest."""
    done = 0
    for arrays in checkpoint.replay():
        receive(ImputedRows.from_journal(arrays))
        done += len(arrays["lengths"])

    def keep(rows: ImputedRows) -> None:  # The core calls this from another thread, where no signal can cut it short.
        nonlocal done
        start, done = done, done + len(rows.lengths)
        checkpoint.append(range(start, done), rows._asdict())
        receive(rows)

    with execution.bar("imputing", len(problem.members), "cell", done=done) as advance:

        def keep_and_count(rows: ImputedRows) -> None:
            keep(rows)
            advance(len(rows.lengths))

        if execution.workers:
            execution.map(complete_cells, problem.parts(done), keep_and_count)
        else:
            problem.impute(done, execution.job(advance), keep)
