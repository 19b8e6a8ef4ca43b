"""Writes an expression matrix, in the format that the file's name says."""

from pathlib import Path
from typing import Any

import polars as pl

from cellgaps.errors import InputError
from cellgaps.io.annotated import matrix_of
from cellgaps.io.files import FilePath, suffix_of
from cellgaps.io.output import atomic_output, check_output
from cellgaps.io.read import open_data
from cellgaps.io.tables import SEPARATORS, write_table


def check_write(path: FilePath, *inputs: Path | None) -> Path:
    """Refuses, before any long work, a destination that `write` would refuse, or that is one of the `inputs`."""
    path = check_output(path, *inputs)
    if suffix_of(path) not in (".h5ad", ".parquet", ".mtx", *SEPARATORS):
        raise InputError(f"cannot write {path}: the name must end in .h5ad, .csv, .tsv, .txt, .parquet or .mtx")
    return path


def write(data: Any, path: FilePath) -> None:
    path = check_write(path)
    data, _ = open_data(data)
    if suffix_of(path) == ".h5ad":
        with atomic_output(path) as draft:
            data.write_h5ad(draft)
    else:
        table = pl.DataFrame(matrix_of(data, None).T.toarray(), schema=list(data.obs_names), orient="row")
        write_table(table.insert_column(0, pl.Series("gene", list(data.var_names))), path)
