"""Results are stored as ordinary .h5ad files, marked with their kind and format version in `uns["cellgaps"]`."""

from collections.abc import Collection, Mapping
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, cast

import anndata
import numpy as np
import polars as pl

from cellgaps._native import __version__
from cellgaps.errors import InputError
from cellgaps.io.atomic import atomic_output, check_output
from cellgaps.io.files import FilePath
from cellgaps.io.formats.h5ad import read_h5ad
from cellgaps.io.formats.hdf5 import open_hdf5
from cellgaps.io.kinds import Kind, check_replaceable
from cellgaps.io.stores import write_anndata

FORMAT_VERSION = 2

_MARK = "cellgaps"


def check_save(path: FilePath, *inputs: Path | None, kind: Kind = "factorization") -> Path:
    """Refuses, before any long work, a destination that `save_result` would refuse."""
    path = check_output(path, *inputs)
    if path.suffix.lower() != ".h5ad":
        raise InputError(f"cannot save to {path}: a result's name must end in .h5ad")
    check_replaceable(path, kind)
    return path


def save_result(result: anndata.AnnData, kind: str, path: FilePath, source: Path | None) -> None:
    """Writes what a result's `to_anndata` gave. `kind` is the name of the result's class."""
    path = check_save(path, source, kind=cast(Kind, kind.lower()))
    result.uns[_MARK] = {"kind": kind, "format_version": FORMAT_VERSION, "version": __version__}
    with atomic_output(path) as draft:
        write_anndata(result, draft)


def read_result(path: Path, kinds: Collection[str]) -> tuple[anndata.AnnData, str]:
    """Returns the AnnData and the kind that `save_result` was given."""
    with open_hdf5(path) as file:
        mark = anndata.io.read_elem(file["uns"][_MARK]) if f"uns/{_MARK}" in file else None
        if not isinstance(mark, Mapping) or "format_version" not in mark:
            raise InputError(
                "it holds no cellgaps result that `save` wrote. For an expression matrix, use `read`; for a fit that"
                " key_added stored, then use `Factorization.from_anndata`."
            )
        if mark["format_version"] > FORMAT_VERSION or mark["kind"] not in kinds:
            raise InputError(f"it was written by a newer cellgaps ({mark.get('version')}): upgrade to open it")
        stored = read_h5ad(file)
    del stored.uns[_MARK]
    return stored, mark["kind"]


def encode(value: Any) -> Any:
    """A record as `uns` can hold it. An .h5ad file has no tuples or Polars tables, and older readers know no None."""
    value = vars(value) if is_dataclass(value) else value
    if isinstance(value, Mapping):
        return {name: encode(item) for name, item in value.items() if item is not None}
    if isinstance(value, pl.DataFrame):
        return value.to_numpy(structured=True)
    return list(value) if isinstance(value, tuple) else value


def decode(value: Any) -> Any:
    """The inverse of `encode`. Vectors come back as tuples, and matrices as they are."""
    if isinstance(value, Mapping):
        return {name: decode(item) for name, item in value.items()}
    array = np.asarray(value)
    if array.dtype.names:
        return pl.DataFrame({name: array[name].copy() for name in array.dtype.names}, nan_to_null=True)
    return array if array.ndim > 1 else tuple(array.tolist()) if array.ndim else array.item()
