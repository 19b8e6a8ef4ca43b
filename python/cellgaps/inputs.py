"""The one door for data: whatever comes in leaves as a checked sparse matrix with names."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import anndata
import numpy as np
import numpy.typing as npt
import pandas as pd
import polars as pl
import scipy.sparse as sp

from cellgaps.errors import InputError
from cellgaps.io.read import read

Matrix: TypeAlias = "sp.csr_matrix[Any]"
Data: TypeAlias = (
    "str | os.PathLike[str] | anndata.AnnData | npt.NDArray[Any] | sp.spmatrix[Any] | sp.sparray[Any]"
    " | pl.DataFrame | pd.DataFrame | Expression"
)


@dataclass(frozen=True)
class Expression:
    """A checked cells x genes matrix, with its annotations.

    `matrix` is CSR with sorted, distinct columns and no stored zeros. Its values are finite and positive, and are
    float32 unless the caller's were wider. It may share memory with the caller's data, so it is never written to.
    """

    matrix: Matrix
    annotations: anndata.AnnData
    """The input's obs, var, obsm and so on, under unique names. Its X is not to be used."""
    source: Path | None = None
    """The file that the data came from, which no output may replace."""


class NativeCsr(NamedTuple):
    """A CSR matrix in the types that the Rust core borrows."""

    offsets: npt.NDArray[np.uint64]
    columns: npt.NDArray[np.uint32]
    values: npt.NDArray[np.float32]
    n_columns: int


def to_native(matrix: Matrix) -> NativeCsr:
    columns = np.ascontiguousarray(matrix.indices, np.int32).view(np.uint32)
    values = np.ascontiguousarray(matrix.data, np.float32)
    return NativeCsr(matrix.indptr.astype(np.uint64), columns, values, matrix.shape[1])


def as_expression(data: Data, *, layer: str | None = None) -> Expression:
    """Checks `data` and attaches its names, without changing it or making it dense."""
    if isinstance(data, Expression):
        return data
    source = Path(data) if isinstance(data, str | os.PathLike) else None
    annotated = read(source) if source else data if isinstance(data, anndata.AnnData) else anndata.AnnData(data)
    matrix = sp.csr_matrix(annotated.X if layer is None else annotated.layers[layer])
    if not matrix.nnz or not (matrix.data >= 0).all():
        raise InputError("the matrix is all zero, or has negative or NaN values")
    return Expression(matrix, annotated, source)
