"""How near an estimate is to the true values. Values are compared as given: take logarithms first if you want them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import numpy.typing as npt

from cellgaps.data.names import in_order_of
from cellgaps.data.sparse import Matrix, to_csr
from cellgaps.errors import InputError
from cellgaps.io.files import is_path
from cellgaps.metrics.checks import finite, generator, same_length, sample
from cellgaps.metrics.matrices import BLOCK_ENTRIES, above_diagonal, any_matrix, column_correlations, row_slices
from cellgaps.options import one_of, whole_number


def sse(truth: Any, estimate: Any) -> float:
    """The scLRTC paper's "SSE": the square root of the summed squared errors of two vectors or matrices.

    >>> sse([1, 2, 3], [1, 5, 7])
    5.0
    """
    return float(np.sqrt(sum(np.square(x - y).sum() for x, y in _stored_pairs(*_matched(truth, estimate)))))


def pcc(truth: Any, estimate: Any) -> float:
    """Pearson's r over all the entries of two vectors or matrices. It is NaN if either is constant."""
    first, second = _matched(truth, estimate)
    if first.min() == first.max() or second.min() == second.max():
        return float("nan")
    zeros = first.shape[0] * first.shape[1]
    means = np.array([[matrix.data.sum(dtype=np.float64) / zeros] for matrix in (first, second)])
    moments = np.zeros((2, 2))
    for pairs in _stored_pairs(first, second):
        centered = pairs - means
        moments += centered @ centered.T
        zeros -= pairs.shape[1]
    moments += zeros * means * means.T
    return float(np.clip(moments[0, 1] / np.sqrt(moments[0, 0]) / np.sqrt(moments[1, 1]), -1, 1))


def correlation_agreement(
    truth: Any, estimate: Any, *, between: str = "genes", limit: int = 2000, seed: int | None = 0
) -> float:
    """Pearson's r between the true and the estimated correlations of all pairs of genes, or of `between="cells"`.

    Those that are constant in the truth are left out, and past `limit` a random sample is taken. One that is constant
    in the estimate counts as uncorrelated.
    """
    one_of("between", between, ("genes", "cells"))
    whole_number("limit", limit, 3, 20_000)
    pair = [matrix if between == "genes" else matrix.T.tocsr() for matrix in _matched(truth, estimate)]
    varying = np.flatnonzero((pair[0].max(axis=0) - pair[0].min(axis=0)).toarray())
    if len(varying) < 3:
        raise InputError(f"comparing correlations needs at least 3 {between} that vary in the truth")
    chosen = varying[sample(len(varying), limit, generator(seed))]
    return pcc(*(above_diagonal(column_correlations(matrix[:, chosen])) for matrix in pair))


def _matched(truth: Any, estimate: Any) -> tuple[Matrix, Matrix]:
    if _is_vector(truth) or _is_vector(estimate):
        known, given = finite(truth, "truth"), finite(in_order_of(truth, estimate, "estimate"), "estimate")
        same_length(truth=known, estimate=given)
        return to_csr(known[None]), to_csr(given[None])
    reference = any_matrix(truth, "truth")
    if 0 in reference.matrix.shape:
        raise InputError("truth is empty")
    return reference.matrix, any_matrix(estimate, "estimate", reference).matrix


def _is_vector(values: Any) -> bool:
    if isinstance(values, list | tuple | range):
        return not values or not np.ndim(values[0])
    return not is_path(values) and len(getattr(values, "shape", ())) == 1


def _stored_pairs(first: Matrix, second: Matrix) -> Iterator[npt.NDArray[np.float64]]:
    """Blocks of 2 x entries, of the places where either matrix is non-zero."""
    for rows in row_slices(first.shape, 4 * BLOCK_ENTRIES):
        both = (first[rows] + second[rows].astype(np.complex128) * 1j).data
        yield np.stack([both.real, both.imag])
