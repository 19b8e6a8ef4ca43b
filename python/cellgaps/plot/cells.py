"""Maps of the cells, before and after imputation."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cellgaps.io.side.labels import CellValues
from cellgaps.metrics.checks import Floats, generator, stage_numbers
from cellgaps.metrics.embedding import components_of, tsne, umap
from cellgaps.metrics.scores import kendall_tau, pos
from cellgaps.metrics.trajectory import pseudotime
from cellgaps.options import one_of
from cellgaps.plot.base import colors, panels, plot
from cellgaps.plot.text import all_short
from cellgaps.plot.versions import Named, Versions

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

AXIS_NAMES = {"pca": "PC", "tsne": "t-SNE", "umap": "UMAP"}
MOST_IN_LEGEND, LEGEND_ROWS = 60, 15


@plot
def embeddings(
    versions: Named,
    labels: "CellValues | None" = None,
    *,
    method: str = "tsne",
    scale: str = "auto",
    seed: int | None = 0,
) -> "Figure":
    """A map of the cells in each of `versions`, a dict from titles to matrices, by "pca", "tsne" or "umap"."""
    axis = AXIS_NAMES[one_of("method", method, AXIS_NAMES)]
    data = Versions(versions, scale)
    groups = None if labels is None else data.categories(labels, "labels")
    figure, axes = panels(len(data))
    for panel, (title, matrix) in zip(axes, data.matrices.items(), strict=True):
        points = components_of(matrix, data.scale, generator(seed))
        if method == "tsne":
            points = tsne(points, perplexity=float(np.clip((len(points) - 1) / 3, 1, 30)), seed=seed)
        elif method == "umap":
            points = umap(points, n_neighbors=min(15, len(points) - 1), seed=seed)
        _scatter(
            panel, points, axis, "C0" if groups is None else np.array(colors(len(groups.categories)))[groups.codes]
        )
        panel.set_title(title)
    if groups is not None and len(groups.categories) <= MOST_IN_LEGEND:
        _legend(figure, groups.categories, colors(len(groups.categories)))
    return figure


@plot
def trajectory(versions: Named, time: CellValues, *, scale: str = "auto", seed: int | None = 0) -> "Figure":
    """The spanning tree of each of `versions` over the cells coloured by `time`, with a star at its start."""
    from matplotlib import colormaps

    data = Versions(versions, scale)
    given = data.values(time, "time")
    _, first, stages = np.unique(stage_numbers(given, "time"), return_index=True, return_inverse=True)
    shades = colormaps["viridis"](np.linspace(0, 0.95, len(first)))
    figure, axes = panels(len(data))
    for panel, (title, matrix) in zip(axes, data.matrices.items(), strict=True):
        found = pseudotime(components_of(matrix, data.scale, generator(seed)), stages=stages, seed=seed)
        _scatter(panel, found.points, "PC", shades[stages])
        for order, edge in enumerate(found.path):
            panel.plot(*_plane(found.centers[list(edge)]), "o-", color="black", linewidth=1.5, markersize=4)
            if not order:
                panel.plot(*_plane(found.centers[[edge[0]]]), "*", color="red", mec="white", markersize=15, zorder=3)
        scores = pos(stages, found.pseudotime), kendall_tau(stages, found.pseudotime)
        panel.set_title("{}\nPOS {:.2f}, Kendall {:.2f}".format(title, *scores))
    shown = np.linspace(0, len(first) - 1, len(first) if len(first) <= LEGEND_ROWS else 6).astype(int)
    names = [f"{value:.4g}" if isinstance(value, float) else value for value in given.iloc[first[shown]]]
    _legend(figure, pd.Index(names), list(shades[shown]))
    return figure


def _plane(points: Floats) -> Floats:
    """The x and y of points that may have only one coordinate."""
    return np.pad(points, ((0, 0), (0, 1))).T[:2]


def _scatter(panel: "Axes", points: Floats, axis: str, color: Any) -> None:
    x, y = _plane(points)
    panel.scatter(x, y, s=np.clip(5000 / len(x), 0.5, 16), color=color, linewidths=0, rasterized=True)
    panel.set(xlabel=f"{axis} 1", ylabel=f"{axis} 2", xticks=[], yticks=[])


def _legend(figure: "Figure", names: "pd.Index[Any]", shades: list[Any]) -> None:
    """Beside the panels, in room of its own."""
    from matplotlib.lines import Line2D

    dots = [Line2D([], [], marker="o", linestyle="", color=shade) for shade in shades]
    columns = -(-len(dots) // LEGEND_ROWS)
    legend = figure.legend(dots, all_short(names), loc="outside right center", ncols=columns, handletextpad=0.1)
    figure.set_figwidth(figure.get_figwidth() + legend.get_window_extent().width / figure.dpi)
