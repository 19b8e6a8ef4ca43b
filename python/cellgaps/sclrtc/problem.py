"""All that the core needs in order to impute some cells, and how they are then imputed."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, NamedTuple, Self

import numpy as np
import numpy.typing as npt

from cellgaps import _native
from cellgaps.memory import has_room, require_memory
from cellgaps.running.execution import Execution
from cellgaps.running.tasks import Call, Workers
from cellgaps.sclrtc.depths import AnyCells, Floats, UnreadCells
from cellgaps.sclrtc.neighbors import Members
from cellgaps.sclrtc.rows import ImputedRows, RowBuffer
from cellgaps.sclrtc.settings import Settings

VALUES_PER_PART = 1_500_000
PARTS_PER_TASK = 24
BYTES_PER_TASK = 2**22
"""About what travels for a task whose worker reads and writes its own rows."""
_BYTES_PER_VALUE = 24
"""For a part's rows, their linear values, and the blocks that wait to be written."""


class Problem(NamedTuple):
    """The cells to impute are the first `len(members)` of `cells`. Any others serve only as their neighbours."""

    cells: AnyCells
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

    def parts(self, start: int, n_values: int) -> Iterator[Self]:
        """The cells from `start` on, in parts that with their neighbours have about this many values."""
        n_cells, width = self.members.shape
        step = max(int(n_values / max(self.cells.lengths.mean() * width, 1)), 1)
        return (self.part(first, min(first + step, n_cells)) for first in range(start, n_cells, step))

    def tasks(self, start: int) -> Iterator[Self]:
        """Larger parts, for workers that read their own rows a part at a time."""
        return self.parts(start, PARTS_PER_TASK * VALUES_PER_PART)

    def loaded(self) -> Self:
        return self._replace(cells=self.cells.loaded())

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
        cells = self.cells.loaded()
        (measured, scale, _, _), native, done = cells, cells.native(), start

        def hand_over(*fields: Any) -> None:
            nonlocal done
            rows = ImputedRows(*fields)
            entries = slice(measured.indptr[done], measured.indptr[done := done + len(rows.lengths)])
            if not scale.is_linear:
                rows = rows.on_scale(scale, native.rows.values[entries], measured.data[entries])
            receive(rows.finished(measured.data[entries]))

        _native.impute_cells(job, native, self, start, hand_over)


def complete_cells(problem: Problem, job: _native.Job) -> ImputedRows:
    """Imputes all the cells of a problem, such as `Problem.part` gives. How cells are cut into parts changes no bit."""
    blocks = RowBuffer()
    for part in problem.parts(0, VALUES_PER_PART) if isinstance(problem.cells, UnreadCells) else [problem]:
        part.impute(0, job, blocks.append)
    return blocks.joined()


def complete(
    problem: Problem, start: int, execution: Execution, receive: Callable[[ImputedRows], None], *, is_shared: bool
) -> None:
    """Hands `receive` the cells from `start` on, in order. `is_shared` says that the workers can read unread cells."""
    with execution.bar("imputing", len(problem.members), "cell", done=start) as advance, ExitStack() as stack:

        def receive_and_count(rows: ImputedRows) -> None:
            receive(rows)
            advance(len(rows.lengths))

        if workers := execution.workers:
            parts = problem.tasks(start) if is_shared else map(Problem.loaded, problem.parts(start, VALUES_PER_PART))
            calls = (Call(complete_cells, part) for part in parts)
            workers.call(calls, receive_and_count, n_bytes=PARTS_PER_TASK * VALUES_PER_PART)
        elif isinstance(problem.cells, UnreadCells):  # Each thread reads a part of its own, as far as memory allows.
            require_memory(each := _BYTES_PER_VALUE * VALUES_PER_PART, "imputing from a file")
            n_parts = max(count for count in range(1, execution.threads + 1) if count == 1 or has_room(count * each))
            pool = Workers(stack.enter_context(ThreadPoolExecutor(n_parts)), execution.threads // n_parts)
            pool.map(complete_cells, problem.parts(start, VALUES_PER_PART), receive_and_count)
        else:  # The core calls `receive` from another thread, where no signal can cut it short.
            problem.impute(start, execution.job(advance), receive)
