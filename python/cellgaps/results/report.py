"""One web page that says what a fit's patterns are, and whether they can be trusted."""

import warnings
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from cellgaps import plot
from cellgaps._native import __version__
from cellgaps.data.expression import Expression
from cellgaps.errors import InputError
from cellgaps.extras import require
from cellgaps.forks import require_polars
from cellgaps.io.atomic import atomic_output, check_output
from cellgaps.io.files import FilePath
from cellgaps.io.inputs import Data, as_expression
from cellgaps.io.kinds import check_replaceable
from cellgaps.io.ledger import one_call
from cellgaps.io.side.labels import GeneSets
from cellgaps.patterns.anova import UntestableError
from cellgaps.patterns.association import Covariates, associate, covariate_table
from cellgaps.patterns.enrichment import Method, enrich
from cellgaps.patterns.evidence import MIN_FOLD, pattern_shares
from cellgaps.patterns.fit import Fit
from cellgaps.patterns.markers import Q_VALUE, Ranking
from cellgaps.patterns.naming import gene_symbols
from cellgaps.patterns.suggestions import names_from
from cellgaps.plot.cell_weights import MAX_GROUPS, grouping, usual_basis
from cellgaps.results import page

MAX_PLOTTED = 40
IN_USE = 0.1
"""A cell counts as using a pattern that makes at least this share of it."""
_N_GENES = 10
_N_SETS = 3


@one_call()
def report(
    fit: Fit,
    path: FilePath,
    *,
    gene_sets: GeneSets | None = None,
    method: Method | None = None,
    groups: "Covariates | None" = None,
    basis: str | None = None,
    data: "Data | None" = None,
    layer: str | None = None,
) -> None:
    """Writes one .html file, which needs no network and runs no script.

    Args:
        gene_sets, method: Adds what `enrich` finds.
        groups: One or a list of the columns of obs, or a value for each cell. Adds the weights by group for each, and
            the first sorts the heat maps.
        basis: The embedding in obsm to draw on. By default UMAP, t-SNE or PCA, or else a t-SNE of the cell weights.
        data, layer: What was fitted. Adds the residuals, and puts observed values in the heat map of markers.
    """
    if (gene_sets is None and method is not None) or (data is None and layer is not None):
        raise InputError("method needs gene_sets, and layer needs data")
    path = check_output(path, fit.source)
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"cannot write {path}: a report's name must end in .html")
    check_replaceable(path, "report")
    require("matplotlib", "a report")
    require_polars()
    table = pd.DataFrame() if groups is None else covariate_table(groups, fit.annotations.obs, "groups")
    groupings = [values for _, values in table.items()]
    expression, first = None if data is None else as_expression(data, layer=layer), next(iter(groupings), None)
    is_named = _labels(fit) == fit.pattern_names
    fit = replace(fit, pattern_names=_labels(fit))
    # Names rest on the calibrated test, whichever method is shown.
    calibrated = None if gene_sets is None else enrich(fit, gene_sets)
    enriched = calibrated if gene_sets is None or method in (None, "specific") else enrich(fit, gene_sets, method)
    summary = _summary(fit, groupings, None if is_named else list(names_from(fit, calibrated).values()))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        sections = {
            "Summary": summary,
            "Cells": _cells(fit, groupings, basis),
            "Batches": _batches(fit),
            "Markers": _markers(fit, expression, first),
            "Gene sets": [] if enriched is None else _gene_sets(fit, enriched),
            "Number of patterns": _choice(fit),
            "Convergence": _convergence(fit),
            "Residuals": [] if expression is None else _residuals(fit, expression, first),
        }
    text = page.document("Expression programmes", _opening(fit), {name: s for name, s in sections.items() if s})
    with atomic_output(path) as draft:
        draft.write_text(text, encoding="utf-8")


def _labels(fit: Fit) -> list[str]:
    """Patterns that the user has not named go by their number and first genes."""
    if [name.lower() for name in fit.pattern_names] != [f"pattern_{at + 1}" for at in range(fit.n_patterns)]:
        return fit.pattern_names
    return [f"{number}: {name}" for number, name in enumerate(names_from(fit, None).values(), 1)]


