"""The plainest imputer, which any other should beat."""

import math

import numpy as np
import scipy.sparse as sp

from cellgaps.inputs import Data, Matrix, as_expression
from cellgaps.metrics.checks import generator
from cellgaps.metrics.embedding import components_of
from cellgaps.metrics.matrices import is_logged, size_factors
from cellgaps.options import whole_number

NEIGHBORS = 15
SEARCHED_CELLS = 20_000


def neighbor_average(data: Data, n_neighbors: int = NEIGHBORS, *, scale: str = "auto", seed: int | None = 0) -> Matrix:
    """Replaces each cell by the mean of its nearest cells (itself included), at its own library size.

    Distances are in 20 principal components. Past 20,000 cells, neighbours are sought within random parts of at most
    that size, so that the time grows in step with the cells.
    """
    whole_number("n_neighbors", n_neighbors, 1, 1000)
    expression = as_expression(data)
    averaged = (
        averaging(expression.matrix, is_logged(expression, scale), generator(seed), n_neighbors) @ expression.matrix
    )
    averaged.sort_indices()
    return averaged


def averaging(matrix: Matrix, logged: bool, rng: np.random.Generator, n_neighbors: int = NEIGHBORS) -> Matrix:
    """The sparse cells x cells weights whose product with `matrix` is the average."""
    from sklearn.neighbors import NearestNeighbors

    n_cells = matrix.shape[0]
    points, k = components_of(matrix, logged, rng), min(n_neighbors, n_cells)
    neighbors = np.repeat(np.arange(n_cells)[:, None], k, axis=1)
    for part in np.array_split(rng.permutation(n_cells), math.ceil(n_cells / SEARCHED_CELLS)) if k > 1 else ():
        search = NearestNeighbors(n_neighbors=k - 1, algorithm="brute").fit(points[part])
        neighbors[part, 1:] = part[search.kneighbors(return_distance=False)]
    sizes = np.ones(n_cells) if logged else size_factors(matrix)
    weights = (sizes[:, None] / sizes[neighbors] / k).astype(matrix.dtype)
    return sp.csr_matrix((weights.ravel(), neighbors.ravel(), np.arange(n_cells + 1) * k), shape=(n_cells, n_cells))
