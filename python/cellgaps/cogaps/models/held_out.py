"""Entries that a fit is not shown, so that they can test it."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from cellgaps.data.sparse import Matrix
from cellgaps.errors import InputError

SHARE = 0.05
MAX_ENTRIES = 1_000_000
MIN_ENTRIES = 10
_CHUNK = 2**16


@dataclass(frozen=True)
class HeldOutEntries:
    """Entries drawn evenly from the whole matrix, zeros included."""

    matrix: Matrix
    cells: np.ndarray
    genes: np.ndarray
    values: np.ndarray
    weights: np.ndarray

    @classmethod
    def draw(cls, matrix: Matrix, seed: int) -> Self:
        size = math.prod(matrix.shape)
        count = min(int(SHARE * size), MAX_ENTRIES)
        if count < MIN_ENTRIES:
            raise InputError(f"{size} values are too few to choose from: {MIN_ENTRIES / SHARE:.0f} are needed")
        places = np.sort(np.random.default_rng(seed).choice(size, count, replace=False))
        cells, genes = np.divmod(places, matrix.shape[1])
        return cls(matrix, cells, genes, np.ravel(matrix[cells, genes]).astype(np.float64), np.ones(count))

    def errors(self, cell_weights: np.ndarray, gene_weights: np.ndarray) -> np.ndarray:
        """The weighted, squared error at each entry, of the best straight-line function of the factors' product.

        The default uncertainty makes every fit of counts run low. Surplus patterns lessen that bias without finding
        anything, and the line takes away their reward for it.
        """
        chunks = (slice(start, start + _CHUNK) for start in range(0, len(self.values), _CHUNK))
        parts = [np.einsum("ik,ik->i", cell_weights[self.cells[at]], gene_weights[self.genes[at]]) for at in chunks]
        # Predictions are cut at the largest value, since a weight that rested on hidden entries alone can be anything.
        fitted = np.minimum(np.concatenate(parts), self.matrix.data.max(), dtype=np.float64)
        x, y = (values - np.average(values, weights=self.weights) for values in (fitted, self.values))
        slope = np.sum(self.weights * x * y) / (np.sum(self.weights * x * x) or 1)
        return np.asarray(self.weights * (y - max(slope, 0) * x) ** 2)

    def error_without_patterns(self, seen: Matrix) -> float:
        """The mean error of (cell's total) x (gene's total) / (grand total) in the entries that a fit has `seen`."""
        cells, genes = (np.asarray(seen.sum(axis, np.float64)).reshape(-1, 1) for axis in (1, 0))
        return float(self.errors(cells / cells.sum(), genes).mean())
