"""The plainest imputer, which any other should beat."""

import math
from concurrent.futures import Executor

import numpy as np
import scipy.sparse as sp

from cellgaps.data.scale import Scale
from cellgaps.data.sparse import Matrix, stacked, to_csr
from cellgaps.io.inputs import Data, as_expression
from cellgaps.metrics.checks import Codes, Floats, generator
from cellgaps.metrics.embedding import components_of
from cellgaps.metrics.matrices import divided, linear, row_slices, scale_of, size_factors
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
    return averaged(expression.matrix, scale_of(expression, scale), generator(seed), n_neighbors)


def averaged(
    matrix: Matrix, scale: Scale, rng: np.random.Generator, n_neighbors: int = NEIGHBORS, pool: Executor | None = None
) -> Matrix:
    if scale.kind == "sqrt":
        return averaged(linear(matrix, scale), Scale("other"), rng, n_neighbors, pool).sqrt()
    neighbors = _nearest(components_of(matrix, scale, rng), min(n_neighbors, matrix.shape[0]), rng)
    k, sizes = neighbors.shape[1], np.ones(len(neighbors)) if scale.kind == "log" else size_factors(matrix)
    scaled = divided(matrix, sizes)

    def block(rows: slice) -> Matrix:
        # The k rows of each cell are read as one, whose repeated genes `toarray` adds. A sparse product is slower.
        gathered = scaled[neighbors[rows].ravel()]
        shape = (gathered.shape[0] // k, matrix.shape[1])
        sums = to_csr(sp.csr_matrix((gathered.data, gathered.indices, gathered.indptr[::k]), shape=shape).toarray())
        return divided(sums, k / sizes[rows])

    return stacked(list((pool.map if pool else map)(block, row_slices(matrix.shape))), matrix.shape[1])


def _nearest(points: Floats, k: int, rng: np.random.Generator) -> Codes:
    from sklearn.neighbors import NearestNeighbors

    n_cells = len(points)
    neighbors = np.repeat(np.arange(n_cells)[:, None], k, axis=1)
    for part in np.array_split(rng.permutation(n_cells), math.ceil(n_cells / SEARCHED_CELLS)) if k > 1 else ():
        search = NearestNeighbors(n_neighbors=k - 1, algorithm="brute").fit(points[part])
        neighbors[part, 1:] = part[search.kneighbors(return_distance=False)]
    return neighbors
