"""Reads an expression matrix from a file of any format, or takes one from memory."""

import logging
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any, cast

import anndata
import numpy as np
import pandas as pd
import polars as pl

from cellgaps.data.annotated import annotate, annotations_of, layers_of, matrix_of, named, with_plain_tables
from cellgaps.data.sparse import Matrix, to_csr
from cellgaps.errors import InputError
from cellgaps.forks import require_polars
from cellgaps.io.files import FilePath, are_paths, is_zarr, reading, suffix_of
from cellgaps.io.formats import tenx
from cellgaps.io.formats.archive import is_archive, unpacked_archive
from cellgaps.io.formats.excel import sheet_as_text
from cellgaps.io.formats.gct import read_gct
from cellgaps.io.formats.h5ad import read_h5ad
from cellgaps.io.formats.h5mu import read_h5mu
from cellgaps.io.formats.hdf5 import reading_hdf5
from cellgaps.io.formats.loom import read_loom
from cellgaps.io.formats.market_folder import read_market, read_market_data
from cellgaps.io.formats.parquet import read_parquet
from cellgaps.io.formats.rds import read_rds
from cellgaps.io.formats.zarr import read_zarr
from cellgaps.io.ledger import one_call
from cellgaps.io.options import DecimalMark, Orientation
from cellgaps.io.options import ReadOptions as ReadOptions
from cellgaps.io.samples import Samples, read_samples
from cellgaps.io.screening import HDF5_SUFFIXES, refuse_unread_format
from cellgaps.io.tables.delimited import read_delimited
from cellgaps.io.tables.frames import from_pandas, from_polars
from cellgaps.io.tables.grid import Grid
from cellgaps.io.tables.text import TextBlock, read_blocks
from cellgaps.memory import check_shape
from cellgaps.options import RunOptions, documented
from cellgaps.progress import showing

log = logging.getLogger("cellgaps")

_R_FILES = (".rds", ".rdata", ".rda", ".robj")
_SHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
DEFAULTS = ReadOptions()


@documented(ReadOptions)
def read(
    path: FilePath | Samples,
    *,
    layer: str | None = None,
    cells: Orientation | None = None,
    assay: str | None = None,
    genome: str | None = None,
    feature_type: str | None = None,
    sheet: str | None = None,
    decimal: DecimalMark | None = None,
    progress: bool | None = None,
) -> anndata.AnnData:
    """Reads an expression matrix as an AnnData of cells x genes, whose X is CSR float32.

    Args:
        path: A 10x folder, archive or .h5 file; .h5ad, .h5mu, .zarr, .loom or .rds; .mtx, .gct, .parquet or a
            spreadsheet; or a text table. A list of paths, or a dict of them by name, is read as one matrix of the
            genes that all have, with each cell's sample in `obs["sample"]`.
        layer: The layer of an AnnData, Loom or R file to take as X. "raw" takes `.raw`.
        progress: Whether to show a bar. By default, one shows in a terminal or a notebook.

    Raises:
        InputError: If the file is ambiguous or wrong, or an option does not apply to its format.
    """
    options = ReadOptions.of(locals())
    with (
        showing(RunOptions(progress=progress).progress),
        one_call() as files,
        nullcontext() if are_paths(path) else reading(cast(FilePath, path)) as source,
    ):
        data = as_anndata(source or path, layer, options)
        matrix = matrix_of(data, layer)
        data = annotations_of(data, layer)
        if matrix.dtype != np.float32:
            if (abs(matrix.data[np.isfinite(matrix.data)]) > np.finfo(np.float32).max).any():
                raise InputError(f"it holds values up to {abs(matrix.data).max():g}, which is too large")
            matrix = to_csr(matrix.astype(np.float32))
        data.X = matrix
        files.mark(data.uns)
    report_size(matrix, source)
    return data


def as_anndata(data: Any, layer: str | None = None, options: ReadOptions = DEFAULTS) -> anndata.AnnData:
    """Opens any input as an AnnData. Its values are not yet checked, and its `layer` is not yet taken."""
    if isinstance(data, anndata.AnnData):
        options.allow("an AnnData")
        return with_plain_tables(data)
    if are_paths(data):
        return read_samples(data, layer, lambda path: as_anndata(path, layer, options))
    opened = _open_file(data, layer, options) if isinstance(data, Path) else _open_in_memory(data, options)
    if layer is not None and not layers_of(opened) and opened.raw is None:
        raise InputError(f"there is no layer {layer!r}: the data has no layers")
    return opened


