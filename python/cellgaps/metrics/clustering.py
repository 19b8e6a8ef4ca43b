"""The ways of clustering cells by which the scLRTC paper judges an imputer."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import numpy.typing as npt
import polars as pl

from cellgaps.data.names import in_order_of
from cellgaps.errors import InputError
from cellgaps.metrics.checks import (
    Codes,
    Floats,
    coordinates,
    generator,
    label_codes,
    random_state,
    same_length,
    sample,
)
from cellgaps.metrics.embedding import neighbor_graph, tsne, variable_genes
from cellgaps.metrics.graph import communities
from cellgaps.metrics.matrices import above_diagonal, estimate_of, scale_of
from cellgaps.metrics.scores import ari, nmi
from cellgaps.options import number, one_of, whole_number

CONSENSUS_CELLS = 2000
CONSENSUS_DIMENSIONS = 15


def kmeans(points: Floats, k: int, starts: int, rng: np.random.Generator) -> Codes:
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    # An imputer may leave fewer distinct cells than clusters. That is a result to score, not a fault.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return np.asarray(KMeans(k, n_init=starts, random_state=random_state(rng)).fit_predict(points), np.intp)


def kmeans_scores(
    points: npt.ArrayLike, labels: npt.ArrayLike, *, runs: int = 20, seed: int | None = 0
) -> pl.DataFrame:
    """The `ari` and `nmi` of each `run` of k-means on `points`, with as many clusters as there are labels."""
    return _scored_runs(points, labels, runs, seed, lambda places, k, rng: kmeans(places, k, 1, rng))


def tsne_kmeans(
    points: npt.ArrayLike, labels: npt.ArrayLike, *, runs: int = 20, perplexity: float = 10, seed: int | None = 0
) -> pl.DataFrame:
    """The `ari` and `nmi` of each `run` of t-SNE followed by k-means. `rank_sum` compares two such columns."""

    def cluster(places: Floats, k: int, rng: np.random.Generator) -> Codes:
        return kmeans(tsne(places, perplexity=perplexity, seed=random_state(rng)), k, 1, rng)

    return _scored_runs(points, labels, runs, seed, cluster)


def _scored_runs(
    points: npt.ArrayLike,
    labels: npt.ArrayLike,
    runs: int,
    seed: int | None,
    cluster: Callable[[Floats, int, np.random.Generator], Codes],
) -> pl.DataFrame:
    labels = in_order_of(points, labels, "labels")
    places, truth, rng = coordinates(points), label_codes(labels, "labels"), generator(seed)
    same_length(points=places, labels=truth)
    found = (cluster(places, int(truth.max()) + 1, rng) for _ in range(whole_number("runs", runs, 1, 10_000)))
    rows = [(run, ari(truth, clusters), nmi(truth, clusters)) for run, clusters in enumerate(found, 1)]
    return pl.DataFrame(rows, schema=["run", "ari", "nmi"], orient="row")


def graph_clusters(
    points: npt.ArrayLike,
    *,
    method: str = "leiden",
    resolution: float = 1.0,
    n_neighbors: int = 15,
    seed: int | None = 0,
) -> Codes:
    """Each cell's Leiden or Louvain community in scanpy's neighbour graph of `points`."""
    one_of("method", method, ("leiden", "louvain"))
    number("resolution", resolution, 1e-6, 1000)
    state = random_state(generator(seed))
    return communities(neighbor_graph(points, n_neighbors, state)[1].obsp["connectivities"], method, resolution, state)


def consensus_clusters(data: Any, n_clusters: int, *, scale: str = "auto", seed: int | None = 0) -> Codes:
    """Each cell's cluster by a consensus of k-means runs, in the manner of SC3 (Kiselev et al. 2017).

    Past 2,000 cells, a sample of that size is clustered, and a linear classifier places the rest.
    """
    from scipy.cluster.hierarchy import cut_tree, linkage
    from sklearn.svm import LinearSVC

    expression, rng = estimate_of(data, "data"), generator(seed)
    matrix = expression.matrix
    if min(matrix.shape) < 3:
        raise InputError("consensus clustering needs at least 3 cells and 3 genes")
    chosen = sample(matrix.shape[0], CONSENSUS_CELLS, rng)
    whole_number("n_clusters", n_clusters, 1, len(chosen))
    values = variable_genes(matrix, scale_of(expression, scale))
    cells = values[chosen].toarray().astype(np.float64)

    # SC3 keeps 4% to 7% as many eigenvectors as there are cells, which is too few to tell small sets apart.
    low, high = (max(round(share * len(cells)), min(n_clusters, 4)) for share in (0.04, 0.07))
    dimensions = np.unique(np.linspace(low, high, CONSENSUS_DIMENSIONS).round().astype(int))
    together = np.zeros((len(cells), len(cells)))
    for vectors in _eigenvectors(cells, high):
        for count in dimensions:
            run = kmeans(vectors[:, :count], n_clusters, 10, rng)
            together += run[:, None] == run
    clusters = cut_tree(linkage(above_diagonal(_euclidean(together)), "complete"), [n_clusters])[:, 0].astype(np.intp)
    if len(chosen) == matrix.shape[0] or n_clusters == 1:
        return np.resize(clusters, matrix.shape[0])
    everyone = LinearSVC(dual=False).fit(values[chosen], clusters).predict(values)
    everyone[chosen] = clusters
    return np.asarray(everyone)


def _eigenvectors(cells: Floats, count: int) -> Iterator[Floats]:
    """The leading principal axes and Laplacian eigenvectors of the Euclidean, Pearson and Spearman distances."""
    from scipy.linalg import eigh
    from scipy.stats import rankdata
    from sklearn.metrics.pairwise import cosine_distances
    from sklearn.preprocessing import StandardScaler

    def leading(symmetric: Floats) -> Floats:
        return eigh(symmetric, subset_by_index=(len(symmetric) - count, len(symmetric) - 1))[1][:, ::-1]

    by_correlation = (cosine_distances(x - x.mean(axis=1, keepdims=True)) for x in (cells, rankdata(cells, axis=1)))
    for distances in (_euclidean(cells), *by_correlation):
        standard = StandardScaler().fit_transform(distances)
        yield leading(standard.T @ standard)
        affinity = np.exp(-distances / (distances.max() or 1))
        root_degree = np.sqrt(affinity.sum(axis=1))
        yield leading(affinity / np.outer(root_degree, root_degree))


def _euclidean(rows: Floats) -> Floats:
    from sklearn.metrics.pairwise import euclidean_distances

    return np.asarray(euclidean_distances(rows))
