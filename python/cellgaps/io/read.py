"""Reads an expression matrix from a file."""

import logging
from pathlib import Path
from typing import Any

import anndata
import numpy as np
import pandas as pd
import polars as pl

from cellgaps.errors import InputError
from cellgaps.io.annotated import matrix_of
from cellgaps.io.files import FilePath, reading, suffix_of
from cellgaps.io.frames import Grid, from_frame
from cellgaps.io.limits import check_shape
from cellgaps.io.sparse import Matrix, to_csr

log = logging.getLogger("cellgaps")


def read(path: FilePath, *, layer: str | None = None) -> anndata.AnnData:
    with reading(path) as source:
        data, layer = open_data(source, layer=layer)
        data.X = matrix_of(data, layer).astype(np.float32)
    return data


def read_grid(path: Path) -> Grid:
    return from_frame(pl.read_csv(path, separator="," if suffix_of(path) == ".csv" else "\t", infer_schema_length=None))


def open_data(data: Any, *, layer: str | None = None) -> tuple[anndata.AnnData, str | None]:
    """Any input as an AnnData, unchecked, and the layer that is still to be chosen from it."""
    if isinstance(data, Path):
        if suffix_of(data) == ".h5ad":
            return anndata.read_h5ad(data), layer
        grid = read_grid(data)
        return grid.to_anndata(grid.side_of_cells() or "columns"), layer
    if isinstance(data, anndata.AnnData):
        return data, layer
    if layer is not None:
        raise InputError(f"layer={layer!r} needs an AnnData, but the data is a {type(data).__name__}")
    grid = grid_in_memory(data)
    if grid.side_of_cells() == "columns":
        raise InputError("by its names this frame has genes in rows, but in memory cells are rows: transpose it")
    return grid.to_anndata("rows"), None


def grid_in_memory(data: Any) -> Grid:
    if isinstance(data, pl.DataFrame | pd.DataFrame):
        return from_frame(data)
    if isinstance(data, list | tuple):
        try:
            data = np.array(data)
        except ValueError as error:
            raise InputError("the rows of the matrix differ in length") from error
    if not hasattr(data, "shape") or not hasattr(data, "dtype") or isinstance(data, pl.Series | pd.Series):
        raise InputError(f"expected a path, AnnData, array, sparse matrix or data frame, not {type(data).__name__}")
    if len(data.shape) == 2:
        check_shape(*data.shape)
    return Grid.nameless(to_csr(data))


def report_size(matrix: Matrix, source: Path | None) -> None:
    log.info("%s%s cells x %s genes", f"{source}: " if source else "", f"{matrix.shape[0]:,}", f"{matrix.shape[1]:,}")
