"""Brings new cells to the scale of the cells that were fitted, or says why that cannot be done."""

import logging
import math
from dataclasses import replace

import numpy as np
import numpy.typing as npt

from cellgaps.data.expression import Expression
from cellgaps.data.judgement import SAMPLED_CELLS
from cellgaps.data.sparse import Matrix, cell_totals, scaled_to, with_values
from cellgaps.errors import InputError
from cellgaps.patterns.fit import Fit

log = logging.getLogger("cellgaps")

_FAR_ABOVE = 10
_OTHER_UNIT = 4  # totals that differ by more than this factor come from another normalisation, not from other cells


def like_fitted(fit: Fit, new: Expression, shared: npt.NDArray[np.bool_]) -> Expression:
    """`new` in the form that `fit.transform` was given. `shared` marks those of its genes that were fitted."""
    found, fitted = new.scale, fit.transform.input_scale
    if fit.transform.kind == "to_counts":
        if not found.holds_counts and (fitted is None or fitted.holds_counts):
            raise _mismatch(found, "counts")
        return new
    if fit.transform.kind == "counts":
        check_all_genes(fit, shared)
        return new if found.is_linear else replace(new, values=_linear(new, new.matrix))
    if fitted is None or any(scale.kind == "log" and scale.base is None for scale in (found, fitted)):
        largest = (fit.gene_mean.max(axis=0) * fit.cell_mean.max(axis=0)).max()
        is_far_above = found.is_linear and new.matrix.data.max() > _FAR_ABOVE * largest
        if is_far_above if fit.transform.kind == "none" else found.kind not in ("scaled", "other"):
            raise _mismatch(found, fitted or fit.transform)
        return new

    total = None
    if fitted.has_equal_totals and (found.kind == "counts" or found.has_equal_totals):
        total = None if math.isclose(found.total or 0, fitted.total or 0, rel_tol=0.01) else fitted.total
    elif (found.kind == "counts") != (fitted.kind == "counts"):
        raise _mismatch(found, fitted)
    elif fitted.total and found.total:  # either side may have lost genes, so the totals only bound each other
        in_shared = np.median(cell_totals(_linear(new, new.rows.sample(SAMPLED_CELLS)[:, shared])))
        share_of_genes = min(len(shared) / (fit.given.n_genes if fit.given else len(fit.gene_mean)), 1)
        if not in_shared / _OTHER_UNIT < fitted.total < _OTHER_UNIT * found.total / share_of_genes:
            raise _mismatch(*(f"{scale} (about {scale.total:,.0f} to a cell)" for scale in (found, fitted)))
    if not total and (found.is_linear, found.base) == (fitted.is_linear, fitted.base):
        return new
    log.info("bringing the new data from %s to the scale of the fitted data", found)
    linear = _linear(new, new.matrix)
    if total:
        check_all_genes(fit, shared)
        linear = scaled_to(linear, total)
    return replace(new, values=with_values(linear, fitted.from_linear(linear.data)))


def check_all_genes(fit: Fit, shared: npt.NDArray[np.bool_]) -> None:
    """A cell's library size is wrong once the cell has been cut down to the fitted genes."""
    if shared.all() and fit.given and len(fit.gene_mean) < fit.given.n_genes:
        raise InputError(
            f"the new data hold only fitted genes, but the fit's library sizes counted all {fit.given.n_genes:,}. Give"
            " the new cells with all their genes, or pass transform=fit.transform to use these genes' totals."
        )


def _linear(expression: Expression, rows: Matrix) -> Matrix:
    return with_values(rows, expression.scale.to_linear(rows.data))


def _mismatch(found: object, fitted: object) -> InputError:
    return InputError(
        f"the fit is of {fitted}, but the new data are {found}. Normalise them as the fitted data were. If they have"
        " been misjudged, state their scale=, or pass transform=fit.transform to take them as they are."
    )
