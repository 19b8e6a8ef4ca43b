"""The one door for data: whatever comes in leaves as a checked sparse matrix with names."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeAlias, cast

import anndata
import numpy as np
import numpy.typing as npt
import pandas as pd
import polars as pl
import scipy.sparse as sp

from cellgaps.data.annotated import annotations_of, choices, stored_matrix
from cellgaps.data.expression import Expression
from cellgaps.data.rows import InMemory, RowBlocks
from cellgaps.data.scale import ScaleName, check_scale
from cellgaps.data.sparse import Matrix
from cellgaps.errors import InputError
from cellgaps.io.files import are_paths, origins_of, reading_any
from cellgaps.io.large import open_large, source_of
from cellgaps.io.read import ReadOptions, as_anndata, report_size
from cellgaps.io.samples import Samples

Data: TypeAlias = (
    "str | os.PathLike[str] | anndata.AnnData | npt.NDArray[Any] | sp.spmatrix[Any] | sp.sparray[Any]"
    " | pl.DataFrame | pd.DataFrame | Samples | Expression"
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
    options = ReadOptions(**reading_options)
    with reading_any(data) as source:
        large = open_large(source) if source else None
        annotated = as_anndata(source or data if large is None else large, layer, options)
        rows, annotations = _checked_rows(annotated, layer), annotations_of(annotated, layer)
        if fault := _fault(rows, annotations):
            raise InputError(fault + _alternatives(annotated))
    report_size(cast(Matrix, rows), source)
    is_private = source is not None or are_paths(data)
    if is_private:
        annotations.X = None  # frees an X that was not chosen, or not CSR
    file = next(iter(origins_of(data)), None)
    return Expression(rows, annotations, file and file.absolute(), is_private, layer, scale)


def _checked_rows(data: anndata.AnnData, layer: str | None) -> RowBlocks:
    """Rows that are not in memory are checked as they are read, where their names are not at hand."""
    source = source_of(stored_matrix(data, layer))
    return RowBlocks.of(source) if isinstance(source, InMemory) else RowBlocks.of(source, _check_block)


def _check_block(block: Matrix, cells: range) -> Matrix:
    if fault := _bad_value(block, range(cells.start + 1, cells.stop + 1), range(1, block.shape[1] + 1)):
        raise InputError(fault)
    return block


def _fault(rows: RowBlocks, annotations: anndata.AnnData) -> str | None:
    if 0 in rows.shape:
        return f"the matrix is empty: {rows.shape[0]:,} cells x {rows.shape[1]:,} genes."
    try:
        matrix = rows.whole() if rows.is_in_memory else _first_values(rows)
    except InputError as error:
        return str(error)
    if not matrix.nnz:
        return "every value of the matrix is zero."
    return _bad_value(matrix, annotations.obs_names, annotations.var_names)


def _first_values(rows: RowBlocks) -> Matrix:
    """The first block that is not all zeros, or else an empty row."""
    return next((block for block in map(rows.read, rows.spans()) if block.nnz), rows.read(range(1)))


def _bad_value(matrix: Matrix, cells: Sequence[object], genes: Sequence[object]) -> str | None:
    values = matrix.data
    if not values.size or (values.min() > 0 and values.max() <= _FLOAT32.max):
        return None
    bad = ~((values > 0) & (values <= _FLOAT32.max))
    entry = int(bad.argmax())
    value = values[entry]
    cell = cells[int(np.searchsorted(matrix.indptr, entry, side="right")) - 1]
    gene = genes[int(matrix.indices[entry])]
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
            if not _fault(_checked_rows(data, layer), annotations_of(data, layer)):
                usable.append(layer)
    if not usable:
        return ""
    return f" Use {' or '.join(f'layer={layer!r}' for layer in usable)} (--layer on the command line)."
