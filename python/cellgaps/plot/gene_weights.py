"""Plots of what each pattern is made of: its markers, its Z-scores, its residuals and its gene sets."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl
import scipy.sparse as sp

from cellgaps.errors import InputError
from cellgaps.io.inputs import Data, as_expression
from cellgaps.io.side.labels import CellValues, GeneSelection
from cellgaps.options import number, whole_number
from cellgaps.patterns import fitted, weights
from cellgaps.patterns.fit import Fit
from cellgaps.patterns.markers import Ranking
from cellgaps.patterns.naming import gene_symbols
from cellgaps.plot.base import panels, plot
from cellgaps.plot.cell_weights import grouping
from cellgaps.plot.text import all_short, panel_title, width_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


MAX_COLUMNS = 600
MAX_NAMED_ROWS = 150
_ROW_HEIGHT = 0.13


class _Columns(NamedTuple):
    """Cells side by side, by group and then by strongest pattern. Neighbours are averaged if there are too many."""

    averaging: "sp.csr_matrix[np.float64]"
    """Columns x cells."""
    labels: list[str]
    edges: np.ndarray
    """Where each label's cells start and end, in columns."""


@plot
def marker_heatmap(
    fit: Fit,
    data: "Data | None" = None,
    *,
    groups: "CellValues | None" = None,
    n: int = 5,
    patterns: str | Sequence[str] | None = None,
    layer: str | None = None,
) -> "Figure":
    """The `n` top genes of each pattern across the cells, each scaled to its largest value.

    It shows the logarithms of the normalised `data`, or without it the fitted values. Cells are sorted by `groups`,
    or by their strongest pattern.
    """
    if data is None and layer is not None:
        raise InputError("layer needs data")
    numbers, columns = weights.pattern_numbers(fit, patterns), _columns(fit, groups)
    blocks = _best_markers(fit, numbers, n)
    rows = np.concatenate(blocks)
    if data is None:
        values = columns.averaging @ fit.cell_mean @ fit.gene_mean[rows].T
    else:
        observed = fitted.observed(fit, as_expression(data, layer=layer), rows)
        if fit.cell_sizes is not None:  # Raw counts would show each cell's depth, and their bursts would set the scale.
            observed = sp.csr_matrix(sp.diags(1 / np.where(fit.cell_sizes > 0, fit.cell_sizes, 1)) @ observed).log1p()
        values = (columns.averaging @ observed).toarray()
    values = values / np.maximum(values.max(axis=0), np.finfo(np.float32).tiny)
    legend = f"{'fitted' if data is None else 'observed'} expression, over its largest"
    figure, axes = _heatmap(fit, rows, values, columns, legend, cmap="Blues", vmin=0, vmax=1)
    edges = np.cumsum([0, *map(len, blocks)])
    axes.hlines(edges[1:-1], 0, len(values), color="0.3", linewidth=0.5)
    names = all_short(fit.pattern_names[at] if len(block) else "" for at, block in zip(numbers, blocks, strict=True))
    figure.set_figwidth(figure.get_figwidth() + width_of(names) / 2)
    axes.secondary_yaxis("right").set_yticks((edges[1:] + edges[:-1]) / 2, names)
    return figure


