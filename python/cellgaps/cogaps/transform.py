"""Puts data on the scale that the model suits: its errors are normal, so it wants logarithms rather than counts."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import scipy.sparse as sp

from cellgaps.data.sparse import is_whole
from cellgaps.io.inputs import Expression, Matrix
from cellgaps.options import one_of

TransformName: TypeAlias = Literal["auto", "counts", "log1p", "none"]

_LARGEST_LOGARITHM = 50


@dataclass(frozen=True)
class Transform:
    """`counts` scales each cell to a total of `library_size` and takes log1p; `log1p` only takes log1p."""

    kind: Literal["counts", "log1p", "none"]
    library_size: float | None = None

    def __str__(self) -> str:
        if self.kind == "counts":
            return f"log1p of counts scaled to {self.library_size:,g} a cell"
        return "log1p of the values" if self.kind == "log1p" else "the values as given"

    def apply(self, matrix: Matrix) -> Matrix:
        """`matrix` must still have all its genes, since they make up a cell's total."""
        if self.kind == "none":
            return matrix
        if self.library_size is None:
            values = matrix.data.astype(np.float32)
        else:
            totals = _cell_totals(matrix)
            scales = self.library_size / np.where(totals > 0, totals, self.library_size)
            values = np.repeat(scales.astype(np.float32), np.diff(matrix.indptr))
            values *= matrix.data
        return sp.csr_matrix((np.log1p(values, out=values), matrix.indices, matrix.indptr), matrix.shape)


def choose_transform(
    asked: "TransformName | Transform", expression: Expression, *, has_uncertainty: bool = False
) -> Transform:
    if isinstance(asked, Transform):
        return asked
    matrix = expression.matrix
    kind = one_of("transform", asked, ("auto", "counts", "log1p", "none"))
    if kind == "auto":
        if has_uncertainty:
            kind = "none"
        elif expression.holds_imputed_counts or is_whole(matrix):
            kind = "counts"
        else:
            kind = "log1p" if matrix.data.max() > _LARGEST_LOGARITHM else "none"
    if kind != "counts":
        return Transform(kind)
    totals = _cell_totals(matrix)
    return Transform(kind, float(np.median(totals[totals > 0])))


def _cell_totals(matrix: Matrix) -> np.ndarray:
    return np.asarray(matrix.sum(axis=1), np.float64).ravel()
