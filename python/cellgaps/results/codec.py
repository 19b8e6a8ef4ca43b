"""Results are stored as ordinary .h5ad files, marked with their kind and format version in `uns["cellgaps"]`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, overload

import anndata

import cellgaps
from cellgaps.errors import InputError
from cellgaps.io.atomic import atomic_output, check_output
from cellgaps.io.files import FilePath, reading
from cellgaps.io.formats.containers import open_hdf5, read_h5ad
from cellgaps.io.storable import write_anndata

if TYPE_CHECKING:
    from cellgaps import Factorization, Imputation

Result = TypeVar("Result", bound="Factorization | Imputation")

FORMAT_VERSION = 1

_MARK = "cellgaps"
_KINDS = ("Factorization", "Imputation")


def check_save(path: FilePath, *inputs: Path | None) -> Path:
    """Refuses, before any long work, a destination that `save_result` would refuse."""
    path = check_output(path, *inputs)
    if path.suffix.lower() != ".h5ad":
        raise InputError(f"cannot save to {path}: a result's name must end in .h5ad")
    return path


def save_result(result: anndata.AnnData, kind: str, path: FilePath, source: Path | None) -> None:
    """Writes what a result's `to_anndata` gave. `kind` is the name of the result's class."""
    path = check_save(path, source)
    result.uns[_MARK] = {"kind": kind, "format_version": FORMAT_VERSION, "version": cellgaps.__version__}
    with atomic_output(path) as draft:
        write_anndata(result, draft)


@overload
def load(path: FilePath) -> "Factorization | Imputation": ...
@overload
def load(path: FilePath, kind: type[Result]) -> Result: ...
def load(path: FilePath, kind: type | None = None) -> "Factorization | Imputation":
    """Opens a result that `save` wrote, or the folder that R CoGAPS's `toCSV` writes.

    With `kind`, which is `Factorization` or `Imputation`, a result of the other kind is refused.
    """
    with reading(path) as source:
        result = _load_folder(source) if source.is_dir() else _load_h5ad(source)
        if kind is not None and not isinstance(result, kind):
            raise InputError(f"it holds the wrong kind of result: {type(result).__name__}, not {kind.__name__}")
        return result


def _load_folder(path: Path) -> "Factorization":
    from cellgaps.results.cogaps_csv import read_folder  # it imports Factorization, which imports this module

    return read_folder(path)


def _load_h5ad(path: Path) -> "Factorization | Imputation":
    with open_hdf5(path) as file:
        mark = anndata.io.read_elem(file["uns"][_MARK]) if f"uns/{_MARK}" in file else None
        if not isinstance(mark, Mapping) or "format_version" not in mark:
            raise InputError(
                "it holds no cellgaps result that `save` wrote. For an expression matrix, use `read`; for a fit that"
                " key_added stored, then use `Factorization.from_anndata`."
            )
        if mark["format_version"] > FORMAT_VERSION or mark["kind"] not in _KINDS:
            raise InputError(f"it was written by a newer cellgaps ({mark.get('version')}): upgrade to open it")
        stored = read_h5ad(file)
    del stored.uns[_MARK]
    kind: type[Factorization | Imputation] = getattr(cellgaps, mark["kind"])
    try:
        return kind.from_anndata(stored)
    except KeyError as error:
        raise InputError(f"the result lacks its {error}: another program may have rewritten the file") from error