def _opening(fit: Fit) -> list[str]:
    size = f"{fit.n_patterns} patterns in {len(fit.cell_mean):,} cells and {len(fit.gene_mean):,} genes"
    facts = [f"{size}, fitted to {fit.transform}."]
    if fit.diagnostics.converged is not None:
        facts.append(f"The model is {fit.model!r}, and the seed is {fit.seed}.")
    if fit.cell_totals is not None and (fit.empty_cells.any() or fit.empty_genes.any()):
        facts.append(
            f"{fit.empty_genes.sum():,} genes and {fit.empty_cells.sum():,} cells are empty, and enter no test."
        )
    if fit.n_patterns > MAX_PLOTTED:
        facts.append(f"Plots show the first {MAX_PLOTTED} patterns.")
    return [
        page.paragraph(f"{' '.join(facts)} Written by cellgaps {__version__}."),
        page.paragraph(fit.diagnostics.verdict, "good" if fit.diagnostics.is_sound else "bad"),
    ]


def _summary(fit: Fit, groupings: "list[pd.Series[Any]]", suggested: list[str] | None) -> list[str]:
    """Names are `suggested` only for patterns that the user has not named."""
    symbols, shares, known = gene_symbols(fit.annotations.var), pattern_shares(fit), ~fit.empty_cells
    columns: dict[str, Any] = {
        "#": range(1, fit.n_patterns + 1),
        "suggested name" if suggested else "name": suggested or fit.pattern_names,
        "top genes": [", ".join(symbols[rows[:_N_GENES]]) for rows in Ranking(fit).orders],
        "cells using it": [f"{part:.1%}" for part in (shares[known] >= IN_USE).sum(axis=0) / max(known.sum(), 1)],
    }
    for values in groupings:
        codes, labels = grouping(fit, values)
        means = pd.DataFrame(shares[known]).groupby(codes[known]).mean()
        highest = (column.nlargest(2).items() for _, column in means.items())
        texts = [", ".join(f"{labels[int(str(code))]} {share:.0%}" for code, share in pair) for pair in highest]
        columns[f"highest in {values.name}"] = texts
    columns["how sure"] = fit.patterns["trust"]
    note = f"A cell uses a pattern that makes {IN_USE:.0%} of it or more."
    note += " Beside each group is the pattern's mean share of its cells." * bool(groupings)
    return [page.table(pl.DataFrame(columns)), page.paragraph(note)]


def _cells(fit: Fit, groupings: "list[pd.Series[Any]]", basis: str | None) -> list[str]:
    shown, where = fit.pattern_names[:MAX_PLOTTED], basis or usual_basis(fit) or "a map made from those weights"
    figure = plot.pattern_embedding(fit, basis, patterns=shown)
    parts = [page.paragraph(f"The cell weights, on {where}."), page.picture(figure, "Weights on the embedding")]
    for values in groupings:
        figure = plot.pattern_weights(fit, values, patterns=shown)
        parts += [page.heading(f"By {values.name}"), page.picture(figure, f"Weights by {values.name}")]
        with suppress(UntestableError):
            found = associate(fit, values, kind="groups")
            columns = ["effect", "highest"]
            note = "Effect is the share of a pattern's variance that the groups explain."
            if (unit := found["unit"][0]) != "cells" and not found["q_value"].has_nulls():
                note, columns = f"{note} The test takes each {unit} as one replicate.", [*columns, "q_value"]
            found = found.with_columns(pl.col("effect").round(2))
            parts += [page.paragraph(note), page.table(found.select("pattern", *columns))]
    return parts


