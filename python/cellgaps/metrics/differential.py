"""Differential expression by a two-part test in the manner of MAST (Finak et al. 2015)."""

from typing import Any

import numpy as np
import numpy.typing as npt
import polars as pl
from scipy.special import chdtrc, xlogy

from cellgaps.data.expression import Expression
from cellgaps.data.scale import Scale
from cellgaps.data.sparse import Matrix
from cellgaps.errors import InputError
from cellgaps.io.side.labels import CellValues, cell_values
from cellgaps.metrics.checks import Codes, Floats, label_codes
from cellgaps.metrics.matrices import BLOCK_ENTRIES, divided, estimate_of, linear, row_slices, scale_of, size_factors
from cellgaps.metrics.scores import roc_auc
from cellgaps.options import number


def two_part_test(data: Any, labels: CellValues, *, scale: str = "auto") -> pl.DataFrame:
    """Tests each gene for a difference between the labels, in how often it is detected and in its level if it is.

    The two likelihood-ratio statistics add up to one chi-square. Returns `gene`, `statistic`, `df`, `p_value` and
    `q_value` (Benjamini-Hochberg), in the data's order.
    """
    from scipy.stats import false_discovery_control

    expression = estimate_of(data, "data")
    statistic, df, p = _test(expression.matrix, scale_of(expression, scale), groups_of(expression, labels))
    columns = {"statistic": statistic, "df": df, "p_value": p, "q_value": false_discovery_control(p)}
    return pl.DataFrame({"gene": list(expression.gene_names)} | columns)


def de_auc(truth: Any, estimate: Any, labels: CellValues, *, threshold: float = 0.01, scale: str = "auto") -> float:
    """The ROC area with which the estimate's p-values pick out the genes that have p < `threshold` in the truth."""
    return roc_auc(*de_ranking(truth, estimate, labels, threshold, scale))


def de_ranking(
    truth: Any, estimate: Any, labels: CellValues, threshold: float, scale: str
) -> tuple[npt.NDArray[np.bool_], Floats]:
    """Which genes differ in the truth, and each gene's score in the estimate."""
    number("threshold", threshold, 0, 1)
    full = estimate_of(truth, "truth")
    groups, judged = groups_of(full, labels), scale_of(full, scale)
    differs = _test(full.matrix, judged, groups)[2] < threshold
    if differs.all() or not differs.any():
        raise InputError(f"{'every' if differs.any() else 'no'} gene of the truth has p < {threshold:g}")
    statistic, _, p = _test(estimate_of(estimate, "estimate", full).matrix, judged, groups)
    return differs, np.where(p > 0, -p, statistic)  # the statistic orders the p-values that round to zero


def groups_of(expression: Expression, labels: CellValues) -> Codes:
    groups = label_codes(cell_values(labels, expression.annotations.obs, "labels"), "labels")
    if not groups.any():
        raise InputError("labels must have at least two different values")
    return groups


def _test(matrix: Matrix, scale: Scale, groups: Codes) -> tuple[Floats, Codes, Floats]:
    sizes = size_factors(linear(matrix, scale)) if scale.kind != "log" else None
    seen, sums, squares = np.zeros((3, groups.max() + 1, matrix.shape[1]))
    for group in range(len(seen)):
        cells = np.flatnonzero(groups == group)
        for rows in row_slices((len(cells), matrix.shape[1]), 4 * BLOCK_ENTRIES):
            block = matrix[cells[rows]].astype(np.float64)
            values = block.data if sizes is None else np.log1p(divided(linear(block, scale), sizes[cells[rows]]).data)
            for total, entries in zip((seen, sums, squares), (values > 0, values, values**2), strict=True):
                total[group] += np.bincount(block.indices, entries, matrix.shape[1])
    detection, detection_df = _detection_part(seen, np.bincount(groups)[:, None])
    level, level_df = _level_part(seen, sums, squares.sum(axis=0))
    statistic, df = np.maximum(detection + level, 0), detection_df + level_df
    return statistic, df, np.where(df > 0, chdtrc(np.maximum(df, 1), statistic), 1.0)


def _detection_part(seen: Floats, sizes: Codes) -> tuple[Floats, Codes]:
    def log_likelihood(hits: Floats, trials: Any) -> Any:
        return xlogy(hits, hits / trials) + xlogy(trials - hits, 1 - hits / trials)

    overall = seen.sum(axis=0)
    statistic = 2 * (log_likelihood(seen, sizes).sum(axis=0) - log_likelihood(overall, sizes.sum()))
    return statistic, (len(sizes) - 1) * ((overall > 0) & (overall < sizes.sum()))


def _level_part(seen: Floats, sums: Floats, squares: Floats) -> tuple[Floats, Codes]:
    n, n_groups = seen.sum(axis=0), (seen > 0).sum(axis=0)
    total = squares - sums.sum(axis=0) ** 2 / np.maximum(n, 1)
    within = squares - (sums**2 / np.maximum(seen, 1)).sum(axis=0)
    rounding = 1e-12 * squares
    testable = (n_groups > 1) & (n > n_groups) & (total > rounding)
    ratio = np.divide(total, np.maximum(within, rounding), out=np.ones_like(total), where=testable)
    # Bartlett's multiplier, in place of n, keeps the test honest for genes seen in few cells.
    return (n - 1.5 - n_groups / 2) * np.log(ratio), (n_groups - 1) * testable
