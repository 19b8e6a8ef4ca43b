"""Tests a statistic of gene sets against random sets of the same size."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

Statistic: TypeAlias = Callable[[np.ndarray, np.ndarray, int], np.ndarray]
"""From sets' values (members x sets x patterns, best first), their places in the ranking, and the number of genes, to
sets x patterns."""

_FIRST_ROUND = 1000
_ENOUGH_EXCEEDING = 25
_GRID_STEP = 0.2
_TAIL = 100
_VALUES_AT_ONCE = 2**17


class Tested(NamedTuple):
    """Each is sets x patterns."""

    score: np.ndarray
    expected: np.ndarray
    p_value: np.ndarray


def running_sums(values: np.ndarray, places: np.ndarray, n_genes: int) -> np.ndarray:
    """GSEA's walk just after each member: the share of the set's weight passed, less the share of other genes."""
    size = len(values)
    walk = np.cumsum(values, axis=0)
    walk /= np.where(walk[-1] > 0, walk[-1], np.inf)
    walk -= ((places - np.arange(size)[:, None, None]) / (n_genes - size)).astype(walk.dtype)
    return walk


def enrichment_score(values: np.ndarray, places: np.ndarray, n_genes: int) -> np.ndarray:
    """The walk's highest point, as with fgsea's `scoreType="pos"`."""
    return np.asarray(running_sums(values, places, n_genes).max(axis=0, initial=0))


def mean_value(values: np.ndarray, _places: np.ndarray, _n_genes: int) -> np.ndarray:
    return np.asarray(values.sum(axis=0, dtype=np.float64) / len(values))


class RankedGenes:
    """Genes from the largest value to the smallest, in each pattern. Of equal values, the earlier gene is first."""

    def __init__(self, values: np.ndarray) -> None:
        self.orders = np.argsort(-values, axis=0, kind="stable")
        self.places = np.argsort(self.orders, axis=0)
        self.values = np.take_along_axis(values, self.orders, axis=0).astype(np.float32)

    def of(self, sets: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray, int]:
        """A statistic's arguments for sets of one size."""
        places = np.sort(self.places[np.column_stack(sets)], axis=0)
        return self.values[places, np.arange(places.shape[2])], places, len(self.values)

    def test(
        self, statistic: Statistic, sets: Sequence[np.ndarray], n_permutations: int, seed: int, threads: int
    ) -> Tested:
        """Only the sets that the first thousand permutations seldom beat go on to the rest."""
        sizes, n_genes = np.array(list(map(len, sets))), len(self.values)
        scores = np.empty((len(sets), self.values.shape[1]))
        for size in np.unique(sizes):
            alike = np.flatnonzero(sizes == size)
            scores[alike] = statistic(*self.of([sets[index] for index in alike.tolist()]))
        found, grid = Tested(scores, np.empty_like(scores), np.empty_like(scores)), _grid(n_genes)
        # A random set of any size is the start of one of these rows.
        random, largest = np.random.default_rng(seed), grid[np.searchsorted(grid, sizes.max())]
        draws = np.empty((n_permutations, largest), np.int32)
        for row in draws:
            row[:] = random.choice(n_genes, largest, replace=False)
        unsure = np.ones(scores.shape, np.bool_)
        with ThreadPoolExecutor(threads) as pool:
            for count in sorted({min(_FIRST_ROUND, n_permutations), n_permutations}):
                null_at = partial(_null, statistic, self.values, draws[:count])
                for size, null in _nulls(null_at, np.unique(sizes[unsure.any(axis=1)]), grid, pool):
                    for pattern, column in enumerate(null):
                        rows = np.flatnonzero((sizes == size) & unsure[:, pattern])
                        if len(rows):
                            found.expected[rows, pattern] = column.mean()
                            found.p_value[rows, pattern] = tail_p_values(scores[rows, pattern], column)
                unsure &= found.p_value * count < _ENOUGH_EXCEEDING
        return found


def _grid(n_genes: int) -> np.ndarray:
    """The sizes of which random sets are drawn. They lie closer near either end, where a null changes fast."""
    sizes = [1]
    while (last := sizes[-1]) < n_genes - 1:
        sizes.append(last + max(int(_GRID_STEP * min(last, n_genes - last)), 1))
    return np.array(sizes)


def _nulls(
    null_at: Callable[[int], np.ndarray], sizes: np.ndarray, grid: np.ndarray, pool: Executor
) -> Iterator[tuple[int, np.ndarray]]:
    """Each size with its null. Nulls change smoothly, so their quantiles are interpolated on the `grid`."""
    below, above = grid[np.searchsorted(grid, sizes, "right") - 1], grid[np.searchsorted(grid, sizes)]
    needed = np.union1d(below, above).tolist()
    drawn = dict(zip(needed, pool.map(null_at, needed), strict=True))
    for size, low, high in zip(sizes.tolist(), below.tolist(), above.tolist(), strict=True):
        yield size, drawn[low] + (drawn[high] - drawn[low]) * (math.log(size / low) / (math.log(high / low) or 1))


def _null(statistic: Statistic, ranked_values: np.ndarray, draws: np.ndarray, size: int) -> np.ndarray:
    """Patterns x random sets, each row in ascending order. A random set of places serves every pattern's ranking."""
    step = max(_VALUES_AT_ONCE // (size * ranked_values.shape[1]), 1)
    chunks = (np.sort(draws[start : start + step, :size], axis=1).T for start in range(0, len(draws), step))
    found = [statistic(ranked_values.take(at, axis=0), at[:, :, None], len(ranked_values)) for at in chunks]
    return np.sort(np.vstack(found).T)


def tail_p_values(scores: np.ndarray, null: np.ndarray) -> np.ndarray:
    """Past the best random set, the null's tail is continued as an exponential.

    Without that, p could not fall below 1 / permutations, and no lone set of a large collection would survive the
    correction for multiple testing. These statistics are bounded, so their true tails end sooner.
    """
    null = np.sort(null).astype(np.float64)
    counted = (len(null) - np.searchsorted(null, scores) + 1) / (len(null) + 1)
    tail = null[-min(_TAIL, len(null) // 10) :]
    decay = (tail - tail[0]).mean() or np.inf
    return np.asarray(np.maximum(counted * np.exp(-np.maximum(scores - null[-1], 0) / decay), np.finfo(float).tiny))