def is_container(path: Path) -> bool:
    """Whether the format says which way the matrix lies."""
    return path.is_dir() or suffix_of(path) in (*HDF5_SUFFIXES, *_R_FILES) or is_archive(path)


def _open_file(path: Path, layer: str | None, options: ReadOptions) -> anndata.AnnData:
    if is_archive(path):
        with unpacked_archive(path) as inside:
            return _open_file(inside, layer, options)
    if suffix_of(path) in _R_FILES:
        return read_rds(path, layer, options)
    if is_zarr(path):
        options.allow("an AnnData file")
        return read_zarr(path)
    if path.is_dir() or suffix_of(path) == ".mtx":
        options.allow("10x or Matrix Market data", "cells", "genome", "feature_type")
        return read_market_data(path, options)
    if suffix_of(path) not in HDF5_SUFFIXES:
        grid = tenx.typed_by_name(read_grid(path, options).cells_by_genes(options.cells))
        return tenx.select_features(grid, None, options.feature_type)
    with reading_hdf5(path) as file:
        if "mod" in file:
            options.allow("a MuData file", "assay")
            return read_h5mu(file, options.assay)
        if "obs" in file:
            options.allow("an AnnData file")
            return read_h5ad(file)
        if "row_attrs" in file:
            options.allow("a Loom file")
            return read_loom(file)
        options.allow("a 10x .h5 file", "genome", "feature_type")
        return tenx.select_features(*tenx.read_h5(file, options.genome), options.feature_type)


def read_grid(path: Path, options: ReadOptions = DEFAULTS, *, any_value: bool = False) -> Grid:
    """A table file as it is laid out. With `any_value`, text is read as float64, and may hold infinity."""
    suffix = suffix_of(path)
    refuse_unread_format(path)
    if suffix == ".mtx":
        return read_market(path)
    if suffix in (".parquet", ".pq"):
        options.allow("a Parquet file", "cells", "feature_type")
        return read_parquet(path)
    if suffix == ".gct":
        options.allow("a GCT file", "cells", "feature_type", "decimal")
        return read_gct(path, options.decimal, any_value=any_value)
    return read_delimited(text_of(path, options), options.decimal, any_value=any_value)


def text_of(path: Path, options: ReadOptions = DEFAULTS) -> Iterator[TextBlock]:
    """The blocks of a text table or a spreadsheet."""
    if suffix_of(path) in _SHEETS:
        options.allow("a spreadsheet", "cells", "feature_type", "decimal", "sheet")
        return sheet_as_text(path, options.sheet)
    options.allow("a text table", "cells", "feature_type", "decimal")
    return read_blocks(path)


def _open_in_memory(data: Any, options: ReadOptions) -> anndata.AnnData:
    options.allow("data in memory")
    grid = grid_in_memory(data)
    cells = grid.orientation()
    if grid.is_long and cells is None:
        raise InputError("nothing tells which of its columns names the cells: call them 'cell' and 'gene'")
    if not grid.is_long and cells == "columns":
        raise InputError("by its names this frame has genes in rows, but in memory cells are rows: transpose it")
    grid = grid.cells_by_genes(cells or "rows")
    return annotate(grid.values, grid.rows, grid.columns)


def grid_in_memory(data: Any) -> Grid:
    if isinstance(data, pl.LazyFrame | pl.DataFrame):
        require_polars()
    if isinstance(data, pl.LazyFrame):
        data = data.collect()
    if isinstance(data, pl.DataFrame):
        return from_polars(data.height, data.schema, lambda at: data[:, at])
    if isinstance(data, pd.DataFrame):
        return from_pandas(data)
    if isinstance(data, list | tuple):
        try:
            data = np.array(data)
        except ValueError as error:
            raise InputError("the rows of the matrix differ in length") from error
    if not hasattr(data, "shape") or not hasattr(data, "dtype") or isinstance(data, pl.Series | pd.Series):
        kind = type(data).__name__
        advice = ": give its .to_anndata()" if kind == "Imputation" else ""
        raise InputError(f"expected a path, AnnData, array, sparse matrix or data frame, not {kind}{advice}")
    if len(data.shape) == 2:
        check_shape(*data.shape)
    matrix = to_csr(data)
    return Grid(matrix, named(None, matrix.shape[0]), named(None, matrix.shape[1]), "rows", is_literal=True)


def report_size(matrix: Matrix, source: Path | None) -> None:
    log.info("%s%d cells x %d genes", f"{source}: " if source else "", *matrix.shape)
