"""Carries known patterns over to other cells, or to other genes, by sampling one factor while the other is held."""

import logging
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import polars as pl

import cellgaps
from cellgaps.cogaps.transform import Transform, TransformName, choose_transform
from cellgaps.data.names import Names, are_real, positions, some
from cellgaps.errors import InputError
from cellgaps.io.inputs import Data, Expression, as_expression
from cellgaps.io.storable import receiver_of_key
from cellgaps.patterns.naming import mismatch_advice, n_shared, namings

if TYPE_CHECKING:
    from cellgaps.results.factorization import Factorization

log = logging.getLogger("cellgaps")

DEFAULT_ITERATIONS = 2000
MIN_COVERAGE = 0.1
LOW_COVERAGE = 0.5
_FAR_ABOVE = 10


def project(
    fit: "Factorization",
    data: Data,
    *,
    layer: str | None = None,
    gene_key: str | None = None,
    transform: TransformName | Transform | None = None,
    key_added: str | None = None,
    **options: Any,
) -> "Factorization":
    """The weights of new cells in these patterns, with their SDs, on the scale of the fitted cells' weights.

    The result holds the new cells and the genes that both sides have. Its `.patterns["coverage"]` is the share of each
    pattern's gene weight that those genes carry. The SDs take the gene weights as known.

    Args:
        data: The new cells, as raw as the fitted ones were (or normalised to the same total), with all their genes.
        gene_key: The column of the new var that names genes as the fit does. By default, whichever matches best.
        transform: By default, the fit's own.
        options: Those of `factorize`, such as `n_iterations` (2,000), `uncertainty`, `seed` and `threads`.
    """
    receiver = receiver_of_key(data, key_added, layer)
    expression = as_expression(data, layer=layer)
    rows = _rows_in_fit(fit, expression, gene_key)
    shared = rows >= 0
    rows = rows[shared]
    coverage = _coverage(fit, rows)
    scale = _stored_transform(fit, expression) if transform is None else transform
    if transform is None and shared.all():
        _check_library_sizes(fit)
    projected = _refit(fit, expression, options, transform=scale, mask_var=shared, fixed_genes=fit.gene_mean[rows])
    by_pattern = pl.DataFrame([*projected.diagnostics.patterns, pl.Series("coverage", coverage)])
    projected = replace(
        projected,
        gene_sd=fit.gene_sd[rows],
        top_share=fit.top_share[rows],
        diagnostics=replace(projected.diagnostics, patterns=by_pattern),
    )
    if receiver is not None and key_added is not None:
        projected._add_to(receiver, key_added, shared)
    return projected


def project_genes(fit: "Factorization", data: Data, *, layer: str | None = None, **options: Any) -> "Factorization":
    """After a fit on some genes: the same patterns and cell weights, with weights for every gene of `data`.

    `data` holds the fitted cells, as raw as `factorize` got them. The `options` are as for `project`.
    """
    expression = as_expression(data, layer=layer)
    cells = positions(expression.cell_names, len(expression.cell_names), fit.cell_names, "data", "cell")
    if not np.array_equal(cells, np.arange(len(expression.cell_names))):
        expression = Expression(expression.matrix[cells], expression.to_anndata()[cells].copy(), expression.source)
    scale = options.pop("transform", None) or _stored_transform(fit, expression)
    return replace(_refit(fit, expression, options, transform=scale, fixed_cells=fit.cell_mean), cell_sd=fit.cell_sd)


def _refit(fit: "Factorization", expression: Expression, options: dict[str, Any], **held: Any) -> "Factorization":
    defaults: dict[str, Any] = {"n_iterations": DEFAULT_ITERATIONS}
    if np.isfinite(fit.settings.alpha).all():  # a result from R does not record its prior
        defaults |= {"alpha": fit.settings.alpha, "max_mass": fit.settings.max_mass}
    return replace(cellgaps.factorize(expression, **defaults | options, **held), pattern_names=fit.pattern_names)


def _rows_in_fit(fit: "Factorization", expression: Expression, gene_key: str | None) -> np.ndarray:
    """For each gene of `expression`, its row in the fit, or -1."""
    pairs = product(namings(fit.annotations.var).items(), namings(expression.annotations.var, gene_key).items())
    (our_column, ours), (their_column, theirs) = max(pairs, key=lambda pair: n_shared(pair[0][1], pair[1][1]))
    was_masked_array = not are_real(theirs) and are_real(ours) and ours.isin(theirs).all()
    if not (are_real(ours) and are_real(theirs)) and not was_masked_array:
        return np.argsort(positions(None, len(theirs), ours, "the new data", "gene"))
    rows = pd.Series(np.arange(len(ours)), ours)[_is_unique(ours)].reindex(theirs, fill_value=-1).to_numpy()
    rows = np.where(_is_unique(theirs), rows, -1)
    found = (
        f"{np.count_nonzero(rows >= 0):,} of the {len(ours):,} fitted genes ({our_column}) are in the new data"
        f" ({their_column})"
    )
    if fit.gene_mean[rows[rows >= 0]].sum() <= MIN_COVERAGE * fit.gene_mean.sum():
        raise InputError(f"only {found}: too few to project. {mismatch_advice(ours, list(theirs))}")
    log.info("%s", found)
    return rows


def _is_unique(names: Names) -> np.ndarray:
    return ~names.duplicated(keep=False)


def _coverage(fit: "Factorization", rows: np.ndarray) -> np.ndarray:
    totals = fit.gene_mean.sum(axis=0, dtype=np.float64)
    coverage = fit.gene_mean[rows].sum(axis=0, dtype=np.float64) / np.where(totals > 0, totals, 1)
    if (low := (coverage < LOW_COVERAGE) & (totals > 0)).any():
        names = some(np.array(fit.pattern_names)[low], 10)
        log.warning("the new data lack the genes that carry most of the weight of %s: trust those less", names)
    return np.asarray(coverage)


def _check_library_sizes(fit: "Factorization") -> None:
    """For new data that hold fitted genes only."""
    if fit.transform.kind == "counts" and fit.given and len(fit.gene_mean) < fit.given.n_genes:
        raise InputError(
            f"the new data hold only fitted genes, but the fit's library sizes counted all {fit.given.n_genes:,}."
            " Give the new cells with all their genes (transform=fit.transform insists)."
        )


def _stored_transform(fit: "Factorization", expression: Expression) -> Transform:
    """Refuses data that are plainly on another scale than the fitted data were."""
    looks = choose_transform("auto", expression).kind
    if fit.transform.kind == "none":
        largest_fitted = (fit.gene_mean.max(axis=0) * fit.cell_mean.max(axis=0)).max()
        is_other = looks != "none" and expression.matrix.data.max() > _FAR_ABOVE * largest_fitted
    else:
        is_other = looks == "none"
    if is_other:
        raise InputError(
            f"the fit is of {fit.transform}, but the new data look {'logged' if looks == 'none' else 'unlogged'}."
            " Give them as the fitted data were given, or say what to do with transform= (fit.transform insists)."
        )
    return fit.transform
