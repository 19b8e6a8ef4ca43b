"""The genes, or the cells, that are particular to each pattern."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, TypeAlias, get_args

import numpy as np
import numpy.typing as npt
import polars as pl
import scipy

from cellgaps.cogaps.settings import Axis
from cellgaps.errors import InputError
from cellgaps.options import number, one_of, whole_number
from cellgaps.patterns.evidence import from_weights
from cellgaps.patterns.fit import AnyFit, Fit
from cellgaps.patterns.naming import gene_symbols
from cellgaps.patterns.weights import alphabetical_order, pattern_vector, table_of

Threshold: TypeAlias = Literal["all", "cut"]
Targets: TypeAlias = Mapping[str, npt.ArrayLike]

Q_VALUE = 0.05
"""The false discovery rate at which a marker, or a gene set, counts as found."""


def markers(
    fit: Fit,
    threshold: Threshold | None = None,
    *,
    axis: Axis = "genes",
    targets: Targets | None = None,
    n: int | None = None,
    q_value: float | None = None,
) -> pl.DataFrame:
    """Each pattern's markers, best first: the genes that are surely over 1.25 times as high there as in the others.

    Args:
        threshold: Use R CoGAPS's `marker_scores` instead, which have no error rate. "all" gives each gene to the
            pattern in which it ranks best. "cut" walks down a pattern's ranking, and stops at the first gene that ranks
            better elsewhere. With `axis="cells"` or `targets`, the default is "all".
        axis: "genes" or "cells".
        targets: Named profiles to use instead of the single patterns, each with a value from 0 to 1 for every
            pattern: `{"first two": [1, 1, 0]}`.
        n: At most this many for each pattern.
        q_value: The false discovery rate to allow, by default 0.05.

    Returns:
        The columns of `top_genes`, or with a `threshold` those of `marker_scores`.
    """
    n = None if n is None else whole_number("n", n, 1, 2**31)
    if threshold is None and targets is None and one_of("axis", axis, get_args(Axis)) == "genes":
        ranking = Ranking(fit)
        found = ranking.markers(Q_VALUE if q_value is None else number("q_value", q_value, 0, 1))
        return ranking.table([rows[:n] for rows in found])
    if q_value is not None:
        raise InputError("R's marker scores have no error rate, so q_value cannot go with threshold, targets or cells")
    distances = Distances(fit, axis, targets)
    return distances.table([rows[:n] for rows in distances.markers(threshold or "all")])


def top_genes(fit: Fit, n: int = 10) -> pl.DataFrame:
    """The first `n` genes of each pattern in the ranking of `markers`, however sure they are.

    Returns:
        `pattern`, `gene`, its `symbol` if genes go by identifiers, `rank`, `score` (a lower bound on the gene's excess
        in this pattern, in units of its scatter among cells), `weight`, `share` (of the gene's total weight),
        `log2_fold` (over the other patterns), `p_value` and `q_value` (Benjamini-Hochberg, within the pattern).
    """
    n, ranking = whole_number("n", n, 1, 2**31), Ranking(fit)
    return ranking.table([rows[:n] for rows in ranking.orders])


def marker_scores(fit: Fit, *, axis: Axis = "genes", targets: Targets | None = None) -> pl.DataFrame:
    """R CoGAPS's PatternMarkers statistic: `pattern`, `gene` (or `cell`), `rank`, `score` and `weight`.

    A gene's weights are scaled to a largest of 1, and its score is their distance from the pattern's unit vector, so
    lower is better. Of equal scores, the larger weight ranks first. A gene without counts or weight has no score.
    """
    distances = Distances(fit, axis, targets)
    return distances.table(list(distances.orders.T))


def judged_by_markers(fit: AnyFit) -> AnyFit:
    """Counts each pattern's own markers: those that are also twice as high there as in the pattern most like it.

    The count model leaves no pattern empty. It spends a surplus one on noise, or on half of a programme, and either
    shows in a lack of such markers.
    """
    if fit.margins is None or fit.n_patterns == 1:
        return fit
    counts = []
    for pattern, rows in enumerate(Ranking(fit).markers()):
        is_higher = fit.gene_mean[rows, pattern, None] > 2 * fit.gene_mean[rows]
        counts.append((len(rows), np.delete(is_higher.sum(axis=0), pattern).min()))
    return replace(fit, diagnostics=fit.diagnostics.with_markers(*np.transpose(counts)))


class Ranking:
    """The one ranking of genes behind markers, gene sets, names and plots. `orders` has each pattern's rows."""

    def __init__(self, fit: Fit) -> None:
        self._fit, self.evidence = fit, fit.marker_evidence or from_weights(fit, ~fit.empty_genes)
        by_name = alphabetical_order(fit.gene_names)  # Names settle ties, so that the order of the rows never does.
        seen = by_name[~fit.empty_genes[by_name]]
        self.orders = [
            seen[np.argsort(-scores[seen], kind="stable")] if weights.any() else seen[:0]
            for scores, weights in zip(self.evidence.score.T, fit.gene_mean.T, strict=True)
        ]
        self.p_values = scipy.special.ndtr(-self.evidence.z.astype(np.float64))
        self.q_values = np.ones_like(self.p_values)
        self.q_values[seen] = scipy.stats.false_discovery_control(self.p_values[seen]) if len(seen) else 1

    def markers(self, q_value: float = Q_VALUE) -> list[np.ndarray]:
        return [rows[self.q_values[rows, pattern] <= q_value] for pattern, rows in enumerate(self.orders)]

    def table(self, rows_of_patterns: list[np.ndarray]) -> pl.DataFrame:
        fit, ranks = self._fit, np.zeros(self.p_values.shape, np.int64)
        for pattern, rows in enumerate(self.orders):
            ranks[rows, pattern] = np.arange(1, len(rows) + 1)
        scaled = fit.gene_mean * fit.cell_mean.max(axis=0)
        columns = {
            "rank": ranks,
            "score": self.evidence.score,
            "weight": fit.gene_mean,
            "share": scaled / np.maximum(scaled.sum(axis=1, keepdims=True), np.finfo(np.float32).tiny),
            "log2_fold": self.evidence.log2_fold,
            "p_value": self.p_values,
            "q_value": self.q_values,
        }
        return _table(fit, "genes", fit.pattern_names, rows_of_patterns, columns)


class Distances:
    """`scores`, `weights` and `ranks` are genes (or cells) x targets. A column of `orders` has rows, best first."""

    def __init__(self, fit: Fit, axis: Axis = "genes", targets: Targets | None = None) -> None:
        self._fit, self._axis = fit, one_of("axis", axis, get_args(Axis))
        own, other = (fit.gene_mean, fit.cell_mean) if axis == "genes" else (fit.cell_mean, fit.gene_mean)
        names, is_empty = (fit.gene_names, fit.empty_genes) if axis == "genes" else (fit.cell_names, fit.empty_cells)
        own = own * ~is_empty[:, None]
        self._labels, vectors = _vectors(fit, targets)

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
        one_of("threshold", threshold, get_args(Threshold))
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
        columns = {"rank": self.ranks, "score": self.scores, "weight": self.weights}
        return _table(self._fit, self._axis, self._labels, rows_of_targets, columns)


def _table(
    fit: Fit, axis: Axis, labels: list[str], rows_of_labels: list[np.ndarray], columns: dict[str, np.ndarray]
) -> pl.DataFrame:
    rows, places = np.concatenate(rows_of_labels), np.repeat(np.arange(len(labels)), list(map(len, rows_of_labels)))
    names = {"gene": fit.gene_names} if axis == "genes" else {"cell": fit.cell_names}
    if axis == "genes" and not (symbols := gene_symbols(fit.annotations.var)).equals(fit.gene_names):
        names["symbol"] = symbols
    return table_of(
        {"pattern": np.array(labels, object)[places]}
        | {kind: each.to_numpy()[rows] for kind, each in names.items()}
        | {name: values[rows, places] for name, values in columns.items()}
    )


def _vectors(fit: Fit, targets: Targets | None) -> tuple[list[str], np.ndarray]:
    if targets is None:
        return fit.pattern_names, np.eye(fit.n_patterns)
    if not isinstance(targets, Mapping) or not targets:
        raise InputError("targets must be a dict from a name to one value for each pattern")
    vectors = [pattern_vector(fit, target, f"the target {name!r}", 1) for name, target in targets.items()]
    return list(map(str, targets)), np.array(vectors)
