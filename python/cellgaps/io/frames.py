"""Polars and pandas frames as matrices, and tables of either orientation as AnnData."""

import logging
from dataclasses import dataclass
from typing import Any, cast

import anndata
import numpy as np
import pandas as pd
import polars as pl
import scipy.sparse as sp

from cellgaps.errors import InputError
from cellgaps.io.annotated import annotate, named
from cellgaps.io.names import Side, as_names, numbered, side_of_cells
from cellgaps.io.sparse import Matrix, stacked, to_csr

log = logging.getLogger("cellgaps")

_BLOCK_ENTRIES = 2**23


@dataclass(frozen=True)
class Grid:
    """A table of numbers as it was laid out. `rows` and `columns` are indexed by name, and hold any annotations."""

    values: Matrix
    rows: pd.DataFrame
    columns: pd.DataFrame

    @classmethod
    def nameless(cls, values: Matrix) -> "Grid":
        return cls(values, named(None, values.shape[0]), named(None, values.shape[1]))

    def side_of_cells(self) -> Side | None:
        return side_of_cells(self.rows.index, self.columns.index)

    def to_anndata(self, cells: Side) -> anndata.AnnData:
        if cells == "rows":
            return annotate(self.values, self.rows, self.columns)
        return annotate(self.values.T.tocsr(), self.columns, self.rows)


def from_frame(frame: pl.DataFrame | pd.DataFrame) -> Grid:
    """Leading columns of text are annotations. The first gives the names, unless a pandas index does."""
    headers = as_names(frame.columns)
    if isinstance(frame, pl.DataFrame):
        if all(name == f"column_{position}" for position, name in enumerate(headers)):  # Polars's stand-ins
            headers = numbered(frame.width)
        numeric = [kind.is_numeric() or kind == pl.Boolean for kind in frame.dtypes]
    else:
        numeric = [pd.api.types.is_numeric_dtype(kind) for kind in frame.dtypes]
    first = numeric.index(True) if any(numeric) else len(numeric)
    labels = pd.DataFrame({position: _column(frame, position) for position in range(first)}, index=range(len(frame)))
    labels.columns = headers[:first]
    if isinstance(frame, pd.DataFrame) and not (first and frame.index.equals(pd.RangeIndex(len(frame)))):
        labels.index = as_names(frame.index)
    else:
        labels = labels.iloc[:, 1:].set_axis(as_names(labels.iloc[:, 0] if first else labels.index))
    for position in range(first - labels.shape[1], len(numeric)):
        if not numeric[position]:
            _refuse_text(_column(frame, position), headers[position], labels.index, may_annotate=position < first)
    if first == len(numeric):
        raise InputError("the table has no columns of numbers")
    numbers = frame[:, first:] if isinstance(frame, pl.DataFrame) else frame.iloc[:, first:]
    return Grid(_to_csr(numbers), labels, named(headers[first:]))


def _column(frame: pl.DataFrame | pd.DataFrame, position: int) -> list[Any]:
    return frame.to_series(position).to_list() if isinstance(frame, pl.DataFrame) else frame.iloc[:, position].tolist()


def _refuse_text(values: list[Any], header: str, rows: "pd.Index[Any]", *, may_annotate: bool) -> None:
    """A column of mostly numbers is a spoilt part of the matrix, and no annotation."""
    is_text = pd.to_numeric(pd.Series(values, dtype=object), errors="coerce").isna().to_numpy()
    if not is_text.any():
        raise InputError(f"column {header!r} is not of a numeric type: convert it to numbers, or drop it")
    if not may_annotate or is_text.mean() <= 0.5:
        row = int(is_text.argmax())
        raise InputError(f"row {rows[row]!r}, column {header!r}: {values[row]!r} is not a number")


def _to_csr(numbers: pl.DataFrame | pd.DataFrame) -> Matrix:
    if isinstance(numbers, pd.DataFrame) and all(
        isinstance(kind, pd.SparseDtype) and kind.fill_value == 0 for kind in numbers.dtypes
    ):
        return to_csr(sp.coo_matrix(cast(Any, numbers.sparse).to_coo()))
    step = max(_BLOCK_ENTRIES // numbers.shape[1], 1)
    blocks = [to_csr(_to_array(numbers, start, start + step)) for start in range(0, len(numbers), step)]
    return stacked(blocks, numbers.shape[1])


def _to_array(numbers: pl.DataFrame | pd.DataFrame, start: int, stop: int) -> Any:
    """Missing values become NaN."""
    if isinstance(numbers, pl.DataFrame):
        block = numbers[start:stop]
        plain = all(kind.is_float() or kind.is_integer() for kind in set(block.dtypes))
        return (block if plain else block.cast(pl.Float64)).to_numpy()
    rows = numbers.iloc[start:stop]
    plain = all(isinstance(kind, np.dtype) and kind != np.bool_ for kind in set(rows.dtypes))
    return rows.to_numpy() if plain else rows.to_numpy(np.float64, na_value=np.nan)