def _batches(fit: Fit) -> list[str]:
    if fit.batches is None or fit.batch_effects is None or len(fit.batch_names) < 2:
        return []
    note = "The batches differ no more than by chance, so the model gave them no effects."
    sizes = np.bincount(np.asarray(fit.batch_codes), minlength=len(fit.batch_names))
    columns: dict[str, Any] = {"batch": fit.batch_names, "cells": sizes}
    if (fit.batch_effects != 1).any():
        note = "Each batch multiplies each gene by a factor, which is kept apart from the patterns and the markers."
        symbols, logs = gene_symbols(fit.annotations.var), np.log(fit.batch_effects)
        expression = Ranking(fit).evidence.expression
        columns["typical factor"] = np.exp(np.average(np.abs(logs), axis=0, weights=expression))
        for title, sign in (("most raised", 1), ("most lowered", -1)):
            best = np.argsort(-sign * logs, axis=0, kind="stable")[:5].T
            columns[title] = [
                [f"{symbols[row]} ({np.exp(logs[row, at]):.2g}×)" for row in rows] for at, rows in enumerate(best)
            ]
    parts = [page.paragraph(note), page.table(pl.DataFrame(columns))]
    if len(fit.batch_names) <= MAX_GROUPS:
        figure = plot.pattern_weights(fit, fit.batches, patterns=fit.pattern_names[:MAX_PLOTTED])
        advice = "A pattern that only some batches use is a type or state that the others lack, or a remaining effect."
        parts += [page.paragraph(advice), page.picture(figure, "Weights by batch")]
    return parts


def _markers(fit: Fit, expression: Expression | None, groups: "pd.Series[Any] | None") -> list[str]:
    ranking, symbols = Ranking(fit), gene_symbols(fit.annotations.var)
    if not any(map(len, ranking.orders[:MAX_PLOTTED])):
        return []
    found, folds = ranking.markers(), np.exp2(ranking.evidence.log2_fold)
    best = [[f"{symbols[row]} ({folds[row, at]:.1f}×)" for row in rows[:_N_GENES]] for at, rows in enumerate(found)]
    table = {"pattern": fit.pattern_names, "markers": list(map(len, found)), "first, with their folds": best}
    heatmap = plot.marker_heatmap(fit, expression, groups=groups, patterns=fit.pattern_names[:MAX_PLOTTED])
    note = f"A marker is over {MIN_FOLD} times as high in its pattern as in the others, at q ≤ {Q_VALUE}."
    return [
        page.paragraph(note),
        page.table(pl.DataFrame(table, schema_overrides={"first, with their folds": pl.List(pl.String)})),
        page.picture(heatmap, "Heat map of the top genes"),
    ]


def _gene_sets(fit: Fit, enriched: pl.DataFrame) -> list[str]:
    plotted = enriched.filter(pl.col("pattern").is_in(fit.pattern_names[:MAX_PLOTTED]))
    best = enriched.group_by("pattern", maintain_order=True).head(_N_SETS).filter(pl.col("q_value") <= Q_VALUE)
    columns = ("pattern", "gene_set", "size", "fold", "q_value", pl.col("genes").list.head(8))
    method = enriched["method"][0]
    how = "against random genes of like expression" if method == "specific" else f"by the method {method}"
    note = f"{enriched['gene_set'].n_unique():,} sets were tested {how}. The table has the best with q ≤ {Q_VALUE}."
    return [
        page.paragraph(note),
        *([page.table(best.select(columns))] if len(best) else []),
        page.picture(plot.enrichment(plotted), "The best gene sets of each pattern"),
    ]


def _choice(fit: Fit) -> list[str]:
    if fit.choice is None:
        return []
    picture = page.picture(plot.pattern_choice(fit.choice), "Error and stability for each number of patterns")
    return [page.paragraph(fit.choice.rule), picture, page.table(fit.choice.table)]


def _convergence(fit: Fit) -> list[str]:
    found, parts = fit.diagnostics, []
    if found.converged is not None:
        figures = f"The misfit ({fit.misfit_name.replace('_', '-')}) is {found.misfit_per_entry:.3g} for each entry."
        if fit.settled is None:
            figures += f" Its split R-hat is {found.r_hat:.3f}, over {found.effective_samples:.0f} effective samples."
        else:
            figures += f" The SDs include how far the patterns moved in {fit.n_samples} refits of resampled cells."
        parts += [page.paragraph(figures), *([page.table(found.chains)] if len(found.chains) > 1 else [])]
    return parts + ([page.picture(plot.trace(fit), "Traces of the chain")] if len(fit.trace) else [])


def _residuals(fit: Fit, expression: Expression, groups: "pd.Series[Any] | None") -> list[str]:
    return [
        page.paragraph(
            "These are for each pattern's top genes, in units of the model's noise. Bands are what it missed."
        ),
        page.picture(plot.residuals(fit, expression, groups=groups), "Heat map of the residuals"),
    ]
