"""All that the core needs in order to impute some cells, and how they are then imputed."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import numpy.typing as npt

from cellgaps import _native
from cellgaps.running.crew import spans
from cellgaps.sclrtc.depths import AnyCells, Floats, UnreadCells, linear_of
from cellgaps.sclrtc.neighbors import Members
from cellgaps.sclrtc.rows import ImputedRows, RowBuffer
from cellgaps.sclrtc.settings import Settings

VALUES_PER_PART = 1_500_000
"""The values, of cells and their neighbours, that are sent to a worker at once."""
PARTS_PER_TASK = 24
"""A worker that reads its own rows takes this many times as much."""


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

    def tasks(self, start: int, n_parts: int) -> list[range]:
        """The cells from `start` on, in runs that with their neighbours have about the values of so many parts."""
        n_cells, width = self.members.shape
        return spans(start, n_cells, max(int(n_parts * VALUES_PER_PART / max(self.cells.lengths.mean() * width, 1)), 1))

    def parts(self, start: int) -> Iterator[Self]:
        return (self.part(span.start, span.stop) for span in self.tasks(start, 1))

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
            cells=self.cells.take(np.concatenate([np.arange(start, stop), outside])).loaded(),
            members=renumbered,
            weights=self.weights[start:stop],
            amplified=self.amplified[present],
            usable=self.usable[present],
            priors=self.priors[present],
            batches=batches.astype(np.uint32),
        )

    def impute(self, span: range, job: _native.Job, receive: Callable[[ImputedRows], None]) -> None:
        """Hands `receive` these cells in blocks, on the input's scale. How they are cut into spans changes no bit.

        `receive` is called from another thread, where no signal can cut it short.
        """
        cells, done = self.cells, span.start

        def hand_over(*fields: Any) -> None:
            nonlocal done
            rows = ImputedRows(*fields)
            measured = cells.rows_of(range(done, done := done + len(rows.lengths)))
            if not cells.scale.is_linear:
                rows = rows.on_scale(cells.scale, linear_of(cells.scale, measured).data, measured.data)
            receive(rows.finished(measured.data))

        if isinstance(cells, UnreadCells):
            _native.impute_from_file(job, cells, self, (span.start, span.stop), hand_over)
        else:
            _native.impute_cells(job, cells.native(), self, (span.start, span.stop), hand_over)


def complete_cells(problem: Problem, job: _native.Job, span: range | None = None) -> ImputedRows:
    """Imputes these cells of a problem, or all of them."""
    blocks = RowBuffer()
    problem.impute(span or range(len(problem.members)), job, blocks.append)
    return blocks.joined()
