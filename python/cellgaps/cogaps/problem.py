"""What a chain is fitted to: the transformed data, the weights of its entries, and any factor that is held fixed."""

from dataclasses import dataclass, replace
from typing import Any, TypeAlias, cast

import numpy as np
import numpy.typing as npt
import scipy.sparse as sp

from cellgaps.data.names import Names, are_real, positions
from cellgaps.errors import InputError
from cellgaps.io.inputs import Expression, Matrix
from cellgaps.io.side.numbers import aligned_matrix, number_table
from cellgaps.running.checkpoint import fingerprint

Floats: TypeAlias = npt.NDArray[np.float32]

# Within these, squares and weights stay far inside single precision.
MAX_VALUE = 1e12
MIN_SIGMA = 1e-8
_SIGMA_OF_ZERO = np.float32(0.1)


@dataclass(frozen=True)
class Problem:
    """`matrix` is cells x genes. `weights` has 1/σ² for each of its stored entries, which may then include zeros."""

    matrix: Matrix
    weights: Floats | None = None
    fixed_genes: Floats | None = None
    fixed_cells: Floats | None = None
    origin: str = ""
    """Identifies the values before their transform. A logarithm's last bit differs between CPUs, and a checkpoint must
    still resume on another node."""

    def __post_init__(self) -> None:
        used = self.matrix.data if self.weights is None else self.matrix.data[self.weights > 0]
        largest = used.max(initial=0)
        if largest == 0:
            raise InputError("nothing is left to fit: every chosen gene is zero, or has infinite uncertainty")
        if largest > MAX_VALUE:
            raise InputError(
                f"the largest value, {largest:g}, is past the limit of {MAX_VALUE:g}: use transform='log1p'"
            )

    def with_uncertainty(self, sigma: Matrix) -> "Problem":
        """Takes σ from the stored entries of `sigma`. The others keep the default, max(0.1 D, 0.1)."""
        # As the imaginary part, σ joins the data in one sparse sum that keeps the entries of both.
        imaginary = np.zeros(sigma.nnz, np.complex64)
        imaginary.imag = sigma.data
        both = self.matrix.astype(np.float32) + sp.csr_matrix((imaginary, sigma.indices, sigma.indptr), sigma.shape)
        both.sort_indices()
        values, given = both.data.real.astype(np.float32), both.data.imag
        weights = np.square(1 / np.where(given > 0, given, _SIGMA_OF_ZERO * np.maximum(values, 1)))
        return replace(self, matrix=sp.csr_matrix((values, both.indices, both.indptr), both.shape), weights=weights)

    def fingerprints(self) -> dict[str, str]:
        matrix = self.matrix
        extras = {"uncertainty": self.weights, "fixed_genes": self.fixed_genes, "fixed_cells": self.fixed_cells}
        layout = np.array(matrix.shape), matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False)
        return {"data": fingerprint(*layout) + self.origin} | {
            name: fingerprint(array) for name, array in extras.items() if array is not None
        }


def read_uncertainty(source: Any, expression: Expression) -> Matrix:
    """σ for the cells and genes of `expression`, stored wherever it may differ from the default."""
    cells, genes = expression.cell_names, expression.gene_names
    sigma: Matrix
    if sp.issparse(source):
        sigma = sp.csr_matrix(cast(Matrix, source), dtype=np.float32, copy=True)
        if sigma.shape != expression.matrix.shape:
            raise InputError(f"uncertainty has the shape {sigma.shape}, and the data {expression.matrix.shape}")
        sigma.sum_duplicates()
        sigma.eliminate_zeros()
    else:
        dense = aligned_matrix(source, cells, genes, "uncertainty")
        listed = dense != _SIGMA_OF_ZERO
        listed[expression.matrix.nonzero()] = True
        sigma = sp.csr_matrix(listed, dtype=np.float32)
        sigma.data = dense[listed]
    bad = np.flatnonzero(~(sigma.data >= MIN_SIGMA))
    if bad.size:
        cell, gene = cells[int(np.searchsorted(sigma.indptr, bad[0], "right")) - 1], genes[int(sigma.indices[bad[0]])]
        raise InputError(
            f"the uncertainty for cell {cell!r}, gene {gene!r} is {sigma.data[bad[0]]:g}."
            f" It must be at least {MIN_SIGMA:g}, or infinite to ignore the entry."
        )
    return sigma


def read_fixed(source: Any, names: Names, what: str, kind: str) -> tuple[Floats, list[str] | None]:
    """A factor with a row for each of the genes or cells in `names`, and its patterns' names if it has any."""
    table = number_table(source, what)
    values = table.to_numpy()[positions(table.index, len(table), names, what, kind)]
    bad = np.argwhere(~((values >= 0) & (values <= MAX_VALUE)))
    if bad.size:
        row, column = bad[0]
        raise InputError(
            f"{what} has {values[row, column]:g} for {kind} {names[int(row)]!r}, pattern {table.columns[column]!r}."
            f" Weights must lie between 0 and {MAX_VALUE:g}."
        )
    if not values.any():
        raise InputError(f"{what} is zero for every {kind} of the data")
    return values.astype(np.float32, order="C"), list(map(str, table.columns)) if are_real(table.columns) else None
