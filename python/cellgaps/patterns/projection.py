"""Carries known patterns over to other cells, or to other genes, by sampling one factor while the other is held."""

import logging
from dataclasses import fields, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from cellgaps.cogaps.settings import FitOptions, NormalSettings
from cellgaps.data.expression import Expression
from cellgaps.data.names import Names, are_real, positions, some
from cellgaps.errors import InputError
from cellgaps.options import RunOptions
from cellgaps.patterns.fit import AnyFit, Fit
from cellgaps.patterns.fitting import fit_patterns
from cellgaps.patterns.naming import mismatch_advice, n_shared, namings
from cellgaps.patterns.rescale import like_fitted
from cellgaps.running.execution import Execution

log = logging.getLogger("cellgaps")

DEFAULT_ITERATIONS = 2000
MIN_COVERAGE = 0.1
LOW_COVERAGE = 0.5


def project(
    fit: AnyFit, expression: Expression, gene_key: str | None, transform: Any, options: dict[str, Any]
) -> AnyFit:
    """See `Factorization.project`."""
    _check_options(fit, options, "mask_var")
    rows = _rows_in_fit(fit, expression, gene_key)
    shared = rows >= 0
    rows = rows[shared]
    coverage = _coverage(fit, rows)
    if transform is None:
        expression, transform = like_fitted(fit, expression, shared), fit.transform
    held = {"transform": transform, "mask_var": shared, "fixed_genes": fit.gene_mean[rows], "earlier": (fit, rows)}
    projected = _refit(fit, expression, options, **held)
    by_pattern = pl.DataFrame([*projected.diagnostics.patterns, pl.Series("coverage", coverage)])
    diagnostics = replace(projected.diagnostics, patterns=by_pattern)
    known: dict[str, Any] = {"gene_sd": fit.gene_sd[rows], "top_share": fit.top_share[rows]}
    known["marker_evidence"] = fit.marker_evidence and fit.marker_evidence.take(rows)
    return replace(projected, **known, diagnostics=diagnostics)


def project_genes(fit: AnyFit, expression: Expression, options: dict[str, Any]) -> AnyFit:
    """See `Factorization.project_genes`."""
    _check_options(fit, options)
    cells = positions(expression.cell_names, len(expression.cell_names), fit.cell_names, "data", "cell")
    if not np.array_equal(cells, np.arange(len(expression.cell_names))):
        expression = replace(
            expression, values=expression.matrix[cells], annotations=expression.to_anndata()[cells].copy()
        )
    if options.get("transform") is None:
        shared = expression.gene_names.isin(fit.gene_names)
        expression, options["transform"] = like_fitted(fit, expression, shared), fit.transform
    if fit.batches is not None:
        options.setdefault("batch_key", fit.batches)
    return replace(_refit(fit, expression, options, fixed_cells=fit.cell_mean), cell_sd=fit.cell_sd)


def _check_options(fit: Fit, options: dict[str, Any], *settled: str) -> None:
    """The fit decides the model and the fixed factor, and any further options that are `settled`."""
    declared = {each.name for kind in (FitOptions, RunOptions) for each in fields(kind) if each.metadata}
    if others := options.keys() - (declared - {"model", "fixed_genes", "fixed_cells", *settled}):
        raise InputError(f"a projection has no option {min(others)!r}")
    if fit.transform.kind == "to_counts" and fit.model != "counts":
        raise InputError("R's folder lacks parts of a count model, so project from the .h5ad file that `save` writes")


def _refit(fit: AnyFit, expression: Expression, options: dict[str, Any], **held: Any) -> AnyFit:
    defaults: dict[str, Any] = {"usual_iterations": DEFAULT_ITERATIONS, "model": fit.model}
    # A result from R does not record its prior.
    if isinstance(fit.settings, NormalSettings) and np.isfinite(fit.settings.alpha).all():
        defaults |= {"alpha": fit.settings.alpha, "max_mass": fit.settings.max_mass}
    running = RunOptions.among(options)
    asked = FitOptions(**defaults | {name: options[name] for name in options.keys() - running}, **held)
    with Execution(**running) as execution:
        refitted = fit_patterns(type(fit), expression, None, asked, execution)
    refitted.diagnostics.warn(stacklevel=4)
    return replace(refitted, pattern_names=fit.pattern_names)


def _rows_in_fit(fit: Fit, expression: Expression, gene_key: str | None) -> np.ndarray:
    """For each gene of `expression`, its row in the fit, or -1."""
    pairs = product(namings(fit.annotations.var).items(), namings(expression.annotations.var, gene_key).items())
    (our_column, ours), (their_column, theirs) = max(pairs, key=lambda pair: n_shared(pair[0][1], pair[1][1]))
    is_part = are_real(ours) != are_real(theirs) and (ours.isin(theirs).all() or theirs.isin(ours).all())
    if not (are_real(ours) and are_real(theirs)) and not is_part:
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


def _coverage(fit: Fit, rows: np.ndarray) -> np.ndarray:
    weights = fit.gene_mean if fit.gene_influence is None else fit.gene_mean * fit.gene_influence[:, None]
    totals = weights.sum(axis=0, dtype=np.float64)
    coverage = weights[rows].sum(axis=0, dtype=np.float64) / np.where(totals > 0, totals, 1)
    if (low := (coverage < LOW_COVERAGE) & (totals > 0)).any():
        names = some(np.array(fit.pattern_names)[low], 10)
        log.warning("the new data lack the genes that carry most of the weight of %s: trust those less", names)
    return np.asarray(coverage)
