"""The nearest neighbours of points, in steps that workers can share. Who does a step changes no bit."""

import math
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import numpy.typing as npt

from cellgaps import _native
from cellgaps.progress import Advance
from cellgaps.running.crew import ALIGNMENT, Alone, Hands, spans
from cellgaps.sclrtc.depths import Floats
from cellgaps.sclrtc.neighbors import Members

FEWEST_SCANNED, MOST_SCANNED = 12_000, 32_000
"""The bounds on how many others a cell is compared with. Up to the first, the search is exact."""
CELLS_PER_TASK = 2**15
_PANEL = 64
_PANELS_AT_ONCE = 256


class Lists(NamedTuple):
    """Points, sorted by their nearest centre into the panels of the Rust `Lists`."""

    centres: Floats
    sizes: npt.NDArray[np.uint32]
    ids: Members
    panels: Floats

    @classmethod
    def of(cls, points: Floats, job: _native.Job, hands: Hands) -> Self:
        centres, homes = points[:1].copy(), np.zeros(len(points), np.uint32)
        if len(points) > _scanned(len(points)):
            centres = _native.find_centres(job, points).reshape(-1, points.shape[1])
            tasks = spans(0, len(points), 4 * CELLS_PER_TASK)
            hands.map(_homes, (points, centres), tasks, lambda span, found: homes.put(span, found))
        sizes = np.bincount(homes, minlength=len(centres))
        order = np.argsort(homes, kind="stable").astype(np.uint32)
        ids = np.insert(order, sizes.cumsum().repeat(-sizes % _PANEL), _native.ABSENT)
        return cls(centres, sizes.astype(np.uint32), ids, _panels(points, ids.reshape(-1, _PANEL)))

    def nearest(self, count: int, job: _native.Job, hands: Hands, advance: Advance) -> tuple[Members, Floats]:
        """The `count` cells of each cell's tensor, itself first, and their weights. It advances by one a cell."""
        n_cells = int(self.sizes.sum())
        members, weights = np.empty((n_cells, count), np.uint32), np.empty((n_cells, count), np.float32)

        def keep(_slots: range, found: tuple[Members, Floats]) -> None:
            its_members, squares = found[0].reshape(-1, count), found[1].reshape(-1, count)
            members[its_members[:, 0]], weights[its_members[:, 0]] = its_members, squares
            advance(len(squares))

        hands.map(partial(_search, count, _scanned(n_cells)), self, spans(0, len(self.ids), CELLS_PER_TASK), keep)
        _native.weigh_neighbors(job, members, weights)
        return members, weights


def nearest(points: Floats, count: int, job: _native.Job) -> tuple[Members, Floats]:
    """The whole search, in this process."""
    return Lists.of(points, job, Alone(job)).nearest(count, job, Alone(job), lambda _done: None)


def _scanned(n_cells: int) -> int:
    return int(np.clip(32 * math.sqrt(n_cells), FEWEST_SCANNED, MOST_SCANNED))


def _panels(points: Floats, ids: Members) -> Floats:
    """Panels x axes x 64, for `ids` in rows of 64. The slots without a point are infinitely far."""
    n_bytes = ids.size * points[0].nbytes
    room = np.empty(n_bytes + ALIGNMENT, np.uint8)
    panels = room[-room.ctypes.data % ALIGNMENT :][:n_bytes].view(np.float32).reshape(len(ids), -1, _PANEL)
    for start in range(0, len(ids), _PANELS_AT_ONCE):
        some = ids[start : start + _PANELS_AT_ONCE]
        rows = points.take(some, axis=0, mode="clip")
        rows[some == _native.ABSENT] = np.inf
        panels[start : start + len(some)] = rows.transpose(0, 2, 1)
    return panels


def _homes(shared: tuple[Floats, Floats], span: range, job: _native.Job) -> Members:
    points, centres = shared
    return _native.find_homes(job, points[span.start : span.stop], centres)


def _search(count: int, scanned: int, lists: Lists, slots: range, job: _native.Job) -> tuple[Members, Floats]:
    return _native.search_lists(job, lists, (slots.start, slots.stop), count, scanned)