@plot
def residuals(
    fit: Fit,
    data: Data,
    genes: "GeneSelection | None" = None,
    *,
    groups: "CellValues | None" = None,
    layer: str | None = None,
    uncertainty: Any = None,
) -> "Figure":
    """`fit.residuals` across the cells, by default for each pattern's top genes. Bands are what the fit missed."""
    if genes is None:
        best = _best_markers(fit, list(range(fit.n_patterns)), max(40 // fit.n_patterns, 1))
        genes = fit.gene_names[np.concatenate(best)].unique()
    rows, columns = fitted.gene_rows(fit, genes), _columns(fit, groups)
    values = columns.averaging @ fitted.residuals(fit, data, fit.gene_names[rows], layer=layer, uncertainty=uncertainty)
    limit = float(np.percentile(np.abs(values), 99)) or 1
    return _heatmap(fit, rows, values, columns, "(data − fit) / SD", cmap="RdBu_r", vmin=-limit, vmax=limit)[0]


@plot
def z_scores(fit: Fit, threshold: float = 3) -> "Figure":
    """Which genes have a Z-score above `threshold` in which patterns (R's binaryA). Genes in none are left out."""
    z = weights.z_scores(fit)
    above = z > number("threshold", threshold, 0, np.inf)
    rows = np.flatnonzero(above.any(axis=1))
    rows = rows[np.lexsort((*~above[rows].T[::-1], z[rows].argmax(axis=1)))]
    labels = all_short(fit.pattern_names)
    figure, [axes] = panels(size=(7.5, 1.2 + 0.25 * min(fit.n_patterns, MAX_NAMED_ROWS)))
    if len(rows):
        axes.imshow(above[rows].T, cmap="Blues", vmin=0, vmax=1.2, aspect="auto", interpolation="nearest")
    axes.set_yticks(range(fit.n_patterns), [f"{name} ({n:,})" for name, n in zip(labels, above.sum(0), strict=True)])
    if len(rows) <= 50:
        axes.set_xticks(range(len(rows)), all_short(gene_symbols(fit.annotations.var)[rows]), rotation=90)
    axes.set(title=f"Genes with Z above {threshold:g}", xlabel=f"{len(rows):,} of {len(z):,} genes")
    return figure


@plot
def enrichment(table: pl.DataFrame, *, n: int = 5, q_value: float = 0.05) -> "Figure":
    """The best `n` gene sets of each pattern in a table from `enrich`. Those that pass `q_value` are coloured."""
    if not isinstance(table, pl.DataFrame) or {"pattern", "gene_set", "q_value"} - set(table.columns) or not len(table):
        raise InputError("enrichment plots the rows of a table from fit.enrich")
    n, line = whole_number("n", n, 1, 100), -np.log10(number("q_value", q_value, 1e-300, 1))
    parts = [part.sort("q_value", maintain_order=True).head(n) for part in table.partition_by("pattern")]
    width = 2.4 + width_of(label for part in parts for label in all_short(part["gene_set"]))
    figure, each = panels(len(parts), columns=2, size=(width, 0.85 + 0.2 * len(parts[0])))
    for axes, part in zip(each, parts, strict=True):
        heights = -np.log10(part["q_value"].to_numpy().clip(1e-300))
        axes.barh(range(len(part)), heights, color=["C0" if height >= line else "0.75" for height in heights])
        axes.axvline(line, color="0.3", linestyle=":", linewidth=0.8)
        axes.set_yticks(range(len(part)), all_short(part["gene_set"]), fontsize="small")
        axes.set(title=panel_title(part["pattern"][0]), ylim=(len(part) - 0.5, -0.5), xlim=(0, None))
    figure.supxlabel("−log10 q", fontsize="medium")
    return figure


def _best_markers(fit: Fit, numbers: list[int], n: int) -> list[np.ndarray]:
    found, n = Ranking(fit).orders, whole_number("n", n, 1, 2**31)
    if not any(len(found[at]) for at in numbers):
        raise InputError("these patterns have no genes to plot")
    return [found[at][:n] for at in numbers]


def _columns(fit: Fit, groups: "CellValues | None") -> _Columns:
    parts = fit.cell_mean * fit.gene_mean.sum(axis=0)
    strongest = parts.argmax(axis=1)
    codes, labels = (strongest, all_short(fit.pattern_names)) if groups is None else grouping(fit, groups)
    order = np.lexsort((-parts.max(axis=1), strongest, codes))
    n_cells, n_columns = len(order), min(len(order), MAX_COLUMNS)
    column = np.arange(n_cells) * n_columns // n_cells
    averaging = sp.csr_matrix((1 / np.bincount(column)[column], (column, order)), (n_columns, n_cells))
    return _Columns(
        averaging, labels, np.r_[0, np.bincount(codes, minlength=len(labels)).cumsum()] * n_columns / n_cells
    )


def _heatmap(
    fit: Fit, rows: np.ndarray, values: np.ndarray, columns: _Columns, legend: str, **colouring: Any
) -> tuple["Figure", "Axes"]:
    """`values` is columns x the genes at `rows`."""
    height = max(_ROW_HEIGHT * min(len(rows), MAX_NAMED_ROWS), 2) + 0.6 + width_of(columns.labels)
    figure, [axes] = panels(size=(10, height))
    extent = (0, len(values), len(rows), 0)
    image = axes.imshow(values.T, aspect="auto", interpolation="nearest", extent=extent, **colouring)
    if len(rows) <= MAX_NAMED_ROWS:
        axes.set_yticks(
            np.arange(len(rows)) + 0.5, all_short(gene_symbols(fit.annotations.var)[rows]), fontsize="small"
        )
    axes.vlines(columns.edges[1:-1], 0, len(rows), color="0.3", linewidth=0.5)
    middles, last = {}, -np.inf
    for label, start, end in zip(columns.labels, columns.edges, columns.edges[1:], strict=False):
        if end > start:  # the labels of narrow groups move aside, so that none is printed over another
            last = max((start + end) / 2, last + len(values) / 60)
            middles[last] = label
    axes.set_xticks(np.minimum(list(middles), len(values)), list(middles.values()), rotation=90, fontsize="small")
    figure.colorbar(image, shrink=0.5, label=legend)
    return figure, axes
