"""The few things that the metrics do to sparse expression, none of which makes it dense as a whole."""

from collections.abc import Iterator
from typing import Any, Protocol, runtime_checkable

import numpy as np
import numpy.typing as npt
import scipy.sparse as sp

from cellgaps.data.annotated import annotations_of, matrix_of
from cellgaps.data.expression import Expression
from cellgaps.data.names import positions
from cellgaps.data.scale import Scale
from cellgaps.data.sparse import Matrix, with_values
from cellgaps.errors import InputError
from cellgaps.io.files import reading_any
from cellgaps.io.inputs import as_expression
from cellgaps.io.read import as_anndata
from cellgaps.metrics.checks import Codes, Floats

BLOCK_ENTRIES = 2**20


@runtime_checkable
class Imputed(Protocol):
    """What the metrics need of an `Imputation`, which lies in a later layer."""

    matrix: Matrix

    def to_anndata(self, *, copy: bool) -> Any: ...


def scale_of(expression: Expression, stated: Any) -> Scale:
    """By the rule of `impute`, except that the matrix may be all zeros."""
    return as_expression(expression, scale=stated).scale if expression.matrix.nnz else Scale("other")


def linear(matrix: Matrix, scale: Scale) -> Matrix:
    return with_values(matrix, scale.to_linear(matrix.data))


def any_matrix(values: Any, name: str, like: Expression | None = None) -> Expression:
    """Finite values of either sign, from an Imputation or any kind of data, in the order of `like`'s names."""
    try:
        found = values if isinstance(values, Expression) else _unchecked(values)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    if not np.isfinite(found.matrix.data).all():
        raise InputError(f"{name} has NaN or infinite values")
    if like is None:
        return found
    matrix, (n_cells, n_genes) = found.matrix, found.matrix.shape
    if not found.cell_names.equals(like.cell_names):
        matrix = matrix[positions(found.cell_names, n_cells, like.cell_names, name, "cell")]
    if not found.gene_names.equals(like.gene_names):
        matrix = matrix[:, positions(found.gene_names, n_genes, like.gene_names, name, "gene")]
    return Expression(matrix, like.annotations)


def _unchecked(values: Any) -> Expression:
    with reading_any(values) as source:
        annotated = values.to_anndata(copy=False) if isinstance(values, Imputed) else as_anndata(source or values)
    return Expression(matrix_of(annotated, None), annotations_of(annotated, None))


def estimate_of(values: Any, name: str, like: Expression | None = None) -> Expression:
    """As `any_matrix`, with negative values, which some imputers leave, counted as zero."""
    found = any_matrix(values, name, like)
    return found if found.matrix.data.min(initial=0) >= 0 else Expression(found.matrix.maximum(0), found.annotations)


def entries_where(matrix: Matrix, values: npt.NDArray[Any]) -> Matrix:
    """A new matrix with `values` at the places of `matrix`, less the zeros among them."""
    chosen = with_values(matrix, values.astype(matrix.dtype, copy=False)).copy()
    chosen.eliminate_zeros()
    return chosen


def totals(matrix: Matrix) -> Floats:
    return np.asarray(matrix @ np.ones(matrix.shape[1], matrix.dtype))


def size_factors(matrix: Matrix) -> Floats:
    """Each cell's total over the median total. An empty cell has 1."""
    sums = totals(matrix)
    return np.where(sums > 0, sums / np.median(sums[sums > 0]), 1) if sums.any() else np.ones_like(sums)


def divided(matrix: Matrix, by_cell: Floats) -> Matrix:
    divisors = np.repeat(by_cell.astype(matrix.dtype), np.diff(matrix.indptr))
    return with_values(matrix, np.divide(matrix.data, divisors, out=divisors))


def log_normalized(matrix: Matrix, scale: Scale, genes: Codes | None = None) -> Matrix:
    """log1p of the linear values at the median cell's total. Logarithms are taken as they are."""
    if scale.kind == "log":
        return matrix if genes is None else matrix[:, genes]
    matrix = linear(matrix, scale)
    scaled = divided(matrix if genes is None else matrix[:, genes], size_factors(matrix))
    np.log1p(scaled.data, out=scaled.data)
    return scaled


def gene_variances(matrix: Matrix) -> Floats:
    weights = np.full(matrix.shape[0], 1 / matrix.shape[0], matrix.dtype)
    return np.asarray(weights @ with_values(matrix, np.square(matrix.data)) - np.square(weights @ matrix))


def top(scores: Floats, count: int) -> Codes:
    """The positions of the highest scores, in ascending order of position."""
    return np.sort(np.argsort(-scores, kind="stable")[:count])


def membership(codes: Codes) -> Matrix:
    """Groups x cells, so that a product with it sums within each group."""
    return sp.csr_matrix((np.ones(len(codes)), (codes, np.arange(len(codes)))))


def row_slices(shape: tuple[int, int], entries: int = BLOCK_ENTRIES) -> Iterator[slice]:
    step = max(1, entries // shape[1])
    return (slice(start, start + step) for start in range(0, shape[0], step))


def values_at(matrix: Matrix, places: Matrix) -> Floats:
    """The values of `matrix` at the stored entries of `places`, in their order."""
    found = []
    for rows in row_slices(matrix.shape):
        wanted = places.indptr[rows.start : rows.stop + 1]
        row_of = np.repeat(np.arange(len(wanted) - 1), np.diff(wanted))
        found.append(matrix[rows].toarray()[row_of, places.indices[wanted[0] : wanted[-1]]])
    return np.concatenate(found)


def column_correlations(matrix: Matrix) -> Floats:
    """Pearson's r between the columns. A constant column has 0 with every column."""
    first = matrix[0].toarray().astype(np.float64)  # a shift that leaves a constant column exactly zero
    products, sums = np.zeros((matrix.shape[1], matrix.shape[1])), np.zeros(matrix.shape[1])
    for rows in row_slices(matrix.shape, 4 * BLOCK_ENTRIES):
        block = matrix[rows].toarray() - first
        products += block.T @ block
        sums += block.sum(axis=0)
    products -= np.outer(sums, sums / matrix.shape[0])
    spread = np.sqrt(np.where(products.diagonal() > 0, products.diagonal(), np.inf))
    return np.asarray(products / np.outer(spread, spread))


def above_diagonal(square: Floats) -> Floats:
    return np.asarray(square[~np.tri(len(square), dtype=bool)])
