"""Tests gene sets against random sets in which each member is swapped for a gene of like expression."""

from collections.abc import Sequence

import numpy as np
import scipy

from cellgaps.patterns.permutation import Tested, tail_p_values

_TILTS = np.concatenate([-np.geomspace(4, 1e-3, 32), np.geomspace(1e-3, 16, 96)])
_LEADING_SHARE = 0.1


class LikeGenes:
    """A gene counts by −log of its place in a pattern's ranking, so the top counts most, but no one gene decides."""

    def __init__(self, scores: np.ndarray, expression: np.ndarray) -> None:
        n_genes = len(scores)
        self._values = -np.log(scipy.stats.rankdata(-scores, axis=0) / (n_genes + 1))
        # A band has up to 100 genes of like expression, and there are at least 20 bands where genes allow.
        n_bands = max(n_genes // int(np.clip(n_genes // 20, 20, 100)), 1)
        self._bands = np.array_split(np.argsort(expression, kind="stable"), n_bands)
        self._band_of = np.empty(n_genes, np.intp)
        for band, genes in enumerate(self._bands):
            self._band_of[genes] = band

    def test(self, sets: Sequence[np.ndarray], n_permutations: int | None, seed: int) -> Tested:
        counts = np.array([np.bincount(self._band_of[members], minlength=len(self._bands)) for members in sets], float)
        sums = np.array([self._values[members].sum(axis=0) for members in sets])
        expected = counts @ np.array([self._values[genes].mean(axis=0) for genes in self._bands])
        if n_permutations is None:
            excesses = (sums - expected).T
            p_values = np.column_stack(
                [self._tail(counts, *pair) for pair in zip(self._values.T, excesses, strict=True)]
            )
        else:
            p_values = np.array(
                [self._drawn_tail(*each, n_permutations, seed) for each in zip(sets, sums, strict=True)]
            )
        sizes = counts.sum(axis=1, keepdims=True)
        return Tested(sums / sizes, expected / sizes, p_values)

    def leading_genes(self, sets: Sequence[np.ndarray]) -> list[np.ndarray]:
        """For each set and then each pattern, the members in the first tenth of the ranking, best first."""
        return [
            members[np.argsort(-values, kind="stable")[: np.count_nonzero(values > -np.log(_LEADING_SHARE))]]
            for members in sets
            for values in self._values[members].T
        ]

    def _tail(self, counts: np.ndarray, values: np.ndarray, excesses: np.ndarray) -> np.ndarray:
        """The chance that a random set passes its expected sum by as much, by Barndorff-Nielsen's saddlepoint formula.

        A set's cumulant function is the sum of its members' bands', so one grid of tilts serves every set.
        """
        cumulants = np.array([_cumulants(values[genes] - values[genes].mean()) for genes in self._bands])
        level, slope, curvature = (counts @ cumulants[:, order] for order in range(3))
        with np.errstate(divide="ignore", invalid="ignore"):  # Where all genes tie, the sum cannot vary, and p is 1.
            root = np.sign(_TILTS) * np.sqrt(2 * (_TILTS * slope - level))
            z = root + np.log(_TILTS * np.sqrt(curvature) / root) / root
        z = np.maximum.accumulate(np.where(np.isfinite(z) & (curvature > 1e-9), z, -40), axis=1)
        found = np.array([np.interp(*each) for each in zip(excesses, slope, z, strict=True)])
        return np.asarray(scipy.special.ndtr(-found).clip(min=np.finfo(float).tiny))

    def _drawn_tail(self, members: np.ndarray, sums: np.ndarray, count: int, seed: int) -> np.ndarray:
        random = np.random.default_rng(seed)
        null = sum(self._values[random.choice(self._bands[band], count)] for band in self._band_of[members])
        return np.concatenate([tail_p_values(*pair) for pair in zip(sums[:, None], np.transpose(null), strict=True)])


def _cumulants(values: np.ndarray) -> np.ndarray:
    """The cumulant function of one draw from `values`, and its first two derivatives, at each tilt."""
    odds = np.exp(np.outer(_TILTS, values))
    totals = odds.sum(axis=1)
    mean = odds @ values / totals
    return np.array([np.log(totals / len(values)), mean, odds @ np.square(values) / totals - np.square(mean)])
