"""What the fit predicts for chosen genes, and how far the data lie from it."""

from collections.abc import Iterable
from math import isclose
from typing import Any

import numpy as np
import pandas as pd

from cellgaps.cogaps.counts.setup import count_rows
from cellgaps.cogaps.models import MODELS
from cellgaps.cogaps.models.normal import as_one_sigma, read_uncertainty
from cellgaps.data.expression import Expression
from cellgaps.data.names import Names, positions
from cellgaps.data.sparse import Matrix, cell_totals
from cellgaps.errors import InputError
from cellgaps.io.inputs import Data, as_expression
from cellgaps.io.side.labels import GeneSelection, gene_mask
from cellgaps.memory import require_memory
from cellgaps.patterns.fit import Fit

_SAME_TOTAL = 1e-3  # lets through values that a text file has rounded


def reconstruct(fit: Fit, genes: "GeneSelection | None" = None) -> np.ndarray:
    """The fitted values of `genes`, as cells x genes. Names keep the order given.

    The count model gives expected counts, batch effects included. The published model gives transformed values.
    """
    rows = gene_rows(fit, genes)
    require_memory(4 * len(fit.cell_mean) * len(rows), f"reconstructing {len(rows):,} genes")
    return MODELS[fit.model].fitted(fit, rows)


def residuals(
    fit: Fit,
    data: Data,
    genes: "GeneSelection | None" = None,
    *,
    layer: str | None = None,
    uncertainty: Any = None,
) -> np.ndarray:
    """(data - fit) / SD for `genes`, as cells x genes.

    The count model gives Pearson residuals. For the published model, the squares of all genes sum to `chi_square`.
    `data`, `layer` and `uncertainty` are what `factorize` was given. The stored transform is applied.
    """
    expression, rows = as_expression(data, layer=layer), gene_rows(fit, genes)
    require_memory(16 * len(fit.cell_mean) * len(rows), f"the residuals of {len(rows):,} genes")
    whole = observed(fit, expression, np.arange(len(fit.gene_mean)))
    learned = whole[~fit.empty_cells] if fit.model == "counts" else whole
    total = learned.data.sum(dtype=np.float64)
    if fit.given and fit.given.shape == learned.shape and not isclose(total, fit.given.total, rel_tol=_SAME_TOTAL):
        raise InputError(
            f"these are not the values that were fitted ({fit.transform}): give the data, with all its"
            f" {fit.given.n_genes:,} genes, and the layer that `factorize` was given"
        )
    if uncertainty is not None and fit.model == "counts":
        raise InputError("uncertainty belongs to the published model, and this fit is of the count model")
    sigma: Matrix | float | None = as_one_sigma(uncertainty)
    if sigma is None and uncertainty is not None:
        sigma = _part(read_uncertainty(uncertainty, expression), fit, expression, rows)
    return MODELS[fit.model].residuals(fit, whole[:, rows], rows, sigma)


def observed(fit: Fit, expression: Expression, rows: np.ndarray) -> Matrix:
    """The transformed data, for the fit's cells and for its genes at `rows`."""
    if fit.model != "counts":
        return _part(fit.transform.apply(expression.matrix), fit, expression, rows)
    # The very values that were fitted keep their scale, which the user may have had to state.
    totals = cell_totals(_part(expression.matrix, fit, expression, np.arange(len(fit.gene_mean))))
    are_fitted = fit.cell_totals is not None and np.allclose(
        totals * ~fit.empty_cells, fit.cell_totals, rtol=_SAME_TOTAL
    )
    counts = count_rows(expression, fit.transform.input_scale if are_fitted else None)
    return _part(counts.whole(), fit, expression, rows)


def gene_rows(fit: Fit, genes: "GeneSelection | None") -> np.ndarray:
    if isinstance(genes, str) or not isinstance(genes, Iterable):
        return np.flatnonzero(gene_mask(genes, fit.annotations.var, "genes"))
    items: Any = genes if isinstance(genes, pd.Series) else list(genes)
    mask = gene_mask(items, fit.annotations.var, "genes")
    return fit.gene_names.get_indexer(items) if isinstance(next(iter(items)), str) else np.flatnonzero(mask)


def locate(wanted: Names, among: Names, kind: str) -> np.ndarray:
    """Like `positions`, but the numbers that stand in for names match too: a masked array's genes keep theirs."""
    found = among.get_indexer(wanted)
    return found if (found >= 0).all() else positions(among, len(among), wanted, "data", kind)


def _part(matrix: Matrix, fit: Fit, expression: Expression, rows: np.ndarray) -> Matrix:
    genes = locate(fit.gene_names, expression.gene_names, "gene")[rows]
    cells = expression.cell_names
    return matrix[:, genes][positions(cells, len(cells), fit.cell_names, "data", "cell")]
