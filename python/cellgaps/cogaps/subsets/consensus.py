"""Matches the patterns that several subsets found, and averages them (Stein-O'Brien et al. 2017)."""

import math
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt
import polars as pl

from cellgaps.cogaps.diagnostics.modes import correlations
from cellgaps.cogaps.posterior import Floats
from cellgaps.cogaps.settings import Axis

_Cluster: TypeAlias = npt.NDArray[np.intp]


@dataclass(frozen=True, eq=False, repr=False)
class Subsets:
    """What a fit in subsets keeps of its first pass. Subsets, patterns and clusters are counted from 0."""

    split: Axis
    sets: list[npt.NDArray[np.int64]]
    """The positions, among the result's cells or genes, of each subset's members."""
    first_pass: Floats
    """The side that was not split, with a column for each pattern of each subset."""
    matches: pl.DataFrame
    """For each column of `first_pass`: its `subset`, its `pattern` there, its `cluster`, its `correlation` with the
    cluster's mean, and whether it was `empty`. Cluster i became the result's pattern i, and those past the last pattern
    were dropped. An empty pattern is in cluster −1."""
    consensus: Floats
    """The clusters' weighted means, which the second pass held fixed, in the order of the result's patterns."""

    def __repr__(self) -> str:
        return f"Subsets({len(self.sets)} of the {self.split})"


class Consensus(NamedTuple):
    patterns: npt.NDArray[np.float64]
    """Each has a maximum of 1, or is zero if there were too few candidates."""
    clusters: npt.NDArray[np.int64]
    """For each candidate: its column of `patterns`, or a higher number if its cluster was dropped."""
    correlations: npt.NDArray[np.float64]
    """The correlation of each candidate with its cluster's mean."""


def find_consensus(candidates: np.ndarray, n_patterns: int, n_subsets: int) -> Consensus:
    """`candidates` has a column for each pattern of each subset.

    The clusters are those of R CoGAPS. Where R would return more than `n_patterns`, the most redundant are dropped.
    Where it would return fewer, the largest of those that it drops are kept.
    """
    alike, fewest = correlations(candidates, candidates), math.ceil(n_subsets / 2)
    clusters = _cut(alike, np.arange(len(alike)), n_patterns)
    while large := [place for place, members in enumerate(clusters) if len(members) > fewest + n_subsets]:
        first, second = _cut(alike, clusters[large[0]], 2)
        clusters[large[0]] = first
        clusters.append(second)

    means, to_mean = np.zeros((len(candidates), len(clusters))), np.zeros(len(alike))
    for place, members in enumerate(clusters):
        means[:, place], to_mean[members] = _average(candidates[:, members].astype(np.float64))
    kept = _choose(means, np.array(list(map(len, clusters))), n_patterns, fewest)
    numbers = np.zeros(len(alike), np.int64)
    for number, place in enumerate([*kept, *np.setdiff1d(np.arange(len(clusters)), kept)]):
        numbers[clusters[place]] = number
    return Consensus(np.pad(means[:, kept], ((0, 0), (0, n_patterns - len(kept)))), numbers, to_mean)


def _cut(alike: np.ndarray, members: _Cluster, count: int) -> list[_Cluster]:
    """Complete linkage on 1 − r. The clusters come in the order of their first members."""
    from scipy.cluster.hierarchy import cut_tree, linkage

    if len(members) <= count:
        return list(members.reshape(-1, 1))
    distances = 1 - alike[np.ix_(members, members)][np.triu_indices(len(members), 1)]
    labels = cut_tree(linkage(distances, "complete"), [count]).ravel()
    return [members[labels == label] for label in dict.fromkeys(labels)]


def _average(members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    to_mean = correlations(members, members.mean(axis=1, keepdims=True)).ravel()
    weights = to_mean.round(3).clip(min=0) ** 3  # rounded as in R
    mean = np.average(members, axis=1, weights=weights if weights.any() else None)
    return mean / (mean.max() or 1), to_mean


def _choose(means: np.ndarray, sizes: np.ndarray, count: int, fewest: int) -> list[int]:
    n_supported = np.count_nonzero(sizes >= fewest)
    kept = np.argsort(-sizes, kind="stable")[: max(n_supported, count)].tolist()
    alike = correlations(means, means)
    while len(kept) > count:
        to_larger = [alike[place, kept[:rank]].max(initial=-2) for rank, place in enumerate(kept)]
        del kept[int(np.argmax(to_larger))]
    return sorted(kept)
