"""Tells whether an existing file is an older output of the kind that is about to replace it."""

import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, Literal, TypeAlias

import h5py
import polars as pl
from xopen import xopen

from cellgaps.errors import InputError
from cellgaps.io.files import suffix_of
from cellgaps.io.tables.headers import LITERAL_CORNERS

Kind: TypeAlias = Literal["matrix", "imputation", "factorization", "simulation", "table", "report"]

_ANNDATA_PARTS = {"X", "obs", "var", "obsm", "varm", "obsp", "varp", "layers", "uns", "raw"}
_IS_OF_KIND: dict[Kind, Callable[[Any], bool]] = {
    "matrix": lambda root: "X" in root or "uns/cellgaps" not in root,
    # `key_added="imputation"` leaves the counts in X, and so the result in a layer.
    "imputation": lambda root: "layers/imputation_filled" in root and "layers/imputation" not in root,
    "factorization": lambda root: "X" not in root and "uns/cellgaps" in root,
    "simulation": lambda root: "uns/simulation" in root and "uns/cellgaps" not in root,
}
_CORNERS = ("gene", "cell", *LITERAL_CORNERS)
_OPENINGS = {".mtx": rb"%%MatrixMarket", ".html": rb"(?s)<!DOCTYPE html>.*content=\"default-src 'none'; img-src data:;"}


def check_replaceable(path: Path, kind: Kind, first_columns: Collection[str] = _CORNERS) -> None:
    """Refuses to replace anything but an older output of this `kind`. A table is known by its first column's name."""
    if not path.exists() or not (any(path.iterdir()) if path.is_dir() else path.stat().st_size):
        return
    try:
        is_older_output = _is_older_output(path, kind, first_columns)
    except Exception:  # whatever cannot be opened as that kind is something else
        is_older_output = False
    if not is_older_output:
        what = (
            "a folder with other files in it"
            if path.is_dir()
            else f"not an older {kind} from cellgaps, so perhaps an input"
        )
        raise InputError(f"{path} exists, and is {what}: give the output another name, or move that away")


def _is_older_output(path: Path, kind: Kind, first_columns: Collection[str]) -> bool:
    suffix = suffix_of(path)
    if suffix == ".h5ad":
        with h5py.File(path, "r", locking=False) as file:
            return _is_anndata_of_kind(file, set(file), kind)
    if suffix == ".zarr":
        import zarr

        parts = {part.name for part in path.iterdir() if part.name[0] != "." and part.name != "zarr.json"}
        return _is_anndata_of_kind(zarr.open_group(path, mode="r", use_consolidated=False), parts, kind)
    if suffix == ".parquet":
        return next(iter(pl.read_parquet_schema(path))) in first_columns
    with xopen(path, "rb", threads=0) as file:
        opening = file.read(1024)
    if kind == "report" or suffix == ".mtx":
        return bool(re.match(_OPENINGS[".html" if kind == "report" else suffix], opening))
    return re.split(r"[,\t\n]", opening.decode(errors="replace"))[0].strip("\"'") in first_columns


def _is_anndata_of_kind(root: Any, parts: set[str], kind: Kind) -> bool:
    return {"obs", "var"} <= parts <= _ANNDATA_PARTS and _IS_OF_KIND[kind](root)
