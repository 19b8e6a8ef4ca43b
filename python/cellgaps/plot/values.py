"""The values that imputation gives to genes."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from cellgaps.data.sparse import Matrix
from cellgaps.errors import InputError
from cellgaps.io.side.labels import CellValues, GeneSelection, gene_mask
from cellgaps.metrics.checks import Floats, generator, sample
from cellgaps.metrics.differential import de_ranking
from cellgaps.metrics.embedding import VARIABLE_GENES
from cellgaps.metrics.matrices import column_correlations, estimate_of, gene_variances, log_normalized, row_slices, top
from cellgaps.metrics.scores import roc_auc
from cellgaps.metrics.trials import paper_scale
from cellgaps.options import one_of, whole_number
from cellgaps.plot.base import colors, panels, plot
from cellgaps.plot.text import all_short, short
from cellgaps.plot.versions import Named, Versions

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BINS = 50
MOST_VIOLIN_GENES, MOST_VIOLIN_LABELS, VIOLIN_CELLS = 24, 100, 2000


@plot
def true_vs_imputed(truth: Any, versions: Named, *, observed: Any = None, scale: str = "auto") -> "Figure":
    """Each of `versions`, a dict from titles to matrices, against the non-zeros of `truth`.

    With `observed`, only the entries that are zero in it are drawn: the dropouts, or the values that were hidden.
    """
    from matplotlib.colors import LogNorm

    data = Versions(versions, scale, truth)
    seen = None if observed is None else estimate_of(observed, "observed", data.reference).matrix
    largest = max(block.max(initial=0) for block in _entries(data, seen))
    if not largest:
        raise InputError("there is nothing to draw: truth has no non-zero value that was not observed")
    edges = np.linspace(0, float(paper_scale(np.array(largest), data.scale)), BINS + 1)
    counts, moments = np.zeros((len(data), BINS, BINS), np.int64), np.zeros((len(data) + 2,) * 2)
    for block in _entries(data, seen):
        true, *guesses = logs = paper_scale(block, data.scale)
        counts += [_histogram(guess, true, edges) for guess in guesses]
        terms = np.vstack([np.ones(len(true)), logs])
        moments += terms @ terms.T
    unit, norm = "" if data.scale.kind == "log" else ", log10(x + 1)", LogNorm(1, int(counts.max(initial=10)))
    figure, axes = panels(len(data), size=(3.4, 3.1))
    for panel, title, count, r in zip(axes, data.matrices, counts, _correlations_with_first(moments), strict=True):
        mesh = panel.pcolormesh(edges, edges, count, norm=norm, rasterized=True)
        panel.axline((0, 0), slope=1, color="0.5", linewidth=0.8)
        panel.set(
            title=title if np.isnan(r) else f"{title}, r = {r:.2f}", xlabel=f"true{unit}", ylabel=f"imputed{unit}"
        )
    figure.colorbar(mesh, ax=axes, label="entries", format="{x:,.0f}").minorticks_off()
    return figure


def _entries(data: Versions, seen: "Matrix | None") -> Iterator[Floats]:
    """For a few cells at a time, the true values that were not `seen`, and below them a row for each version."""
    for rows in row_slices(data.reference.matrix.shape):
        true = data.reference.matrix[rows].toarray().ravel()
        places = np.flatnonzero(true > 0 if seen is None else (true > 0) & (seen[rows].toarray().ravel() == 0))
        yield np.array([true[places], *(each[rows].toarray().ravel()[places] for each in data.matrices.values())])


def _correlations_with_first(moments: Floats) -> Floats:
    """`moments` are the summed products of the number 1 and some variables. One that is constant gets NaN."""
    scatter = moments[1:, 1:] - np.outer(moments[0, 1:], moments[0, 1:]) / moments[0, 0]
    spreads = np.sqrt(np.where(scatter.diagonal() > 1e-9 * moments.diagonal()[1:], scatter.diagonal(), np.nan))
    return np.asarray(scatter[0, 1:] / spreads[0] / spreads[1:])


def _histogram(rows: np.ndarray, columns: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """As `np.histogram2d`, which would search for each value among edges that are even and start at 0."""
    size = len(edges) - 1
    row, column = (np.minimum((values * (size / edges[-1])).astype(np.int16), size - 1) for values in (rows, columns))
    return np.bincount(row * size + column, minlength=size**2).reshape(size, size)


@plot
def correlations(
    versions: Named, *, between: str = "genes", count: int = 200, scale: str = "auto", seed: int | None = 0
) -> "Figure":
    """Heat maps of the correlations between the `count` most variable genes, or between as many random "cells".

    The first of `versions` decides which are drawn, and their order.
    """
    from scipy.cluster.hierarchy import leaves_list, linkage
    from scipy.spatial.distance import pdist

    one_of("between", between, ("genes", "cells"))
    whole_number("count", count, 2, 5000)
    data = Versions(versions, scale)
    if min(data.reference.matrix.shape) < 2:
        raise InputError("correlations need at least two cells and two genes")
    variances = gene_variances(log_normalized(data.reference.matrix, data.scale))
    genes = top(variances, count if between == "genes" else VARIABLE_GENES)
    cells = sample(data.reference.matrix.shape[0], count, generator(seed))
    chosen = (log_normalized(matrix, data.scale, genes) for matrix in data.matrices.values())
    maps = [column_correlations(values if between == "genes" else values[cells].T.tocsr()) for values in chosen]
    order = leaves_list(linkage(pdist(maps[0]), "average"))
    shades: dict[str, Any] = {"cmap": "RdBu_r", "vmin": -1, "vmax": 1}
    if between == "cells":  # all cells share the genes' means, so only a narrow range tells them apart
        shades = {"cmap": "viridis", "vmin": np.quantile(maps, 0.01), "vmax": 1}
    figure, axes = panels(len(data), size=(3.3, 3.0))
    for panel, title, r in zip(axes, data.matrices, maps, strict=True):
        image = panel.imshow(r[np.ix_(order, order)], interpolation="nearest", **shades)
        panel.set(title=title, xlabel=f"{len(order):,} {between}", xticks=[], yticks=[], frame_on=False)
    figure.colorbar(image, ax=axes, label="Pearson r", shrink=0.8)
    return figure


@plot
def violins(versions: Named, genes: GeneSelection, labels: CellValues, *, scale: str = "auto") -> "Figure":
    """A panel for each of `genes`, with its log-normalised values by label in each of `versions`."""
    from matplotlib.patches import Patch

    data = Versions(versions, scale)
    chosen = np.flatnonzero(gene_mask(genes, data.reference.annotations.var, "genes"))
    groups = data.categories(labels, "labels")
    n_groups = len(groups.categories)
    if len(chosen) > MOST_VIOLIN_GENES or n_groups > MOST_VIOLIN_LABELS:
        raise InputError(
            f"violins can show {MOST_VIOLIN_GENES} genes and {MOST_VIOLIN_LABELS} labels, "
            f"not {len(chosen):,} and {n_groups:,}"
        )
    width, shades = 0.8 / len(data), colors(len(data))
    inches = max(3.2, 1 + 0.25 * n_groups * len(data))
    figure, axes = panels(len(chosen), columns=max(1, int(13 / inches)), size=(inches, 2.8))
    for offset, (matrix, shade) in enumerate(zip(data.matrices.values(), shades, strict=True)):
        for panel, values in zip(axes, log_normalized(matrix, data.scale, chosen).toarray().T, strict=True):
            for group in range(n_groups):
                within, x = np.sort(values[groups.codes == group]), group - 0.4 + (offset + 0.5) * width
                if np.ptp(within):
                    evenly = within[np.linspace(0, len(within) - 1, min(len(within), VIOLIN_CELLS)).astype(int)]
                    parts: Any = panel.violinplot(evenly, [x], widths=width * 0.95, showextrema=False)
                    parts["bodies"][0].set(facecolor=shade, alpha=0.6)
                panel.plot(x, within.mean(), "o", color=shade, markersize=3.5, markeredgecolor="black", mew=0.5)
    for panel, gene in zip(axes, data.reference.gene_names[chosen], strict=True):
        panel.set(title=short(gene), ylabel="log expression")
        panel.set_xticks(range(n_groups), all_short(groups.categories), rotation=30, ha="right", rotation_mode="anchor")
    patches = [Patch(color=shade, alpha=0.6) for shade in shades]
    figure.legend(patches, list(data.matrices), loc="outside upper center", ncols=min(len(data), 4))
    return figure


@plot
def roc(truth: Any, versions: Named, labels: CellValues, *, threshold: float = 0.01, scale: str = "auto") -> "Figure":
    """How well each of `versions` recovers the genes that differ between the labels in `truth`, as in `de_auc`."""
    from sklearn.metrics import roc_curve

    data = Versions(versions, scale, truth)
    figure, (panel,) = panels(size=(4.4, 4.0))
    lines, names = [], []
    for (title, matrix), shade in zip(data.matrices.items(), colors(len(data)), strict=True):
        ranking = de_ranking(data.reference, matrix, labels, threshold, scale)
        lines += panel.plot(*roc_curve(*ranking)[:2], color=shade)
        names.append(f"{title} ({roc_auc(*ranking):.3f})")
    panel.plot([0, 1], [0, 1], ":", color="0.5")
    panel.set(xlabel="false positive rate", ylabel="true positive rate", title="Recovery of differential genes")
    panel.legend(lines, names, loc="lower right", title="area under the curve")
    return figure
