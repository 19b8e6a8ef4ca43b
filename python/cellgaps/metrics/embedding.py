"""Cells as points in a few dimensions."""

from typing import Any

import anndata
import numpy as np
import numpy.typing as npt

from cellgaps.data.scale import Scale
from cellgaps.data.sparse import Matrix
from cellgaps.extras import require
from cellgaps.metrics.checks import Floats, coordinates, generator, random_state, sample
from cellgaps.metrics.matrices import estimate_of, gene_variances, log_normalized, scale_of, top
from cellgaps.options import number, whole_number

COMPONENTS = 20
VARIABLE_GENES = 2000
FITTED_CELLS = 5000


def principal_components(
    data: Any,
    n_components: int = COMPONENTS,
    *,
    n_genes: int = VARIABLE_GENES,
    scale: str = "auto",
    seed: int | None = 0,
) -> Floats:
    """Cells x components of the most variable genes, after scaling by library size and log1p unless they are logs.

    The axes are fitted on at most 5,000 cells. There are fewer components if there are fewer cells or genes.
    """
    whole_number("n_components", n_components, 1, 1000)
    whole_number("n_genes", n_genes, 1, 10**7)
    expression = estimate_of(data, "data")
    return components_of(expression.matrix, scale_of(expression, scale), generator(seed), n_components, n_genes)


def components_of(
    matrix: Matrix, scale: Scale, rng: np.random.Generator, count: int = COMPONENTS, n_genes: int = VARIABLE_GENES
) -> Floats:
    return leading_components(variable_genes(matrix, scale, n_genes), count, rng)


def leading_components(values: Matrix, count: int, rng: np.random.Generator) -> Floats:
    from sklearn.utils.extmath import randomized_svd

    everyone = values.shape[0] <= FITTED_CELLS
    fitted = (values if everyone else values[sample(values.shape[0], FITTED_CELLS, rng)]).toarray()
    center = fitted.mean(axis=0)
    fitted -= center
    axes = randomized_svd(fitted, min(count, *fitted.shape), n_iter=4, random_state=random_state(rng))[2].T
    return np.asarray(fitted @ axes if everyone else values @ axes - center @ axes)


def variable_genes(matrix: Matrix, scale: Scale, count: int = VARIABLE_GENES) -> Matrix:
    values = log_normalized(matrix, scale)
    return values[:, top(gene_variances(values), count)]


def tsne(points: npt.ArrayLike, *, perplexity: float = 10, seed: int | None = 0) -> Floats:
    """A t-SNE map of `points` from a random start, at the scLRTC paper's perplexity."""
    from sklearn.manifold import TSNE

    places = coordinates(points, at_least=3)
    number("perplexity", perplexity, 1, len(places) - 1)
    model = TSNE(perplexity=perplexity, init="random", random_state=random_state(generator(seed)))
    return np.asarray(model.fit_transform(places))


def umap(points: npt.ArrayLike, *, n_neighbors: int = 15, min_dist: float = 0.5, seed: int | None = 0) -> Floats:
    """A UMAP of `points`, by scanpy."""
    number("min_dist", min_dist, 0, 1)
    state = random_state(generator(seed))
    scanpy, graph = neighbor_graph(points, n_neighbors, state)
    scanpy.tl.umap(graph, min_dist=min_dist, random_state=state)
    return np.asarray(graph.obsm["X_umap"])


def neighbor_graph(points: npt.ArrayLike, n_neighbors: int, state: int) -> tuple[Any, anndata.AnnData]:
    """scanpy, and an AnnData that holds its graph of `points`."""
    from sklearn.neighbors import KNeighborsTransformer

    places = coordinates(points, at_least=4)
    whole_number("n_neighbors", n_neighbors, 2, len(places) - 1)
    scanpy = require("scanpy", "UMAP and graph clustering", "scanpy igraph")
    graph = anndata.AnnData(places.astype(np.float32))
    search = KNeighborsTransformer(n_neighbors=n_neighbors - 1)  # exact, in blocks; scanpy counts the cell itself
    scanpy.pp.neighbors(graph, n_neighbors=n_neighbors, n_pcs=0, transformer=search, random_state=state)
    return scanpy, graph
