"""What users say about cells and genes: labels, covariates, selections and gene sets."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import pandas as pd
import polars as pl

from cellgaps.data.names import Names, are_numbers, are_real, are_stand_ins, as_names, numbered, positions, some
from cellgaps.errors import InputError
from cellgaps.io.files import FilePath, is_path, reading
from cellgaps.io.side.keys import fullest_columns, key_column
from cellgaps.io.side.lists import read_cell_table, read_gene_list, read_gmt

CellValues: TypeAlias = (
    "str | os.PathLike[str] | npt.ArrayLike | Mapping[str, Any] | pd.Series[Any] | pl.Series"
    " | pd.DataFrame | pl.DataFrame"
)
GeneSelection: TypeAlias = "str | os.PathLike[str] | npt.ArrayLike | Iterable[str]"
GeneSets: TypeAlias = str | os.PathLike[str] | Mapping[str, Iterable[str]]

_TABLES = {"cell": "obs", "gene": "var"}
_TRUTHS = {"true": True, "false": False}


def cell_values(
    source: CellValues, obs: pd.DataFrame, what: str, *, allow_missing: bool = False, kind: str = "cell"
) -> "pd.Series[Any]":
    """One value for each cell of `obs`, in its order. `source` is as for `cell_table`, and `what` names the option.

    With `kind="gene"`, `obs` is a var table.
    """
    table = cell_table(source, obs, what, kind)
    if table.shape[1] != 1:
        advice = f": choose one, as in '{source}:{table.columns[0]}'" if is_path(source) and table.shape[1] else ""
        raise InputError(f"{what} must be one column, but there are {table.shape[1]} ({some(table, 20)}){advice}")
    values = table.iloc[:, 0]
    if not allow_missing and (missing := values.isna()).any():
        raise InputError(f"{what} has no value for {missing.sum():,} of the {kind}s: {some(obs.index[missing])}")
    return values


def cell_table(source: CellValues, obs: pd.DataFrame, what: str, kind: str = "cell") -> pd.DataFrame:
    """Columns of values for the cells of `obs`, in its order.

    `source` is a column of `obs`; a table file, or "FILE:COLUMN"; a frame, pandas series or dict; or an array. Those
    that name the cells are joined by name, and may hold other cells too.
    """
    if isinstance(source, str) and source in obs.columns:
        return obs[[source]]
    if is_path(source):
        return _from_file(source, obs, what, kind)
    if isinstance(source, pl.DataFrame):
        source = pd.DataFrame(source.to_dict(as_series=False), numbered(len(source)))
    elif isinstance(source, Mapping):
        source = _as_series(source)
    if isinstance(source, pd.Series):
        source = source.to_frame(source.name or what)
    if isinstance(source, pd.DataFrame):
        return _joined(_keyed(source, obs.index), obs, what, kind)
    if np.ndim(np.asarray(source, dtype=object)) != 1:
        raise InputError(f"{what} must be a column of {_TABLES[kind]}, a table, or one value for each {kind}")
    values: Any = source.to_list() if isinstance(source, pl.Series) else source
    return _joined(pd.DataFrame({what: values}, numbered(len(values))), obs, what, kind)


def _as_series(values: Mapping[Any, Any]) -> "pd.Series[Any]":
    """The order of a dict means nothing, so keys that are numbers are put in their own order."""
    series = pd.Series(list(values.values()), as_names(values))
    return series.sort_index(key=lambda keys: keys.map(int)) if are_numbers(series.index) else series


def _from_file(source: FilePath, obs: pd.DataFrame, what: str, kind: str) -> pd.DataFrame:
    file, column = _file_and_column(source)
    if file is None:
        raise InputError(
            f"{what}={str(source)!r} is neither a file nor a column of {_TABLES[kind]} ({some(obs.columns, 30)})"
        )
    with reading(file) as path:
        table = _joined(read_cell_table(path, obs.index), obs, what, kind)
        if column is not None and column not in table.columns:
            raise InputError(f"there is no column {column!r}; the columns are: {some(table.columns, 30)}")
        return table if column is None else table[[column]]


def _file_and_column(source: FilePath) -> tuple[str | None, str | None]:
    """Splits "FILE:COLUMN". The file is None if there is no such file."""
    name = os.fspath(source)
    for file, column in (name, None), name.rpartition(":")[::2]:
        if os.path.isfile(os.path.expanduser(file)):  # noqa: PTH111, PTH113 - these never raise, whatever the text
            return file, column
    return None, None


def _keyed(table: pd.DataFrame, cells: Names) -> pd.DataFrame:
    """Indexed by whichever of its index and its columns names the cells."""
    if table.index.equals(cells) and not are_stand_ins(table.index):
        return table
    has_row_numbers = table.index.inferred_type == "integer" or not are_real(table.index)
    if table.shape[1] == 1 or (not has_row_numbers and cells.isin(as_names(table.index)).any()):
        return table
    columns = [as_names(column) for _, column in table.items()]
    is_nameless = isinstance(table.index, pd.RangeIndex) or are_stand_ins(table.index)
    rows = list(zip(*columns, [""] * len(table) if is_nameless else as_names(table.index), strict=True))
    if keys := fullest_columns(rows, cells):
        key = key_column(keys, [*map(str, table.columns), str(table.index.name or "")], rows)
    else:  # names that match nothing must not be joined by position
        is_named = has_row_numbers and table.dtypes.iloc[0].kind == "O" and columns[0].is_unique
        key = 0 if is_named else len(columns)
    return table if key == len(columns) else table.set_axis(columns[key]).drop(columns=table.columns[key])


def _joined(table: pd.DataFrame, obs: pd.DataFrame, what: str, kind: str) -> pd.DataFrame:
    if table.index.has_duplicates and len(table) != len(obs):  # a row that is only repeated leaves no doubt
        table = table[~table.astype(str).reset_index(allow_duplicates=True).duplicated().to_numpy()]
    return table.iloc[positions(table.index, len(table), obs.index, what, kind)].set_axis(obs.index)


def gene_mask(selection: "GeneSelection | None", var: pd.DataFrame, what: str) -> npt.NDArray[np.bool_]:
    """Which genes of `var` are chosen: by a boolean column of it, a mask, names, or a file of names. None is all."""
    if selection is None:
        return np.ones(len(var), np.bool_)
    chosen = _listed(selection, var, what)
    if not isinstance(chosen, Iterable):
        raise InputError(f"{what} must be a column of var, a boolean mask or gene names, not {selection!r}")
    items = list(chosen)
    kind = pd.api.types.infer_dtype(items, skipna=False)
    if kind == "boolean":
        mask = cell_values(chosen if isinstance(chosen, pd.Series) else items, var, what, kind="gene").to_numpy(
            np.bool_
        )
    elif kind in ("string", "empty") or (kind == "integer" and max(items) >= len(var)):  # Entrez IDs, not positions
        if unknown := [name for name in as_names(items) if name not in var.index]:
            raise InputError(f"{what} names {len(unknown):,} genes that the data lacks: {some(unknown, 10)}")
        mask = var.index.isin(as_names(items))
    else:
        raise InputError(f"{what} must hold True and False, or gene names, not {some(items)}")
    if not mask.any():
        raise InputError(f"{what} selects no genes")
    return mask


def _listed(selection: Any, var: pd.DataFrame, what: str) -> Any:
    """The names or the mask that a selection stands for."""
    if isinstance(selection, Mapping):
        return _as_series(selection)
    if not is_path(selection):
        return selection
    if isinstance(selection, str) and selection in var.columns:
        marks = var[selection]
    elif isinstance(selection, str) and selection in var.index:
        return [selection]
    else:
        file, column = _file_and_column(selection)
        if file is None:
            raise InputError(f"{what}={str(selection)!r} is no gene, file or column of var ({some(var.columns, 30)})")
        if column is None:
            with reading(file) as path:
                return read_gene_list(path, var.index)
        marks = cell_values(selection, var, what, kind="gene").astype(str).str.lower().map(_TRUTHS)
    if pd.api.types.infer_dtype(np.asarray(marks), skipna=False) != "boolean":
        raise InputError(f"{what}: the column {str(selection)!r} must hold only True and False")
    return marks


def gene_sets(source: GeneSets) -> dict[str, list[str]]:
    """The distinct genes of each set, from a GMT file or a dict."""
    if is_path(source):
        with reading(source) as path:
            return gene_sets(read_gmt(path))
    if not isinstance(source, Mapping):
        raise InputError(f"gene sets must be a GMT file or a dict of lists of genes, not {type(source).__name__}")
    if not source:
        raise InputError("there are no gene sets")
    for name, genes in source.items():
        if isinstance(genes, str) or not isinstance(genes, Iterable):
            raise InputError(f"the gene set {name!r} must be a list of genes, not {genes!r}")
    return {str(name): list(dict.fromkeys(map(str, genes))) for name, genes in source.items()}
