"""Polars and pandas frames as tables of numbers."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
import pandas as pd
import polars as pl
import scipy.sparse as sp

from cellgaps.data.names import as_names
from cellgaps.data.sparse import Stack, to_csr
from cellgaps.errors import InputError
from cellgaps.io.tables.grid import Grid, Label, from_table
from cellgaps.io.tables.headers import LITERAL_CORNERS, is_label, names_rows
from cellgaps.progress import progress_bar

_BLOCK_ENTRIES = 2**24
_PANDAS_INDEX = "__index_level_0__"


def from_pandas(frame: pd.DataFrame) -> Grid:
    numeric = [pd.api.types.is_numeric_dtype(kind) for kind in frame.dtypes]
    # Beside a column of names, an unnamed index of integers is only what sorting or filtering left of the row numbers.
    has_names = frame.index.inferred_type != "integer" or frame.index.name is not None or all(numeric)
    has_names = has_names and not frame.index.equals(pd.RangeIndex(len(frame)))
    index = [Label(str(frame.index.name or ""), pd.Series(map(str, frame.index)))] if has_names else []
    return _from_columns(len(frame), list(map(str, frame.columns)), numeric, lambda at: frame.iloc[:, at], index)


def from_polars(height: int, schema: pl.Schema, take: Callable[[list[int]], pl.DataFrame]) -> Grid:
    """`take` gives the columns at some positions, so that a file need not be read whole."""
    are_stand_ins = all(name == f"column_{position}" for position, name in enumerate(schema))
    headers = list(map(str, range(len(schema)) if are_stand_ins else schema))
    numeric = [kind.is_numeric() or kind == pl.Boolean for kind in schema.dtypes()]
    return _from_columns(height, headers, numeric, take, [])


def _from_columns(
    height: int, headers: list[str], numeric: list[bool], take: Callable[[list[int]], Any], index: list[Label]
) -> Grid:
    """Columns of text are labels, as are those at either edge whose headers say so. The others are the matrix."""
    if not height or not headers:
        raise InputError(f"the table is empty: it has {height:,} rows and {len(headers):,} columns")
    is_literal = headers[0] in LITERAL_CORNERS
    span = [at for at, header in enumerate(headers) if numeric[at] and (is_literal or not is_label(header))]
    if not span:
        raise InputError("the table has no columns of numbers")
    inside = [at for at in range(span[0], span[-1] + 1) if numeric[at]]
    beside = sorted(set(range(len(headers))) - set(inside))
    # pandas stores its index as the last column of a Parquet file.
    beside.sort(key=lambda at: (headers[at] != _PANDAS_INDEX, not names_rows(headers[at])))
    labels = list(index)
    for at in beside:
        labels.append(Label(headers[at], _label_values(take([at]))))
        if not is_label(headers[at]) and (at or len(labels) > 1):
            _refuse_spoilt(*labels[-1])
    step = max(_BLOCK_ENTRIES // height, 1)
    stack = Stack(height)
    with progress_bar("reading", len(inside), "column") as advance:
        for start in range(0, len(inside), step):
            stack.append(to_csr(_numbers(take(columns := inside[start : start + step])).T))
            advance(len(columns))
    return from_table(stack.matrix().T.tocsr(), [headers[at] for at in inside], labels)


def _numbers(block: pd.DataFrame | pl.DataFrame) -> Any:
    if isinstance(block, pl.DataFrame):
        is_plain = all(kind.is_float() or kind.is_integer() for kind in set(block.dtypes))
        return (block if is_plain else block.cast(pl.Float64)).to_numpy()
    kinds = set(block.dtypes)
    if all(isinstance(kind, pd.SparseDtype) and kind.fill_value == 0 for kind in kinds):
        return sp.coo_matrix(cast(Any, block.sparse).to_coo())
    is_plain = all(isinstance(kind, np.dtype) and kind != np.bool_ for kind in kinds)
    return block.to_numpy() if is_plain else block.to_numpy(np.float64, na_value=np.nan)


def _label_values(block: pd.DataFrame | pl.DataFrame) -> "pd.Series[Any]":
    """The one column of `block`, as NumPy numbers or else as text."""
    if isinstance(block, pd.DataFrame):
        column = block.iloc[:, 0].reset_index(drop=True)
    elif (series := block.to_series()).dtype in (pl.String, pl.Categorical, pl.Enum):
        texts = series.cast(pl.String).fill_null("")  # as codes, because a long table repeats its names
        distinct = texts.unique()
        codes = texts.cast(pl.Enum(distinct)).to_physical().to_numpy()
        return pd.Series(pd.Categorical.from_codes(codes, as_names(distinct)))
    else:
        column = pd.Series(series.to_numpy() if series.dtype.is_numeric() else series.to_list())
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf":
        return column
    return column.astype(object).where(column.notna(), "").map(str)


def _refuse_spoilt(header: str, column: "pd.Series[Any]") -> None:
    """A column that is half numbers or more is no annotation, but a part of the matrix that something has spoilt."""
    if (column == "").all():
        raise InputError(f"column {header!r} holds no values")
    is_text = pd.to_numeric(column.astype(str).str.replace(",", "."), errors="coerce").isna()
    if not is_text.any():
        raise InputError(f"column {header!r} holds numbers, but not in a numeric type: convert it, or drop it")
    if 2 * is_text.sum() <= len(column):
        row = int(is_text.argmax())
        raise InputError(f"row {row + 1:,}, column {header!r}: {column.iloc[row]!r} is not a number")
