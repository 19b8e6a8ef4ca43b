"""What users say about cells and genes: labels, covariates, selections and gene sets."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import pandas as pd
import polars as pl

from cellgaps.data.names import are_real, as_names, positions, some
from cellgaps.errors import InputError
from cellgaps.io.files import FilePath, is_path, reading
from cellgaps.io.side.lists import read_cell_table, read_gene_list, read_gmt

CellValues: TypeAlias = (
    "str | os.PathLike[str] | npt.ArrayLike | Mapping[str, Any] | pd.Series[Any] | pl.Series"
    " | pd.DataFrame | pl.DataFrame"
)
GeneSelection: TypeAlias = "str | os.PathLike[str] | npt.ArrayLike | Iterable[str]"
GeneSets: TypeAlias = str | os.PathLike[str] | Mapping[str, Iterable[str]]

_TABLES = {"cell": "obs", "gene": "var"}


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
    if isinstance(source, Mapping):
        source = pd.Series(dict(source), name=what)
    if isinstance(source, pl.DataFrame):
        source = pd.DataFrame(source.to_dict(as_series=False))
    if isinstance(source, pd.DataFrame | pd.Series):
        return _joined(
            source.to_frame(source.name or what) if isinstance(source, pd.Series) else source, obs, what, kind
        )
    if np.ndim(np.asarray(source, dtype=object)) != 1:
        raise InputError(f"{what} must be a column of {_TABLES[kind]}, a table, or one value for each {kind}")
    values: Any = source.to_list() if isinstance(source, pl.Series) else source
    return _joined(pd.DataFrame({what: values}), obs, what, kind)


def _from_file(source: FilePath, obs: pd.DataFrame, what: str, kind: str) -> pd.DataFrame:
    file, column = os.fspath(source), None
    if not _is_file(file):
        file, _, column = file.rpartition(":")
    if not _is_file(file):
        raise InputError(
            f"{what}={str(source)!r} is neither a file nor a column of {_TABLES[kind]} ({some(obs.columns, 30)})"
        )
    with reading(file) as path:
        table = read_cell_table(path, obs.index)
        table = table.iloc[positions(table.index, len(table), obs.index, what, kind)].set_axis(obs.index)
        if column is not None and column not in table.columns:
            raise InputError(f"there is no column {column!r}; the columns are: {some(table.columns, 30)}")
        return table if column is None else table[[column]]


def _is_file(name: FilePath) -> bool:
    return os.path.isfile(os.path.expanduser(name))  # noqa: PTH111, PTH113 - these never raise, whatever the text


def _joined(table: pd.DataFrame, obs: pd.DataFrame, what: str, kind: str) -> pd.DataFrame:
    if table.index.inferred_type == "integer":  # row numbers, left over from sorting or filtering
        table = table.reset_index(drop=True)
    if not are_real(table.index) and table.shape[1] > 1:
        matches = [obs.index.isin(as_names(column)).sum() for _, column in table.items()]
        key = int(np.argmax(matches))
        first = table.iloc[:, 0]
        if matches[key] > (0 if are_real(obs.index) else len(obs) - 1) or (first.dtype.kind == "O" and first.is_unique):
            table = table.set_axis(as_names(table.iloc[:, key])).drop(columns=table.columns[key])
    return table.iloc[positions(table.index, len(table), obs.index, what, kind)].set_axis(obs.index)


def gene_mask(selection: "GeneSelection | None", var: pd.DataFrame, what: str) -> npt.NDArray[np.bool_]:
    """Which genes of `var` are chosen: by a boolean column of it, a mask, names, or a file of names. None is all."""
    if selection is None:
        return np.ones(len(var), np.bool_)
    chosen: Any = selection
    if isinstance(selection, str) and selection in var.columns:
        chosen = var[selection]
        if pd.api.types.infer_dtype(np.asarray(chosen)) != "boolean":
            raise InputError(f"{what}: the column {selection!r} of var must hold only True and False")
    elif isinstance(selection, str) and selection in var.index:
        chosen = [selection]
    elif is_path(selection):
        if not _is_file(selection):
            raise InputError(f"{what}={str(selection)!r} is no gene, file or column of var ({some(var.columns, 30)})")
        with reading(selection) as path:
            chosen = read_gene_list(path, var.index)
    if not isinstance(chosen, Iterable):
        raise InputError(f"{what} must be a column of var, a boolean mask or gene names, not {selection!r}")
    items = list(chosen)
    kind = pd.api.types.infer_dtype(items, skipna=False)
    if kind == "boolean":
        names = chosen.index if isinstance(chosen, pd.Series) else None
        mask = np.array(items, np.bool_)[positions(names, len(items), var.index, what, "gene")]
    elif kind in ("string", "empty"):
        if unknown := [name for name in items if name not in var.index]:
            raise InputError(f"{what} names {len(unknown):,} genes that the data lacks: {some(unknown, 10)}")
        mask = var.index.isin(items)
    else:
        raise InputError(f"{what} must hold True and False, or gene names, not {some(items)}")
    if not mask.any():
        raise InputError(f"{what} selects no genes")
    return mask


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
