"""Pseudotime in the manner of TSCAN (Ji and Ji 2016)."""

import warnings
from dataclasses import dataclass
from itertools import combinations, pairwise

import numpy as np
import numpy.typing as npt
from scipy.sparse.csgraph import minimum_spanning_tree, shortest_path

from cellgaps.data.names import in_order_of
from cellgaps.metrics.checks import (
    Codes,
    Floats,
    coordinates,
    generator,
    random_state,
    same_length,
    sample,
    stage_numbers,
)
from cellgaps.options import whole_number

MOST_CLUSTERS = 9
FITTED_CELLS = 5000


@dataclass(frozen=True)
class Trajectory:
    pseudotime: Floats
    """Each cell's distance along the path. Without `stages`, which end is the start is arbitrary."""
    points: Floats
    """The cells in the leading components that were used."""
    clusters: Codes
    """Each cell's cluster."""
    centers: Floats
    """Each cluster's centre, in the space of `points`."""
    edges: list[tuple[int, int]]
    """The spanning tree, as pairs of clusters."""
    path: list[tuple[int, int]]
    """The edges that the cells were projected on, each leading away from the start."""


def pseudotime(
    points: npt.ArrayLike, *, stages: npt.ArrayLike | None = None, n_clusters: int | None = None, seed: int | None = 0
) -> Trajectory:
    """Orders cells, given as principal components, along the longest path of a tree that spans their clusters.

    It keeps the components before the elbow of their SDs, and fits Gaussian mixtures of 2 to 9 clusters, choosing by
    BIC, unless `n_clusters` is given. With `stages`, the path starts at the cluster that is earliest on average, and
    follows every branch: the longest path of a branched tree may miss its root.
    """
    places, rng = coordinates(points, at_least=4), generator(seed)
    known = None if stages is None else stage_numbers(in_order_of(points, stages, "stages"), "stages")
    if known is not None:
        same_length(points=places, stages=known)
    places = places[:, : _elbow(places.std(axis=0))]
    if n_clusters is None:  # each cluster needs more cells than dimensions for its covariance to mean anything
        candidates = range(2, int(np.clip(len(places) // (2 * places.shape[1] + 2), 2, MOST_CLUSTERS)) + 1)
    else:
        candidates = range(whole_number("n_clusters", n_clusters, 2, min(len(places), 100)), n_clusters + 1)
    clusters = _mixture_clusters(places, candidates, rng)
    centers = np.stack([places[clusters == cluster].mean(axis=0) for cluster in range(clusters.max() + 1)])
    if len(centers) == 1:
        return Trajectory(places[:, 0] - places[:, 0].min(), places, clusters, centers, [], [])
    tree = minimum_spanning_tree(np.linalg.norm(centers[:, None] - centers, axis=2) + 1 - np.eye(len(centers)))
    steps, sizes = shortest_path(tree, directed=False, unweighted=True), np.bincount(clusters)
    edges = [(int(first), int(second)) for first, second in zip(*tree.nonzero(), strict=True)]
    if known is None:
        path = list(pairwise(_longest_path(steps, sizes)))
    else:
        depth = steps[np.argmin(np.bincount(clusters, known) / sizes)]
        path = sorted(((a, b) if depth[a] < depth[b] else (b, a) for a, b in edges), key=lambda edge: depth[edge[0]])
    return Trajectory(_project(places, clusters, centers, path), places, clusters, centers, edges, path)


def _elbow(spreads: Floats) -> int:
    """Where two joined straight lines fit the SDs of the components best: from 2 to 10."""
    if len(spreads) < 4:
        return len(spreads)
    rank = np.arange(1, len(spreads) + 1)

    def misfit(knot: int) -> float:
        lines = np.column_stack([np.ones(len(rank)), rank, np.maximum(rank - knot, 0)])
        return float(np.square(lines @ np.linalg.lstsq(lines, spreads)[0] - spreads).sum())

    return min(range(2, min(10, len(spreads) - 1) + 1), key=misfit)


def _mixture_clusters(places: Floats, candidates: range, rng: np.random.Generator) -> Codes:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture

    standard = places / (places.std() or 1)
    fitted, state = standard[sample(len(places), FITTED_CELLS, rng)], random_state(rng)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # BIC passes over a poor fit
        models = [GaussianMixture(k, reg_covar=1e-3, n_init=2, random_state=state).fit(fitted) for k in candidates]
    best = min(models, key=lambda model: model.bic(fitted))
    return np.unique(best.predict(standard), return_inverse=True)[1]


def _longest_path(steps: Floats, sizes: Codes) -> list[int]:
    """The path through the most clusters, and of those the one with the most cells."""

    def between(start: int, end: int) -> list[int]:
        on_the_way = np.flatnonzero(steps[start] + steps[end] == steps[start, end])
        return sorted(map(int, on_the_way), key=lambda cluster: steps[start, cluster])

    paths = (between(*ends) for ends in combinations(range(len(sizes)), 2))
    return max(paths, key=lambda path: (len(path), sizes[path].sum()))


def _project(places: Floats, clusters: Codes, centers: Floats, path: list[tuple[int, int]]) -> Floats:
    """A cell goes to the nearer edge at its cluster, or if that is off the path to the nearest edge of all."""
    times, nearest, arrival = np.zeros(len(places)), np.full(len(places), np.inf), np.zeros(len(centers))
    off_path, is_tip = ~np.isin(clusters, path), np.bincount(np.ravel(path)) == 1
    for start, end in path:
        length = float(np.linalg.norm(centers[end] - centers[start]))
        direction, offsets = (centers[end] - centers[start]) / (length or 1), places - centers[start]
        reach = offsets @ direction
        along = np.clip(reach, -np.inf if is_tip[start] else 0, np.inf if is_tip[end] else length)
        distance = np.linalg.norm(offsets - np.clip(reach, 0, length)[:, None] * direction, axis=1)
        closer = (off_path | (clusters == start) | (clusters == end)) & (distance < nearest)
        times[closer], nearest[closer] = arrival[start] + along[closer], distance[closer]
        arrival[end] = arrival[start] + length
    return np.asarray(times - times.min())
