"""`cellgaps.load` and `cellgaps.write`, which know every kind of result."""

from typing import Any, Literal, TypeVar, overload

from cellgaps.errors import InputError
from cellgaps.io.files import FilePath, reading
from cellgaps.io.write import write as write_matrix
from cellgaps.results.codec import read_result
from cellgaps.results.cogaps_csv import read_folder, write_folder
from cellgaps.results.factorization import Factorization
from cellgaps.results.imputation import Imputation

Result = TypeVar("Result", Factorization, Imputation)

_KINDS: dict[str, type[Factorization | Imputation]] = {"Factorization": Factorization, "Imputation": Imputation}


@overload
def load(path: FilePath) -> Factorization | Imputation: ...
@overload
def load(path: FilePath, kind: type[Result]) -> Result: ...
def load(path: FilePath, kind: type | None = None) -> Factorization | Imputation:
    """Opens a result that `save` wrote, or the folder that R CoGAPS's `toCSV` writes.

    With `kind`, which is `Factorization` or `Imputation`, a result of the other kind is refused.
    """
    with reading(path) as source:
        if source.is_dir():
            result: Factorization | Imputation = read_folder(source)
        else:
            stored, name = read_result(source, _KINDS)
            result = _KINDS[name].from_anndata(stored)
        if kind is not None and not isinstance(result, kind):
            raise InputError(f"it holds the wrong kind of result: {type(result).__name__}, not {kind.__name__}")
        return result


def write(data: Any, path: FilePath, *, cells: Literal["rows", "columns"] | None = None) -> None:
    """Writes a matrix with its names. The file appears whole or not at all. For tables, see `write_table`.

    Args:
        data: An AnnData, array, sparse matrix or frame with cells in rows, or the path of a file to convert.
            A `Factorization` is written as the folder that R CoGAPS's `fromCSV` reads.
        path: Its suffix gives the format. .h5ad and .zarr keep all annotations. .csv, .tsv, .txt and .parquet are
            tables. .mtx gets two files of names beside it, as in a 10x folder. Text is gzipped if .gz follows.
        cells: Whether the cells of a table are its "rows" or, by default, its "columns".
    """
    if not isinstance(data, Factorization):
        write_matrix(data, path, cells=cells)
    elif cells is None:
        write_folder(data, path)
    else:
        raise InputError(f"cells={cells!r} does not apply to a factorization")
