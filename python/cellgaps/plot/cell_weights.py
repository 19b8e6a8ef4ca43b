"""Plots of where each pattern is active: a panel for each."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import numpy.typing as npt
import pandas as pd

from cellgaps.data.names import in_order_of, some
from cellgaps.errors import InputError
from cellgaps.io.side.labels import CellValues, cell_values
from cellgaps.patterns.embedding import embedding_of
from cellgaps.patterns.fit import Fit
from cellgaps.patterns.weights import pattern_numbers
from cellgaps.plot.base import colors, panels, plot
from cellgaps.plot.text import all_short, panel_title, width_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure


MAX_GROUPS = 100
MAX_POINTS = 50_000


@plot
def pattern_weights(fit: Fit, groups: CellValues, *, patterns: str | Sequence[str] | None = None) -> "Figure":
    """Box plots of the cell weights by group: a column of obs, or a value for each cell. Whiskers span 5% to 95%."""
    numbers, (codes, labels) = pattern_numbers(fit, patterns), grouping(fit, groups)
    figure, each = panels(len(numbers), size=(2.4, 0.95 + 0.2 * len(labels)), sharey=True)
    figure.set_figwidth(figure.get_figwidth() + width_of(labels))
    members = [np.flatnonzero(codes == code) for code in range(len(labels))]
    for axes, number in zip(each, numbers, strict=True):
        for place, (rows, color) in enumerate(zip(members, colors(len(labels)), strict=True)):
            low, first, median, third, high = np.percentile(fit.cell_mean[rows, number], [5, 25, 50, 75, 95])
            axes.plot([low, high], [place, place], color="0.3", linewidth=0.8, zorder=0)
            axes.barh(place, third - first, 0.7, left=first, color=color)
            axes.plot([median, median], [place - 0.35, place + 0.35], color="black", linewidth=1)
        axes.set_yticks(range(len(labels)), labels)
        axes.set(title=panel_title(fit.pattern_names[number]), ylim=(len(labels) - 0.5, -0.5), xlim=(0, None))
    figure.supxlabel("cell weight", fontsize="medium")
    return figure


@plot
def pattern_embedding(
    fit: Fit, basis: "str | npt.ArrayLike | None" = None, *, patterns: str | Sequence[str] | None = None
) -> "Figure":
    """The cell weights on an embedding: a key of obsm (with or without `X_`), or cells x 2 coordinates.

    By default it is UMAP, t-SNE or PCA, or else a t-SNE of the weights themselves. Of more than 50,000 cells,
    an even sample is drawn.
    """
    numbers, points = pattern_numbers(fit, patterns), coordinates(fit, basis)
    shown = np.random.default_rng(0).permutation(len(points))[:MAX_POINTS]
    figure, each = panels(len(numbers), size=(2.8, 2.5))
    size = float(np.clip(8000 / len(shown), 0.5, 20))
    for axes, number in zip(each, numbers, strict=True):
        rows = shown[np.argsort(fit.cell_mean[shown, number])]  # a rare programme's cells go on top
        x, y, weights = points[rows, 0], points[rows, 1], fit.cell_mean[rows, number]
        dots = axes.scatter(x, y, size, weights, cmap="viridis", vmin=0, linewidths=0, rasterized=True)
        axes.set_title(panel_title(fit.pattern_names[number]))
        axes.set_axis_off()
        figure.colorbar(dots, shrink=0.6)
    return figure


def grouping(fit: Fit, groups: CellValues) -> tuple[np.ndarray, list[str]]:
    """Each cell's group, and the groups' labels. Cells without a value form the last group."""
    values = cell_values(groups, fit.annotations.obs, "groups", allow_missing=True)
    codes, levels = pd.factorize(values, sort=True, use_na_sentinel=False)
    if len(levels) > MAX_GROUPS:
        raise InputError(f"groups has {len(levels):,} different values, and a plot has room for {MAX_GROUPS}")
    return codes, all_short("(missing)" if pd.isna(level) else level for level in levels)


def usual_basis(fit: Fit) -> str | None:
    return next((key for key in ("X_umap", "X_tsne", "X_pca") if key in fit.annotations.obsm), None)


def coordinates(fit: Fit, basis: "str | npt.ArrayLike | None") -> np.ndarray:
    stored, basis = fit.annotations.obsm, usual_basis(fit) if basis is None else basis
    if basis is None:
        return embedding_of(fit)
    if isinstance(basis, str):
        key = basis if basis in stored else f"X_{basis}"
        if key not in stored:
            raise InputError(f"there is no embedding {basis!r}; obsm has: {some(stored, 20)}")
        basis = stored[key]
    points = np.asarray(in_order_of(fit.annotations.obs, basis, "basis"))
    if points.ndim != 2 or len(points) != len(fit.cell_mean) or points.shape[1] < 2 or points.dtype.kind not in "iuf":
        raise InputError(f"an embedding needs two numbers for each of the {len(fit.cell_mean):,} cells")
    return points
