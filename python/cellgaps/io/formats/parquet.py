"""Parquet files, read some columns at a time."""

from pathlib import Path

import numpy as np
import polars as pl

from cellgaps.errors import InputError
from cellgaps.forks import require_polars
from cellgaps.io.tables.frames import from_polars
from cellgaps.io.tables.grid import Grid
from cellgaps.memory import require_memory


def read_parquet(path: Path) -> Grid:
    require_polars()
    lazy = pl.scan_parquet(path, glob=False)
    height = lazy.select(pl.len()).collect().item()
    require_memory(100 * height, f"reading {height:,} rows")
    grid = from_polars(height, lazy.collect_schema(), lambda at: pl.read_parquet(path, columns=at, glob=False))
    if np.isnan(grid.values.data).any():
        entries = grid.values.tocoo()
        gap = np.isnan(entries.data).argmax()
        row, column = grid.rows.index[entries.row[gap]], grid.columns.index[entries.col[gap]]
        raise InputError(f"row {row!r}, column {column!r}: the value is missing")
    return grid
