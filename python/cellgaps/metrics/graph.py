"""The neighbour graph and the clusters that the usual scanpy and Seurat workflows would make of a matrix."""

import math
import random
import threading

import numpy as np
import pandas as pd
import scipy.sparse as sp

from cellgaps.data.scale import Scale
from cellgaps.data.sparse import Matrix, with_values
from cellgaps.extras import require
from cellgaps.metrics.checks import Codes, Floats
from cellgaps.metrics.embedding import VARIABLE_GENES, leading_components
from cellgaps.metrics.matrices import gene_variances, linear, log_normalized, top

COMPONENTS, NEIGHBORS, CLIP = 30, 14, 10
_ONE_AT_A_TIME = threading.Lock()  # igraph has one random generator for all threads.


def scaled_components(matrix: Matrix, scale: Scale, rng: np.random.Generator) -> Floats:
    """Components of the genes whose dispersion is highest for their mean, each scaled to unit variance."""
    values = log_normalized(matrix, scale)
    levels = linear(values, scale.or_natural() if scale.kind == "log" else Scale("log", math.e))
    means = np.maximum(np.asarray(levels.mean(axis=0)).ravel(), 1e-12)
    dispersions = pd.Series(np.log(np.maximum(gene_variances(levels), 1e-30) / means)).where(means > 1e-12)
    alike = dispersions.groupby(pd.cut(pd.Series(np.log1p(means)), 20), observed=True)
    excess = ((dispersions - alike.transform("mean")) / alike.transform("std")).fillna(1).where(means > 1e-12, -np.inf)
    chosen = values[:, top(excess.to_numpy(), VARIABLE_GENES)]
    centres, spreads = np.asarray(chosen.mean(axis=0)).ravel(), np.sqrt(np.maximum(gene_variances(chosen), 1e-12))
    scaled = np.minimum(chosen.data, (centres + CLIP * spreads)[chosen.indices]) / spreads[chosen.indices]
    return leading_components(with_values(chosen, scaled), COMPONENTS, rng)


def nearest_cells(points: Floats) -> Codes:
    from sklearn.neighbors import NearestNeighbors

    search = NearestNeighbors(n_neighbors=min(NEIGHBORS, len(points) - 1), algorithm="brute").fit(points)
    return np.asarray(search.kneighbors(return_distance=False))


def shared_neighbors(nearest: Codes) -> Matrix:
    """Links each cell with its neighbours, by the Jaccard index of the two neighbourhoods."""
    (n_cells, count), own = nearest.shape, np.arange(len(nearest))
    members = np.column_stack([own, nearest])
    shared = np.column_stack(
        [(members[:, :, None] == members[others][:, None]).sum(axis=(1, 2)) for others in nearest.T]
    )
    links = sp.csr_matrix(
        ((shared / (2 * count + 2 - shared)).ravel(), (own.repeat(count), nearest.ravel())), (n_cells,) * 2
    )
    return sp.csr_matrix(links.maximum(links.T))


def communities(weights: Matrix, method: str, resolution: float, state: int) -> Codes:
    """Each cell's Leiden or Louvain community in a symmetric graph."""
    igraph, edges = require("igraph", "graph clustering", "scanpy igraph"), sp.triu(weights, 1, format="coo")
    graph = igraph.Graph(weights.shape[0], np.column_stack([edges.row, edges.col]).tolist())
    options = {"weights": edges.data.tolist(), "resolution": resolution}
    with _ONE_AT_A_TIME:
        igraph.set_random_number_generator(random.Random(state))
        try:  # scanpy's own Louvain ignores the resolution, or needs a package that is no longer kept.
            if method == "louvain":
                return np.array(graph.community_multilevel(**options).membership)
            return np.array(graph.community_leiden("modularity", **options).membership)
        finally:
            igraph.set_random_number_generator(random)
