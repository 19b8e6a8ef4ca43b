"""Tests a statistic of gene sets against random sets of the same size."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeAlias

import numpy as np

Statistic: TypeAlias = Callable[[np.ndarray, np.ndarray, int], np.ndarray]
"""From sets' values (members x sets x patterns, best first), their places in the ranking, and the number of genes, to
sets x patterns."""

_FIRST_ROUND = 1000
_ENOUGH_EXCEEDING = 25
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
        by_size = defaultdict(list)
        for index, members in enumerate(sets):
            by_size[len(members)].append(index)
        # A random set of any size is the start of one of these rows.
        random, n_genes, largest = np.random.default_rng(seed), len(self.values), max(by_size)
        draws = np.empty((n_permutations, largest), np.int32)
        for row in draws:
            row[:] = random.choice(n_genes, largest, replace=False)
        found = Tested(*np.empty((3, len(sets), self.values.shape[1])))

        def test_size(size: int) -> None:
            indices = by_size[size]
            scores = statistic(*self.of([sets[index] for index in indices]))
            null = _null(statistic, self.values, draws[:_FIRST_ROUND, :size])
            p_values = np.column_stack([tail_p_values(*pair) for pair in zip(scores.T, null.T, strict=True)])
            unsure = p_values * len(null) < _ENOUGH_EXCEEDING
            patterns = np.flatnonzero(unsure.any(axis=0))
            if len(patterns) and n_permutations > _FIRST_ROUND:
                more = _null(statistic, self.values.take(patterns, axis=1), draws[_FIRST_ROUND:, :size])
                for pattern, column in zip(patterns, np.vstack([null[:, patterns], more]).T, strict=True):
                    rows = unsure[:, pattern]
                    p_values[rows, pattern] = tail_p_values(scores[rows, pattern], column)
            found.score[indices], found.expected[indices], found.p_value[indices] = scores, null.mean(axis=0), p_values

        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(test_size, by_size))
        return found


def _null(statistic: Statistic, ranked_values: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Random sets x patterns. A random set of places serves every pattern's ranking."""
    step = max(_VALUES_AT_ONCE // (draws.shape[1] * ranked_values.shape[1]), 1)
    chunks = (np.sort(draws[start : start + step], axis=1).T for start in range(0, len(draws), step))
    return np.vstack(
        [statistic(ranked_values.take(places, axis=0), places[:, :, None], len(ranked_values)) for places in chunks]
    )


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
