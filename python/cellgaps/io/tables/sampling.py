"""Tells numbers that label cells from a gene's counts, which always carry the noise of sampling.

Whatever a gene's level is in each cell, its counts are a mixture of Poisson counts. Labels break the rules of such a
mixture: they repeat too often from one cell to the next, or some value is far commoner than the two beside it.
"""

from typing import Any

import numpy as np
import numpy.typing as npt
from scipy.special import bdtrc, gammaln, xlogy

_CHANCE = 1e-6
_DEVIANCE = 20  # which has about the same chance
_FEWEST_NUMBERED = 10


def lacks_sampling_noise(column: npt.NDArray[Any]) -> bool:
    """Whether these whole numbers, one for each cell in the table's order, cannot be the counts of a gene."""
    numbers = column.astype(np.float64)
    if not numbers.any() or not ((numbers >= 0) & (numbers < 2**53) & (numbers == np.rint(numbers))).all():
        return False
    is_numbering = len(numbers) >= _FEWEST_NUMBERED and bool((np.diff(numbers) > 0).all())
    return is_numbering or _runs_too_long(numbers) or _has_lone_peak(numbers)


def _runs_too_long(numbers: npt.NDArray[np.float64]) -> bool:
    """The next cell has the same count k with at most the chance that a Poisson count of mean k has."""
    before, after = numbers[:-1][numbers[:-1] > 0], numbers[1:][numbers[:-1] > 0]
    if not (repeats := np.count_nonzero(before == after)):
        return False
    capped = np.minimum(before, 1e6)  # past this, the terms below would cancel in rounding
    likeliest = np.exp(xlogy(capped, capped) - capped - gammaln(capped + 1))
    return bool(bdtrc(repeats - 1, len(before), likeliest.mean()) < _CHANCE)


def _has_lone_peak(numbers: npt.NDArray[np.float64]) -> bool:
    """In any mixture of Poisson counts, p(k)² is at most p(k − 1) p(k + 1) (k + 1) / k."""
    levels, cells = np.unique(numbers, return_counts=True)
    is_next = np.diff(levels) == 1
    below, above = np.r_[0, cells[:-1] * is_next], np.r_[cells[1:] * is_next, 0]
    ratio = 1 + 1 / np.maximum(levels, 1)
    peaks = (levels > 0) & (cells**2 > ratio * below * above)
    below, at, above, ratio = (each[peaks] for each in (below, cells, above, ratio))
    # The likeliest frequencies within that bound move the same number of cells from the peak to either side.
    square, linear, constant = 4 - ratio, 4 * at + ratio * (below + above), at**2 - ratio * below * above
    moved = (linear - np.sqrt(linear**2 - 4 * square * constant)) / (2 * square)
    seen, fitted = np.array([below, at, above]), np.array([below + moved, at - 2 * moved, above + moved])
    return bool((2 * (xlogy(seen, seen) - xlogy(seen, fitted)).sum(axis=0) > _DEVIANCE).any())
