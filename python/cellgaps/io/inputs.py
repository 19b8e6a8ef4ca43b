"""The one door for data: whatever comes in leaves as a checked sparse matrix with names."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, cast

import anndata
import numpy as np
import numpy.typing as npt
import pandas as pd
import polars as pl
import scipy.sparse as sp

from cellgaps.data.annotated import annotations_of, choices, fresh_copy, layers_of, matrix_of
from cellgaps.data.names import Names
from cellgaps.data.sparse import Matrix as Matrix
from cellgaps.data.sparse import is_whole, to_csr
from cellgaps.errors import InputError
from cellgaps.io.files import reading_any
from cellgaps.io.read import ReadOptions, as_anndata, report_size

Data: TypeAlias = (
    "str | os.PathLike[str] | anndata.AnnData | npt.NDArray[Any] | sp.spmatrix[Any] | sp.sparray[Any]"
    " | pl.DataFrame | pd.DataFrame | Expression"
)

_FLOAT32 = np.finfo(np.float32)


@dataclass(frozen=True)
class Expression:
    """A checked cells x genes matrix, with its annotations.

    `matrix` is CSR with sorted, distinct columns and no stored zeros. Its values are finite and positive, and are
    float32 unless the caller's were wider. It may share memory with the caller's data, so it is never written to.
    """

    matrix: Matrix
    annotations: anndata.AnnData
    """The input's obs, var, obsm and so on, under unique names. It may be the caller's object: do not use its X, and
    do not write to it."""
    source: Path | None = None
    """The file that the data came from, which no output may replace."""
    is_private: bool = False
    """Whether it was read here, so that no caller can change its layers and they need no copying."""

    @property
    def cell_names(self) -> Names:
        return cast(Names, self.annotations.obs_names)

    @property
    def gene_names(self) -> Names:
        return cast(Names, self.annotations.var_names)

    @property
    def holds_imputed_counts(self) -> bool:
        """Whether the values are whole numbers, but for those that a layer of `impute` marks as filled."""
        layers = self.annotations.layers
        marks = (layers[name] for name in layers_of(self.annotations) if name.endswith("_filled"))
        observed = (self.matrix - self.matrix.multiply(to_csr(filled)) for filled in marks if filled.dtype == np.bool_)
        return any(values.nnz and is_whole(values) for values in observed)

    def to_anndata(self, matrix: "Matrix | None" = None, *, layers: bool = False) -> anndata.AnnData:
        """A new AnnData with `matrix` as X and copies of the annotations, and if asked of the layers and `.raw`."""
        return fresh_copy(self.annotations, matrix, layers=layers, share=self.is_private)


class NativeCsr(NamedTuple):
    """A CSR matrix in the types that the Rust core borrows."""

    offsets: npt.NDArray[np.uint64]
    columns: npt.NDArray[np.uint32]
    values: npt.NDArray[np.float32]
    n_columns: int


def to_native(matrix: Matrix) -> NativeCsr:
    columns = np.ascontiguousarray(matrix.indices, np.int32).view(np.uint32)
    values = np.ascontiguousarray(matrix.data, np.float32)
    if matrix.dtype == np.float64 and not values.all():  # what was observed must not round to a stored zero
        values[(values == 0) & (matrix.data > 0)] = _FLOAT32.smallest_subnormal
    return NativeCsr(matrix.indptr.astype(np.uint64), columns, values, matrix.shape[1])


def as_expression(data: Data, *, layer: str | None = None, **reading_options: Any) -> Expression:
    """Checks `data` and attaches its names, without changing it or making it dense.

    `layer` names a layer, or is "raw" for `.raw`. The `reading_options` are those of `cellgaps.read`.
    """
    if isinstance(data, Expression):
        if layer is not None or reading_options:
            raise InputError("the data has been read already, so no layer or reading option can apply")
        return data
    with reading_any(data) as source:
        annotated = as_anndata(source or data, layer, ReadOptions(**reading_options))
        matrix = matrix_of(annotated, layer)
        annotations = annotations_of(annotated, layer)
        if fault := _fault(matrix, annotations):
            raise InputError(fault + _alternatives(annotated))
    report_size(matrix, source)
    if source:
        annotations.X = matrix  # frees an X that was not chosen, or not CSR
        return Expression(matrix, annotations, source.absolute(), is_private=True)
    return Expression(matrix, annotations, Path(annotated.filename).absolute() if annotated.isbacked else None)


def _fault(matrix: Matrix, annotations: anndata.AnnData) -> str | None:
    values = matrix.data
    if 0 in matrix.shape:
        return f"the matrix is empty: {matrix.shape[0]:,} cells x {matrix.shape[1]:,} genes."
    if not values.size:
        return "every value of the matrix is zero."
    if values.min() > 0 and values.max() <= _FLOAT32.max:
        return None
    bad = ~((values > 0) & (values <= _FLOAT32.max))
    entry = int(bad.argmax())
    value = values[entry]
    cell = annotations.obs_names[int(np.searchsorted(matrix.indptr, entry, side="right")) - 1]
    gene = annotations.var_names[int(matrix.indices[entry])]
    if np.isfinite(value):
        cause = f"negative ({value:g})" if value < 0 else f"too large ({value:g})"
    else:
        cause = "NaN (missing)" if np.isnan(value) else "infinite"
    scaled = " The data look z-scored or centred." if np.count_nonzero(values < 0) > values.size / 10 else ""
    return (
        f"the value for cell {cell!r}, gene {gene!r} is {cause}. Expression must be finite and not negative,"
        f" and {np.count_nonzero(bad):,} of the values cannot be used.{scaled}"
    )


def _alternatives(data: anndata.AnnData) -> str:
    usable = []
    for layer in choices(data):
        if layer in data.layers and data.layers[layer].dtype == np.bool_:
            continue
        with suppress(InputError):
            if not _fault(matrix_of(data, layer), annotations_of(data, layer)):
                usable.append(layer)
    if not usable:
        return ""
    return f" Use {' or '.join(f'layer={layer!r}' for layer in usable)} (--layer on the command line)."
