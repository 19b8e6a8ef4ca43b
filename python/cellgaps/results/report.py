"""One web page that says whether a fit can be trusted, and what its patterns are."""

import warnings

import polars as pl

from cellgaps import plot
from cellgaps._native import __version__
from cellgaps.data.expression import Expression
from cellgaps.errors import InputError
from cellgaps.extras import require
from cellgaps.io.atomic import atomic_output, check_output
from cellgaps.io.files import FilePath
from cellgaps.io.inputs import Data, as_expression
from cellgaps.io.kinds import check_replaceable
from cellgaps.io.ledger import one_call
from cellgaps.io.side.labels import CellValues, GeneSets
from cellgaps.patterns.enrichment import Method, enrich
from cellgaps.patterns.fit import Fit
from cellgaps.patterns.markers import markers, top_genes
from cellgaps.results import page

MAX_PLOTTED = 40
_N_GENES = 12
_N_SETS = 3
_EMBEDDINGS = ("X_umap", "X_tsne", "X_pca")


@one_call()
def report(
    fit: Fit,
    path: FilePath,
    *,
    gene_sets: GeneSets | None = None,
    method: Method | None = None,
    groups: "CellValues | None" = None,
    basis: str | None = None,
    data: "Data | None" = None,
    layer: str | None = None,
) -> None:
    """Writes one .html file, which needs no network and runs no script.

    Args:
        gene_sets, method: Adds what `enrich` finds.
        groups: A column of obs, or a value for each cell. Adds the weights by group, and sorts the heat maps.
        basis: The embedding in obsm to draw the patterns on. By default UMAP, t-SNE or PCA, if there is one.
        data, layer: What was fitted. Adds the residuals, and puts observed values in the heat map of markers.
    """
    if (gene_sets is None and method is not None) or (data is None and layer is not None):
        raise InputError("method needs gene_sets, and layer needs data")
    path = check_output(path, fit.source)
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"cannot write {path}: a report's name must end in .html")
    check_replaceable(path, "report")
    require("matplotlib", "a report")
    expression = None if data is None else as_expression(data, layer=layer)
    enriched = None if gene_sets is None else enrich(fit, gene_sets, method or "z")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        sections = {
            "Patterns": _patterns(fit),
            "Cells": _cells(fit, groups, basis),
            "Markers": _markers(fit, expression, groups),
            "Gene sets": [] if enriched is None else _gene_sets(fit, enriched),
            "Number of patterns": _choice(fit),
            "Convergence": _convergence(fit),
            "Residuals": [] if expression is None else _residuals(fit, expression, groups),
        }
    text = page.document("Expression programmes", _opening(fit), {name: s for name, s in sections.items() if s})
    with atomic_output(path) as draft:
        draft.write_text(text, encoding="utf-8")


def _opening(fit: Fit) -> list[str]:
    facts = (
        f"{fit.n_patterns} patterns in {len(fit.cell_mean):,} cells and {len(fit.gene_mean):,} genes, fitted to"
        f" {fit.transform}."
    )
    if fit.diagnostics.converged is not None:
        facts += f" {fit.settings.n_iterations:,} iterations in each phase, seed {fit.seed}."
    if fit.n_patterns > MAX_PLOTTED:
        facts += f" Plots show the first {MAX_PLOTTED} patterns."
    is_sound = fit.diagnostics.converged and not fit.patterns["empty"].any()
    return [
        page.paragraph(f"{facts} Written by cellgaps {__version__}."),
        page.paragraph(fit.diagnostics.verdict, "good" if is_sound else "bad"),
    ]


def _patterns(fit: Fit) -> list[str]:
    top = top_genes(fit, _N_GENES).group_by("pattern").agg(top_genes="gene")
    table = fit.patterns.join(top, "pattern", "left", maintain_order="left")
    note = "Share is the part of the fitted matrix that a pattern makes. Top genes are both heavy and particular to it."
    if len(fit.diagnostics.chains) > 1:
        note += " Stability is its mean correlation with its partners in the other chains."
    else:
        table = table.drop("found_by", strict=False)
    return [page.paragraph(note), page.table(table)]


def _cells(fit: Fit, groups: "CellValues | None", basis: str | None) -> list[str]:
    parts, shown = [], fit.pattern_names[:MAX_PLOTTED]
    if groups is not None:
        parts.append(page.picture(plot.pattern_weights(fit, groups, patterns=shown), "Weights by group"))
    if basis := basis or next((key for key in _EMBEDDINGS if key in fit.annotations.obsm), None):
        figure = plot.pattern_embedding(fit, basis, patterns=shown)
        parts += [page.paragraph(f"Cell weights on {basis}."), page.picture(figure, "Weights on the embedding")]
    return parts


def _markers(fit: Fit, expression: Expression | None, groups: "CellValues | None") -> list[str]:
    found = markers(fit)
    if found.is_empty():
        return []
    table = found.group_by("pattern", maintain_order=True).agg(markers=pl.len(), best=pl.col("gene").head(_N_GENES))
    heatmap = plot.marker_heatmap(fit, expression, groups=groups, patterns=fit.pattern_names[:MAX_PLOTTED])
    return [
        page.paragraph("A marker has nearly all its weight in one pattern, however small that weight is."),
        page.table(table),
        page.picture(heatmap, "Heat map of the markers"),
        page.picture(plot.z_scores(fit), "Genes whose weight is clearly above zero"),
    ]


def _gene_sets(fit: Fit, enriched: pl.DataFrame) -> list[str]:
    plotted = enriched.filter(pl.col("pattern").is_in(fit.pattern_names[:MAX_PLOTTED]))
    best = enriched.group_by("pattern", maintain_order=True).head(_N_SETS).filter(pl.col("q_value") <= 0.05)
    columns = ("pattern", "gene_set", "size", "fold", "q_value", pl.col("genes").list.head(8))
    return [
        page.paragraph(
            f"Sets tested: {enriched['gene_set'].n_unique():,}. The table has each pattern's best with q ≤ 0.05."
        ),
        page.picture(plot.enrichment(plotted), "The best gene sets of each pattern"),
        *([page.table(best.select(columns))] if len(best) else []),
    ]


def _choice(fit: Fit) -> list[str]:
    if fit.choice is None:
        return []
    picture = page.picture(plot.pattern_choice(fit.choice), "Error and stability for each number of patterns")
    return [page.paragraph(fit.choice.rule), picture, page.table(fit.choice.table)]


def _convergence(fit: Fit) -> list[str]:
    found, parts = fit.diagnostics, []
    if found.converged is not None:
        figures = (
            f"Chi-square per entry {found.misfit_per_entry:.3g}; split R-hat {found.r_hat:.3f};"
            f" effective sample size {found.effective_samples:.0f}."
        )
        parts += [page.paragraph(figures), *([page.table(found.chains)] if len(found.chains) > 1 else [])]
    return parts + ([page.picture(plot.trace(fit), "Traces of the chain")] if len(fit.trace) else [])


def _residuals(fit: Fit, expression: Expression, groups: "CellValues | None") -> list[str]:
    return [
        page.paragraph("For each pattern's heaviest genes, in units of the default uncertainty."),
        page.picture(plot.residuals(fit, expression, groups=groups), "Heat map of the residuals"),
    ]
