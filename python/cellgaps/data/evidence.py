"""What the values of a sample of cells show about their scale."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from cellgaps.data.sparse import Matrix

Values: TypeAlias = npt.NDArray[np.floating[Any]]
Undo: TypeAlias = Callable[[Values], Values]

FEWEST_CELLS = 10
"""Differences among fewer cells say nothing about their scale."""
_WHOLE = 0.05  # how far a recovered count may lie from a whole number
_LARGEST_LOWEST_COUNT = 8
_PILE_WIDTH, _EDGE_ROUNDING = 0.06, 0.006


class Evidence:
    """The statistics of some cells. `undo` is a guess at what makes the values linear."""

    def __init__(self, cells: Matrix) -> None:
        self.cells = cells = cells[np.diff(cells.indptr) > 0].astype(np.float64)
        self.values: Values = self.cells.data
        self.largest = float(self.values.max())
        self._starts, self._lengths = cells.indptr[:-1], np.diff(cells.indptr)

    @cached_property
    def whole_cells(self) -> npt.NDArray[np.bool_]:
        return np.logical_and.reduceat(self.values == np.rint(self.values), self._starts)

    @cached_property
    def lowest(self) -> float:
        """The smallest value of a typical cell."""
        return float(np.median(np.minimum.reduceat(self.values, self._starts)))

    @cached_property
    def commonest(self) -> Values:
        """The two values that each cell repeats most, the lower first. They stand for one molecule and for two.

        Cells are left out if they repeat nothing, or only values that rounding to a few decimals has made equal.
        """
        steps = (step for step in (1, 0.1, 0.01, 1e-3, 1e-4) if _is_whole(self.values / step, 0.01))
        floor = 10 * next(steps, 0)
        pairs = []
        for row in np.split(self.values, self._starts[1:]):
            levels, repeats = np.unique(row, return_counts=True)
            top = np.sort(np.argsort(-repeats, kind="stable")[:2])
            if len(top) == 2 and repeats[top].min() > 1 and levels[top[0]] >= floor:
                pairs.append(levels[top])
        return np.reshape(pairs, (-1, 2))

    def step_errors(self, undo: Undo) -> Values:
        """For each pair in `commonest`, how far the higher lies from two or three times the lower."""
        low, high = undo(self.commonest).T
        return np.asarray(np.minimum(abs(high / low - 2), abs(high / low - 3)))

    def totals(self, undo: Undo) -> Values:
        return np.add.reduceat(undo(self.values), self._starts)

    def spread(self, undo: Undo) -> float:
        """How far the total of most cells lies from the median total, as a share of it."""
        totals = self.totals(undo)
        return float(np.quantile(abs(totals / np.median(totals) - 1), 0.8)) if len(totals) > 2 else np.nan

    def nearness_to(self, whole: int) -> float:
        """1 if the values around a whole number all lie on it, and about 0 if they are spread evenly or are few."""
        near = self.values[abs(self.values - whole) < 0.5]
        return float(np.cos(2 * np.pi * near).mean()) if len(near) > max(len(self.values) / 100, 10) else 0

    def pile_under(self, edges: Values) -> float:
        """How many more values lie at or just under these edges than just over them, or 0 if that may be chance."""
        bounds = np.add.outer(edges + _EDGE_ROUNDING, _PILE_WIDTH * np.arange(-1, 3))
        under, over, further = np.diff(np.searchsorted(self._ascending, bounds)).sum(axis=0)
        # Rounding makes piles too, but then the next one is as high.
        is_clear = under > 1.5 * max(over, further) + 4 * np.sqrt(under + 1) and not _is_whole(self.values * 10, 0.01)
        return float(under - over) if is_clear else 0

    @cached_property
    def _ascending(self) -> Values:
        return np.sort(self.values)

    @cached_property
    def grows_with_depth(self) -> bool:
        """Whether cells in which more genes are seen have higher values. Any normalisation gives them lower ones."""
        return self.follows_depth(self.totals(np.asarray) / self._lengths)

    def follows_depth(self, per_cell: Values) -> bool:
        """Whether a positive number for each cell clearly rises with the number of genes that were seen in it."""
        depth, level = np.log(self._lengths), np.log(per_cell)
        if len(depth) < FEWEST_CELLS or depth.std() < 0.05 or not np.ptp(level):
            return False
        return bool(np.corrcoef(depth, level)[0, 1] > max(0.4, 3 / np.sqrt(len(depth))))


def to_counts(linear: Matrix) -> tuple[Values, npt.NDArray[np.bool_]]:
    """Each cell's values in units of one molecule, and for each cell whether that made them whole numbers.

    A cell's smallest value is one molecule, or the fewest that make the others whole. Only low counts are checked,
    since the error of a rounded logarithm grows with the count.
    """
    lengths = np.diff(linear.indptr)
    is_whole, seen = lengths == 0, np.flatnonzero(lengths)
    counts = linear.data / np.repeat(np.minimum.reduceat(linear.data, linear.indptr[seen]), lengths[seen])
    for lowest in range(1, _LARGEST_LOWEST_COUNT + 1):
        cells = np.flatnonzero(~is_whole)
        entries = np.flatnonzero(np.repeat(~is_whole, lengths))
        tried = counts[entries] * lowest
        strays = (abs(tried - np.rint(tried)) > _WHOLE * np.sqrt(tried)) & (tried < 2 * _LARGEST_LOWEST_COUNT)
        is_whole[cells] = ~np.logical_or.reduceat(strays, np.cumsum(lengths[cells]) - lengths[cells])
        settled = np.repeat(is_whole[cells], lengths[cells])
        counts[entries[settled]] = np.rint(tried[settled])
    return counts, is_whole


def _is_whole(values: Values, tolerance: float) -> bool:
    low = values[values < 1e4]  # float32 blurs the last decimals of higher ones
    return bool(len(low) and abs(low - np.rint(low)).max() < tolerance)
