"""The one door for data: whatever comes in leaves as a checked sparse matrix with names."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import anndata
import numpy as np
import numpy.typing as npt
import pandas as pd
import polars as pl
import scipy.sparse as sp

from cellgaps.data.annotated import annotations_of, choices, matrix_of
from cellgaps.data.expression import Expression
from cellgaps.data.scale import ScaleName, check_scale
from cellgaps.data.sparse import Matrix
from cellgaps.errors import InputError
from cellgaps.io.files import reading_any
from cellgaps.io.read import ReadOptions, as_anndata, report_size

Data: TypeAlias = (
    "str | os.PathLike[str] | anndata.AnnData | npt.NDArray[Any] | sp.spmatrix[Any] | sp.sparray[Any]"
    " | pl.DataFrame | pd.DataFrame | Expression"
)

_FLOAT32 = np.finfo(np.float32)


def as_expression(
    data: Data, *, layer: str | None = None, scale: ScaleName = "auto", **reading_options: Any
) -> Expression:
    """Checks `data` and attaches its names, without changing it or making it dense.

    `layer` names a layer, or is "raw" for `.raw`. `scale` states what the values are. The `reading_options` are those
    of `cellgaps.read`.
    """
    scale = check_scale(scale)
    if isinstance(data, Expression):
        if layer is not None or reading_options:
            raise InputError("the data has been read already, so no layer or reading option can apply")
        return data if scale in ("auto", data.stated_scale) else replace(data, stated_scale=scale)
    with reading_any(data) as source:
        annotated = as_anndata(source or data, layer, ReadOptions(**reading_options))
        matrix = matrix_of(annotated, layer)
        annotations = annotations_of(annotated, layer)
        if fault := _fault(matrix, annotations):
            raise InputError(fault + _alternatives(annotated))
    report_size(matrix, source)
    if source:
        annotations.X = matrix  # frees an X that was not chosen, or not CSR
    file = source or (Path(annotated.filename) if annotated.isbacked else None)
    return Expression(matrix, annotations, file and file.absolute(), bool(source), layer, scale)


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
