"""Results are stored as ordinary .h5ad files, marked with their kind and format version in `uns["cellgaps"]`."""

import os
from pathlib import Path
from typing import Any

import anndata

import cellgaps
from cellgaps.errors import InputError
from cellgaps.io.output import atomic_output, check_output

FORMAT_VERSION = 1


def save_result(result: anndata.AnnData, kind: str, path: str | os.PathLike[str], source: Path | None) -> None:
    """Writes what a result's `to_anndata` gave. `kind` is the name of the result's class."""
    path = check_save(path, source)
    result.uns["cellgaps"] = {"kind": kind, "format_version": FORMAT_VERSION, "version": cellgaps.__version__}
    with atomic_output(path) as draft:
        result.write_h5ad(draft)


def load(path: str | os.PathLike[str]) -> Any:
    """Opens a result that `save` wrote."""
    stored = anndata.read_h5ad(path)
    mark = stored.uns.get("cellgaps", {})
    if mark.get("kind") not in ("Factorization", "Imputation"):
        raise InputError(f"{path} holds no cellgaps result")
    if mark["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer cellgaps ({mark['version']}): upgrade to open it")
    return getattr(cellgaps, mark["kind"]).from_anndata(stored)


def check_save(path: str | os.PathLike[str], *inputs: Path | None) -> Path:
    """Refuses, before any long work, a destination that `save_result` would refuse."""
    path = check_output(path, *inputs)
    if path.suffix.lower() != ".h5ad":
        raise InputError(f"cannot save to {path}: a result's name must end in .h5ad")
    return path
