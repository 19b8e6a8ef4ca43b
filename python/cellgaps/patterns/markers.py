"""The genes (or cells) that are most particular to each pattern: CoGAPS's PatternMarkers statistic."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

import numpy as np
import numpy.typing as npt
import polars as pl

from cellgaps.cogaps.settings import Axis
from cellgaps.errors import InputError
from cellgaps.options import one_of, whole_number
from cellgaps.patterns.fit import Fit
from cellgaps.patterns.weights import alphabetical_order, table_of

Threshold: TypeAlias = Literal["all", "cut"]
Targets: TypeAlias = Mapping[str, npt.ArrayLike]


def markers(
    fit: Fit,
    threshold: Threshold = "all",
    *,
    axis: Axis = "genes",
    targets: Targets | None = None,
    n: int | None = None,
) -> pl.DataFrame:
    """Each pattern's markers, best first, with the columns of `marker_scores`.

    Args:
        threshold: "all" gives each gene to the pattern in which it ranks best. "cut" walks down a pattern's ranking,
            and stops at the first gene that ranks better elsewhere.
        axis: "genes" or "cells".
        targets: Named profiles to use instead of the single patterns, each with a value from 0 to 1 for every
            pattern: `{"first two": [1, 1, 0]}`.
        n: At most this many for each pattern.
    """
    one_of("threshold", threshold, ("all", "cut"))
    n = None if n is None else whole_number("n", n, 1, 2**31)
    ranking = Ranking(fit, axis, targets)
    return ranking.table([rows[:n] for rows in ranking.markers(threshold)])


def marker_scores(fit: Fit, *, axis: Axis = "genes", targets: Targets | None = None) -> pl.DataFrame:
    """Every gene's (or cell's) place in every pattern: `pattern`, `gene` (or `cell`), `rank`, `score` and `weight`.

    A gene's weights are scaled to a largest of 1, and its score is their distance from the pattern's unit vector, so
    lower is better. Of equal scores, the larger weight ranks first. A gene with no weight at all has no score.
    """
    ranking = Ranking(fit, axis, targets)
    return ranking.table(list(ranking.orders.T))


def top_genes(fit: Fit, n: int = 10) -> pl.DataFrame:
    """The `n` genes to name each pattern by: `pattern`, `gene`, `weight`, and `share` (of the gene's total weight).

    They have the largest weight x share. The heaviest genes alone are housekeeping genes, in every pattern, and the
    best markers may be barely expressed.
    """
    n, weights = whole_number("n", n, 1, 2**31), fit.gene_mean * fit.cell_mean.max(axis=0)
    shares = weights / np.maximum(weights.sum(axis=1, keepdims=True), np.finfo(np.float32).tiny)
    by_name = alphabetical_order(fit.gene_names)
    rows = by_name[np.argsort(-(weights * shares)[by_name], axis=0, kind="stable")[:n]].T.ravel()
    patterns = np.arange(fit.n_patterns).repeat(len(rows) // fit.n_patterns)
    names = {"pattern": np.array(fit.pattern_names, object)[patterns], "gene": fit.gene_names.to_numpy()[rows]}
    found = {"weight": fit.gene_mean[rows, patterns], "share": shares[rows, patterns]}
    return table_of(names | found, found["weight"] > 0)


class Ranking:
    """`scores`, `weights` and `ranks` are genes (or cells) x targets. A column of `orders` has rows, best first."""

    def __init__(self, fit: Fit, axis: Axis = "genes", targets: Targets | None = None) -> None:
        of_genes = one_of("axis", axis, ("genes", "cells")) == "genes"
        own, other = (fit.gene_mean, fit.cell_mean) if of_genes else (fit.cell_mean, fit.gene_mean)
        self.kind, names = ("gene", fit.gene_names) if of_genes else ("cell", fit.cell_names)
        self.names = names.to_numpy()
        self.labels, vectors = _vectors(fit, targets)

        scaled = own * other.max(axis=0).astype(np.float64)
        largest = scaled.max(axis=1, keepdims=True)
        profiles = scaled / np.where(largest > 0, largest, np.nan)
        self.scores = np.column_stack([np.linalg.norm(profiles - vector, axis=1) for vector in vectors])
        self.weights = own if targets is None else (own @ vectors.T / vectors.sum(axis=1)).astype(np.float32)
        # Names settle the last ties, so that the order of the rows never does.
        by_name = np.argsort(alphabetical_order(names))
        self.orders = np.column_stack(
            [np.lexsort((by_name, -weight, score)) for score, weight in zip(self.scores.T, self.weights.T, strict=True)]
        )
        self.ranks = np.empty_like(self.orders)
        np.put_along_axis(self.ranks, self.orders, np.arange(1, len(own) + 1)[:, None], axis=0)

    def markers(self, threshold: Threshold) -> list[np.ndarray]:
        """The rows that mark each target, best first. Ranks alone would give even an empty pattern markers."""
        best_target, best_rank = self.ranks.argmin(axis=1), self.ranks.min(axis=1)
        found = []
        for target, order in enumerate(self.orders.T):
            if threshold == "all":
                chosen = best_target[order] == target
            else:
                chosen = np.logical_and.accumulate(self.ranks[order, target] == best_rank[order])
            found.append(order[chosen & (self.weights[order, target] > 0)])
        return found

    def table(self, rows_of_targets: list[np.ndarray]) -> pl.DataFrame:
        rows = np.concatenate(rows_of_targets)
        targets = np.repeat(np.arange(len(self.labels)), list(map(len, rows_of_targets)))
        columns = {"rank": self.ranks, "score": self.scores, "weight": self.weights}
        names = {"pattern": np.array(self.labels, object)[targets], self.kind: self.names[rows]}
        return table_of(names | {name: values[rows, targets] for name, values in columns.items()})


def _vectors(fit: Fit, targets: Targets | None) -> tuple[list[str], np.ndarray]:
    if targets is None:
        return fit.pattern_names, np.eye(fit.n_patterns)
    if not isinstance(targets, Mapping) or not targets:
        raise InputError("targets must be a dict from a name to one value for each pattern")
    for name, target in targets.items():
        vector = np.asarray(target)
        is_numbers = vector.shape == (fit.n_patterns,) and vector.dtype.kind in "biuf"
        if not (is_numbers and vector.min() >= 0 and 0 < vector.max() <= 1):
            raise InputError(f"the target {name!r} must be {fit.n_patterns} numbers from 0 to 1, not all zero")
    return list(map(str, targets)), np.array(list(targets.values()), np.float64)
