"""Writes an expression matrix, in the format that the file's name says."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import anndata
import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from cellgaps.data.annotated import annotations_of, fresh_copy, matrix_of
from cellgaps.data.names import Names, as_names, made_unique
from cellgaps.data.sparse import Matrix
from cellgaps.errors import InputError
from cellgaps.forks import require_polars
from cellgaps.io.atomic import atomic_output, check_output
from cellgaps.io.companions import written_beside
from cellgaps.io.files import FilePath, as_path, is_path, open_output, origins_of, reading_any, suffix_of
from cellgaps.io.formats.market import write_market
from cellgaps.io.formats.tenx import GENE_EXPRESSION
from cellgaps.io.kinds import Kind, check_replaceable
from cellgaps.io.ledger import one_call
from cellgaps.io.options import Orientation
from cellgaps.io.read import as_anndata
from cellgaps.io.stores import write_anndata
from cellgaps.io.tables.grid import corner_for
from cellgaps.io.tables.write import SEPARATORS, escaped
from cellgaps.options import one_of

_ANNDATA = (".h5ad", ".zarr")
_TEXT_BLOCK_ENTRIES = 2**21
_PARQUET_BLOCK_ENTRIES = 2**25


def check_write(path: FilePath, *inputs: Path | None, kind: Kind = "matrix") -> Path:
    """Refuses, before any long work, a destination that `write` would refuse, or that would harm an input."""
    is_store = is_path(path) and as_path(path).suffix.lower() == ".zarr"
    path = check_output(path, *inputs, folder=is_store)
    if path.suffix.lower() not in (*_ANNDATA, ".parquet") and suffix_of(path) not in (".mtx", *SEPARATORS):
        raise InputError(
            f"cannot write {path}: the name must end in .h5ad, .zarr or .parquet, or in .csv, .tsv, .txt or .mtx"
            " with or without .gz"
        )
    if suffix_of(path) not in _ANNDATA:
        require_polars()
    check_replaceable(path, kind)
    if suffix_of(path) == ".mtx":
        _check_companions(path, inputs)
    return path


def _check_companions(matrix: Path, inputs: tuple[Path | None, ...]) -> None:
    """The files of names are ours to replace only beside an older matrix, and none may have a twin in other packing."""
    for path in (matrix, *(check_output(companion, *inputs) for companion in written_beside(matrix))):
        twin = path.with_suffix("") if path.suffix.lower() == ".gz" else path.with_name(f"{path.name}.gz")
        for other in (twin,) if matrix.exists() else (twin, path):
            if other.exists():
                raise InputError(f"cannot write {matrix}: it would replace or hide {other}, of another matrix")


@one_call()
def write(data: Any, path: FilePath, *, cells: Orientation | None = None) -> None:
    """Writes a matrix with its names. See `cellgaps.write`."""
    path = check_write(path, *origins_of(data))
    with reading_any(data) as source:
        annotated = as_anndata(source or data)
    suffix = suffix_of(path)
    if cells is not None and one_of("cells", cells, ("rows", "columns")) and suffix in (*_ANNDATA, ".mtx"):
        raise InputError(f"cells={cells!r} does not apply to a {suffix} file")
    if suffix in _ANNDATA:
        if annotated.isbacked:
            annotated = fresh_copy(annotations_of(annotated, None), matrix_of(annotated, None), layers=True, share=True)
        with atomic_output(path) as draft:
            write_anndata(annotated, draft)
        return
    matrix, annotations = matrix_of(annotated, None), annotations_of(annotated, None)
    if suffix == ".mtx":
        _write_10x(matrix, annotations, path)
        return
    rows, columns = annotations.obs_names, annotations.var_names
    corner = corner_for(matrix, rows, columns, cells or "columns")
    if cells != "rows":
        rows, columns, matrix = columns, rows, matrix.T.tocsr()
    with atomic_output(path) as draft:
        (_write_parquet if suffix == ".parquet" else _write_text)(matrix, corner, rows, columns, draft)


def _write_text(matrix: Matrix, corner: str, rows: Names, columns: Names, path: Path) -> None:
    separator = SEPARATORS[suffix_of(path)]
    names = _fields(rows, separator)
    with open_output(path) as file:
        file.write((separator.join([corner, *_fields(columns, separator)]) + "\n").encode())
        for start, block in _row_blocks(matrix, _TEXT_BLOCK_ENTRIES):
            # Only the values that are not zero are formatted. Each entry then picks its text.
            texts = pl.concat([pl.Series(["0"]), pl.Series(block.data).cast(pl.String).str.strip_suffix(".0")])
            if separator == "\t":  # between tabs, 1.125 could be read as 1125
                texts = texts.zip_with(~texts.str.contains(r"^-?[1-9]\d{0,2}\.\d{3}$"), texts + "0")
            picks = type(block)(
                (np.arange(1, block.nnz + 1, dtype=np.uint32), block.indices, block.indptr), block.shape
            )
            lines = texts.rechunk().gather(picks.toarray().ravel()).reshape(block.shape).arr.join(separator)
            table = pl.DataFrame({"name": names.slice(start, len(lines)), "values": lines})
            file.write(table.write_csv(include_header=False, separator=separator, quote_style="never").encode())


def _fields(names: Names, separator: str) -> pl.Series:
    texts = escaped(pl.Series(list(names), dtype=pl.String))
    quoted = '"' + texts.str.replace_all('"', '""', literal=True) + '"'
    return quoted.zip_with(texts.str.contains(f'["\r\n\t;{separator}]'), texts)


def _write_parquet(matrix: Matrix, corner: str, rows: Names, columns: Names, path: Path) -> None:
    *headers, corner = made_unique(as_names([*columns, corner]), "column")
    kind = pl.Float32() if matrix.dtype == np.float32 else pl.Float64()

    def batches(*_: object) -> Iterator[pl.DataFrame]:
        for start, block in _row_blocks(matrix, _PARQUET_BLOCK_ENTRIES):
            table = pl.DataFrame(block.toarray(order="F"), schema=headers, orient="row")
            yield table.insert_column(0, pl.Series(corner, list(rows[start : start + len(table)]), pl.String))

    source = register_io_source(batches, schema={corner: pl.String()} | dict.fromkeys(headers, kind))
    with path.open("wb") as file:
        source.sink_parquet(file, statistics=False, row_group_size=_rows_per_block(matrix, _PARQUET_BLOCK_ENTRIES))


def _rows_per_block(matrix: Matrix, entries: int) -> int:
    if 0 in matrix.shape:
        raise InputError(f"a table cannot hold an empty matrix, of the shape {matrix.shape}")
    return max(entries // matrix.shape[1], 1)


def _row_blocks(matrix: Matrix, entries: int) -> Iterator[tuple[int, Matrix]]:
    step = _rows_per_block(matrix, entries)
    for start in range(0, matrix.shape[0], step):
        yield start, matrix[start : start + step]


def _write_10x(matrix: Matrix, annotations: anndata.AnnData, path: Path) -> None:
    genes = as_names(annotations.var_names)
    ids = as_names(annotations.var.get("gene_ids", genes))
    types = as_names(annotations.var.get("feature_types", [GENE_EXPRESSION] * len(genes)))
    tables = ([as_names(annotations.obs_names)], [ids, genes, types])
    with ExitStack() as drafts:  # none is put in place until all are written
        write_market(matrix, drafts.enter_context(atomic_output(path)))
        for companion, columns in zip(written_beside(path), tables, strict=True):
            table = pl.DataFrame({str(place): _fields(column, ",") for place, column in enumerate(columns)})
            with open_output(drafts.enter_context(atomic_output(companion))) as file:
                file.write(table.write_csv(include_header=False, separator="\t", quote_style="never").encode())
