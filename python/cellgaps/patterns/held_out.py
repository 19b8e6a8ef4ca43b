"""Entries that a fit is not shown, so that they can test it."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp

from cellgaps.cogaps.problem import Problem
from cellgaps.errors import InputError
from cellgaps.io.inputs import Matrix

SHARE = 0.05
MAX_ENTRIES = 1_000_000
MIN_ENTRIES = 10
_CHUNK = 2**16


@dataclass(frozen=True)
class HeldOut:
    """Entries drawn evenly from the whole matrix, zeros included. `weights` is 1/σ² if the user gave σ, or else 1."""

    cells: np.ndarray
    genes: np.ndarray
    values: np.ndarray
    weights: np.ndarray
    ceiling: float
    """The largest value. Predictions are cut there: a weight that rested on hidden entries alone can be anything."""

    @classmethod
    def draw(cls, problem: Problem, seed: int) -> Self:
        matrix, size = problem.matrix, math.prod(problem.matrix.shape)
        count = min(int(SHARE * size), MAX_ENTRIES)
        if count < MIN_ENTRIES:
            raise InputError(f"{size} values are too few to choose from: {MIN_ENTRIES / SHARE:.0f} are needed")
        places = np.sort(np.random.default_rng(seed).choice(size, count, replace=False))
        cells, genes = np.divmod(places, matrix.shape[1])
        values, weights = np.ravel(matrix[cells, genes]).astype(np.float64), np.ones(count)
        if problem.weights is not None:
            sigma = np.ravel(_sigma(problem, problem.weights)[cells, genes]).astype(np.float64)
            weights = np.where(sigma > 0, sigma, 0.1) ** -2.0
        if not weights.any():
            raise InputError("nearly every entry has infinite uncertainty, so none could be held out")
        return cls(cells, genes, values, weights, float(matrix.data.max()))

    def hidden_from(self, problem: Problem) -> Problem:
        infinite = np.full(len(self.values), np.inf, np.float32)
        sigma = sp.csr_matrix((infinite, (self.cells, self.genes)), problem.matrix.shape)
        return problem.with_uncertainty(sigma if problem.weights is None else sigma + _sigma(problem, problem.weights))

    def errors(self, cell_weights: np.ndarray, gene_weights: np.ndarray) -> np.ndarray:
        """The weighted, squared error at each entry, of the best straight-line function of the factors' product.

        The default uncertainty makes every fit of counts run low. Surplus patterns lessen that bias without finding
        anything, and the line takes away their reward for it.
        """
        chunks = (slice(start, start + _CHUNK) for start in range(0, len(self.values), _CHUNK))
        fitted = [np.einsum("ik,ik->i", cell_weights[self.cells[at]], gene_weights[self.genes[at]]) for at in chunks]
        x, y = (
            values - np.average(values, weights=self.weights)
            for values in (np.minimum(np.concatenate(fitted), self.ceiling, dtype=np.float64), self.values)
        )
        slope = np.sum(self.weights * x * y) / (np.sum(self.weights * x * x) or 1)
        return np.asarray(self.weights * (y - max(slope, 0) * x) ** 2)

    def error_without_patterns(self, hidden: Problem) -> float:
        """The mean error of (cell's total) x (gene's total) / (grand total), which knows of no programmes."""
        matrix = hidden.matrix.copy()
        matrix.data[hidden.weights == 0] = 0
        cells, genes = (np.asarray(matrix.sum(axis, np.float64)).reshape(-1, 1) for axis in (1, 0))
        return float(self.errors(cells / cells.sum(), genes).mean())


def _sigma(problem: Problem, weights: np.ndarray) -> Matrix:
    with np.errstate(divide="ignore"):
        return sp.csr_matrix((weights**-0.5, problem.matrix.indices, problem.matrix.indptr), problem.matrix.shape)
