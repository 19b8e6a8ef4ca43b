"""Writes Polars tables."""

from pathlib import Path

import polars as pl
import polars.selectors as cs

from cellgaps.errors import InputError
from cellgaps.forks import require_polars
from cellgaps.io.atomic import atomic_output, check_output
from cellgaps.io.files import FilePath, open_output, suffix_of
from cellgaps.io.kinds import check_replaceable

SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}

_ROWS_AT_ONCE = 2**18
# Spreadsheets run a field that starts like this as a formula, unless an apostrophe comes first. Names that already
# have apostrophes there get one more, so that reading can always take one off.
_FORMULA = r"'*[=+\-@\t\r]"
_PLAIN_NUMBER = r"^[+-]?(\d+(\.\d+)?)?$"


def check_table_output(path: FilePath, *inputs: Path, first_column: str) -> Path:
    """Refuses, before any long work, a destination that `write_table` would refuse for a table that starts so."""
    require_polars()
    path = check_output(path, *inputs)
    if suffix_of(path) not in SEPARATORS and path.suffix.lower() != ".parquet":
        raise InputError(
            f"cannot write {path}: a table's name must end in .csv, .tsv, .txt (each also .gz) or .parquet"
        )
    check_replaceable(path, "table", [first_column])
    return path


def write_table(table: pl.DataFrame, path: FilePath) -> None:
    """Writes a Polars table, such as `markers` or `enrich` gives, as CSV, TSV or Parquet, by suffix.

    In text, lists are joined by semicolons, and no name can run as a formula in a spreadsheet.
    """
    if not isinstance(table, pl.DataFrame):
        raise InputError(f"write_table takes a Polars table, not a {type(table).__name__}: for a matrix, use `write`")
    path = check_table_output(path, first_column=next(iter(table.columns), ""))
    with atomic_output(path) as draft:
        if suffix_of(path) == ".parquet":
            table.write_parquet(draft)
        else:
            flat = table.with_columns(cs.list().cast(pl.List(pl.String)).list.join(";"))
            with open_output(draft) as file:
                for start in range(0, max(len(flat), 1), _ROWS_AT_ONCE):
                    part = spreadsheet_safe(flat.slice(start, _ROWS_AT_ONCE))
                    file.write(part.write_csv(include_header=not start, separator=SEPARATORS[suffix_of(path)]).encode())


def spreadsheet_safe(table: pl.DataFrame) -> pl.DataFrame:
    texts = table.select(cs.string(include_categorical=True) | cs.enum())
    safe = table.with_columns(escaped(column.cast(pl.String)) for column in texts)
    safe.columns = escaped(pl.Series(table.columns, dtype=pl.String)).to_list()
    return safe


def escaped(texts: pl.Series) -> pl.Series:
    require_polars()
    return texts.zip_with(texts.str.contains(_PLAIN_NUMBER), texts.str.replace(f"^({_FORMULA})", "'$1"))


def unescaped(texts: pl.Series) -> pl.Series:
    return texts.str.replace(f"^'({_FORMULA})", "$1")
