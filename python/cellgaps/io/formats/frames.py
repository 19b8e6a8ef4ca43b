"""Polars and pandas frames, and Parquet files, as tables of numbers."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
import polars as pl
import scipy.sparse as sp

from cellgaps.data.sparse import stacked, to_csr
from cellgaps.errors import InputError
from cellgaps.io.tables.grid import Grid, from_table
from cellgaps.io.tables.headers import is_label, names_rows
from cellgaps.memory import require_memory

_BLOCK_ENTRIES = 2**24
_PANDAS_INDEX = "__index_level_0__"


def from_pandas(frame: pd.DataFrame) -> Grid:
    def label(position: int) -> pl.Series:
        column = frame.iloc[:, position]
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf":
            return pl.Series(column.to_numpy())
        return _texts(column.astype(object).where(column.notna(), None))

    def numbers(positions: list[int]) -> Any:
        block = frame.iloc[:, positions]
        kinds = set(block.dtypes)
        if all(isinstance(kind, pd.SparseDtype) and kind.fill_value == 0 for kind in kinds):
            return sp.coo_matrix(cast(Any, block.sparse).to_coo())
        plain = all(isinstance(kind, np.dtype) and kind != np.bool_ for kind in kinds)
        return block.to_numpy() if plain else block.to_numpy(np.float64, na_value=np.nan)

    numeric = [pd.api.types.is_numeric_dtype(kind) for kind in frame.dtypes]
    # Beside a column of names, an unnamed index of integers is only what sorting or filtering left of the row numbers.
    has_names = frame.index.inferred_type != "integer" or frame.index.name is not None or all(numeric)
    is_default = frame.index.equals(pd.RangeIndex(len(frame)))
    index = [(str(frame.index.name or ""), _texts(frame.index))] if has_names and not is_default else []
    return _from_columns(len(frame), [str(name) for name in frame.columns], numeric, label, numbers, index)


def from_polars(frame: pl.DataFrame) -> Grid:
    return _from_polars(frame.height, frame.schema, lambda names: frame[names])


def read_parquet(path: Path) -> Grid:
    with path.open("rb") as file:  # Polars would take brackets in a path for a pattern
        schema = pl.Schema(pl.read_parquet_schema(file))
    lazy = pl.scan_parquet(path, glob=False)
    height = lazy.select(pl.len()).collect().item()
    require_memory(100 * height, f"reading {height:,} rows")
    return _from_polars(height, schema, lambda names: pl.read_parquet(path, columns=_at(schema, names), glob=False))


def _at(schema: pl.Schema, names: list[str]) -> list[int]:
    positions = {name: position for position, name in enumerate(schema)}
    return [positions[name] for name in names]


def _from_polars(height: int, schema: pl.Schema, take: Callable[[list[str]], pl.DataFrame]) -> Grid:
    names = list(schema)

    def numbers(positions: list[int]) -> Any:
        block = take([names[position] for position in positions])
        plain = all(kind.is_float() or kind.is_integer() for kind in set(block.dtypes))
        return (block if plain else block.cast(pl.Float64)).to_numpy()

    def label(position: int) -> pl.Series:
        column = take([names[position]]).to_series()
        return _texts(column) if column.dtype.is_nested() or column.dtype.is_object() else column

    numeric = [kind.is_numeric() or kind == pl.Boolean for kind in schema.dtypes()]
    are_stand_ins = all(name == f"column_{position}" for position, name in enumerate(names))
    headers = [str(position) for position in range(len(names))] if are_stand_ins else names
    return _from_columns(height, headers, numeric, label, numbers, [])


def _texts(values: Any) -> pl.Series:
    return pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)


def _from_columns(
    height: int,
    headers: list[str],
    numeric: list[bool],
    label: Callable[[int], pl.Series],
    numbers: Callable[[list[int]], Any],
    index: list[tuple[str, pl.Series]],
) -> Grid:
    """Columns of text are labels, as are those at either edge whose headers say so. `numbers` gives the others."""
    if not height or not headers:
        raise InputError(f"the table is empty: it has {height:,} rows and {len(headers):,} columns")
    in_matrix = list(numeric)
    for edge in (range(len(headers)), reversed(range(len(headers)))):
        for position in edge:
            if numeric[position] and not is_label(headers[position]):
                break
            in_matrix[position] = False
    beside = [position for position, inside in enumerate(in_matrix) if not inside]
    # pandas stores its index as the last column of a Parquet file.
    beside.sort(key=lambda position: (headers[position] != _PANDAS_INDEX, not names_rows(headers[position])))
    labels = index + [(headers[position], label(position)) for position in beside]
    for place, (header, column) in enumerate(labels[len(index) :], len(index)):
        if not is_label(header) and (place or beside[0]):
            _refuse_spoilt(header, column)
    inside = [position for position, inside in enumerate(in_matrix) if inside]
    if not inside:
        raise InputError("the table has no columns of numbers")
    step = max(_BLOCK_ENTRIES // height, 1)
    blocks = (to_csr(numbers(inside[start : start + step]).T) for start in range(0, len(inside), step))
    return from_table(stacked(blocks, height).T.tocsr(), labels, [headers[position] for position in inside])


def _refuse_spoilt(header: str, column: pl.Series) -> None:
    """A column that is half numbers or more is a part of the matrix that something has spoilt, and no annotation."""
    if column.dtype == pl.Null or column.null_count() == len(column):
        raise InputError(f"column {header!r} holds no values")
    is_text = column.cast(pl.String).str.strip_chars().str.replace(",", ".").cast(pl.Float64, strict=False).is_null()
    if not is_text.any():
        raise InputError(f"column {header!r} holds numbers, but not in a numeric type: convert it, or drop it")
    if 2 * is_text.sum() <= len(column):
        row = int(is_text.arg_max() or 0)
        raise InputError(f"row {row + 1:,}, column {header!r}: {column[row]!r} is not a number")
