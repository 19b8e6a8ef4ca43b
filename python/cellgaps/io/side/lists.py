"""Small files that go with a matrix: tables of cell labels, lists of genes, and gene sets."""

import logging
import re
from collections import Counter
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from cellgaps.data.names import Names, are_numbers, are_real, as_names, made_unique, numbered, some
from cellgaps.errors import InputError
from cellgaps.io.files import suffix_of
from cellgaps.io.read import text_of
from cellgaps.io.side.keys import fullest_columns, key_column
from cellgaps.io.tables.decimals import is_number
from cellgaps.io.tables.headers import is_annotation, names_rows
from cellgaps.io.tables.text import Record, fitted, read_records, small_table, trimmed, usual

log = logging.getLogger("cellgaps")

_MISSING = ("", "NA", "N/A", "n/a", "NaN", "nan", "<NA>", "#N/A", "#DIV/0!", "#VALUE!")
_NOTES = ("#", "sep=")


def read_cell_table(path: Path, cells: Names) -> pd.DataFrame:
    """A table that is indexed by the column that names the `cells`, or by stand-ins if none does."""
    if suffix_of(path) in (".parquet", ".pq"):
        table = pl.read_parquet(path, glob=False).select(pl.all().cast(pl.String).fill_null(""))
        records = [Record(line, list(row)) for line, row in enumerate([table.columns, *table.rows()])]
    else:
        records = small_table(text_of(path), () if are_numbers(cells) else set(cells))
    records = [row for row in records if not row.fields[0].startswith(_NOTES) or row.fields[0] in cells] or records
    keys = fullest_columns((fields for _, fields in records if len(trimmed(fields)) > 1), cells)
    last = [fields[key] for key in keys[:1] for _, fields in records[-len(cells) :] if key < len(fields)]
    # R numbers its rows from 1, which is not how cells without names are numbered.
    has_row_numbers = not are_real(cells) and len(keys) == 1 and last == [str(n + 1) for n in range(len(cells))]
    return _by_name(records, keys, cells) if keys and not has_row_numbers else _by_position(records, cells)


def _by_name(records: list[Record], keys: list[int], cells: Names) -> pd.DataFrame:
    known, key = set(cells), keys[0]
    found = [record for record in records if record.fields[key : key + 1] and record.fields[key] in known]
    width = usual(len(record.fields) for record in found)
    header = _header([record.fields for record in records if record.line < found[0].line], width, key)
    key = key_column(keys, header, [fitted(record, width) for record in found])
    found = [record for record in records if record.fields[key : key + 1] and record.fields[key] in known]
    table = _frame([fitted(record, width) for record in found], header, width)
    if len(table) != len(cells):  # otherwise the data may repeat the same names
        table = table.drop_duplicates()
        if (repeated := table.iloc[:, key].duplicated()).any():
            name = table.iloc[:, key][repeated].iloc[0]
            lines = [record.line for record in found if record.fields[key] == name]
            raise InputError(f"lines {lines[0]:,} and {lines[-1]:,} differ, but both are of {name!r}")
    return _typed(table.drop(columns=table.columns[key]).set_axis(as_names(table.iloc[:, key])))


def _header(above: list[list[str]], width: int, key: int) -> list[str]:
    """Rows of other cells may lie between the header and the first row of ours, and titles above it."""
    header = next((fields for fields in above if len(fields) == width and names_rows(fields[key])), None)
    header = header or next((fields for fields in above if max(width - 1, 2) <= len(trimmed(fields)) <= width), None)
    header = header or (above[-1] if above and len(above[-1]) == width - 1 else [])
    return ["", *header] if header and len(header) < width else header  # R leaves out the header of the row names


def _by_position(records: list[Record], cells: Names) -> pd.DataFrame:
    n_above, width = len(records) - len(cells), len(records[-1].fields)
    firsts = [fields[0] for _, fields in records]
    distinct = len(set(firsts)) == len(firsts) > 2
    are_names = distinct and not any(map(is_number, firsts))
    if are_real(cells) and (are_names or (len(trimmed(records[-1].fields)) > 1 and not are_numbers(cells))):
        raise InputError(
            f"it names none of the cells. Its rows begin with {some(firsts)}; the cells are {some(cells)}."
        )
    if n_above not in (0, 1):
        raise InputError(
            f"it has {len(records):,} lines for {len(cells):,} cells, and no names to match by: remove any title"
        )
    if width == 1:
        _check_first_line(firsts, is_header=bool(n_above))
    header = records[0].fields if n_above else []
    rows = [fitted(record, width) for record in records[n_above:]]
    table = _frame(rows, [""] * (width - len(header)) + header, width)
    corner = "-" if not header else header[0] if len(header) == width else ""
    if table.shape[1] > 1 and table.iloc[:, 0].is_unique and (are_names or names_rows(corner)):
        names = table.iloc[:, 0].str.replace(r"^(\d+)\.0+$", r"\1", regex=True)  # numbers that were saved as floats
        return _typed(table.iloc[:, 1:].set_axis(as_names(names)))
    return _typed(table.set_axis(numbered(len(table))))


def _check_first_line(lines: list[str], *, is_header: bool) -> None:
    """With a line too few or too many, every cell would get its neighbour's value."""
    first, *others = lines
    if is_header and first in others:
        raise InputError(f"it has {len(lines):,} values for {len(others):,} cells, and no names to match by")
    stands_out = is_annotation(first) or first == "x" or (not is_number(first) and all(map(is_number, others)))
    if not is_header and first not in others and (stands_out or min(Counter(others).values(), default=0) > 2):
        raise InputError(f"if {first!r} is a header, a cell's value is missing. If it is not, put a header above it.")


def _frame(rows: list[list[str]], header: list[str], width: int) -> pd.DataFrame:
    """Without the columns that have neither a header nor values."""
    header = (header + [""] * width)[:width]
    while width > 1 and not header[width - 1] and not any(row[width - 1] for row in rows):
        width -= 1
    names = as_names(name or f"column {position}" for position, name in enumerate(header[:width], 1))
    return pd.DataFrame([row[:width] for row in rows], columns=made_unique(names, "column"), dtype=object)


def _typed(table: pd.DataFrame) -> pd.DataFrame:
    """Columns of numbers become numeric. Row numbers, which R and pandas write under no header, are dropped."""
    typed: dict[Any, Any] = {}
    for name, column in table.items():
        texts = column.str.normalize("NFC").str.replace("\u00a0", " ")  # labels that look alike are alike
        texts = texts.where(~texts.isin(_MISSING), None)
        present = texts.dropna()
        if name == "column 1" and table.shape[1] > 1 and present.is_unique and present.str.isdecimal().all():
            continue
        numbers = pd.to_numeric(_with_decimal_points(texts), errors="coerce")
        is_numeric = np.isfinite(numbers).sum() == len(present) and not any(re.match(r"0\d", text) for text in present)
        if len(present) / 2 < np.isfinite(numbers).sum() < len(present):
            log.warning("the column %r is taken as text, for %s", name, some(texts[~np.isfinite(numbers)].dropna()))
        typed[name] = numbers if is_numeric and numbers.nunique() == present.nunique() else texts
    return pd.DataFrame(typed, index=table.index)


def _with_decimal_points(texts: "pd.Series[Any]") -> "pd.Series[Any]":
    """Takes out the marks between thousands, if the whole column is of numbers that are written in one way."""
    for thousands, decimal in (", '", "."), (". '", ","):
        number = rf"[+-]?([1-9]\d{{0,2}}([{thousands}]\d{{3}})+|\d+)([{decimal}]\d+)?([eE][+-]?\d+)?"
        if texts.dropna().str.fullmatch(number).all():
            return texts.str.replace(f"[{thousands}]", "", regex=True).str.replace(decimal, ".")
    return texts


def read_gene_list(path: Path, genes: Names) -> list[str]:
    """Names one to a line or all in one line, or the column of a table that holds the most of the `genes`."""
    records = small_table(text_of(path), set(genes) if are_real(genes) else ())
    rows = [trimmed(fields) for _, fields in records if not fields[0].startswith("#")]
    if len(rows) == 1:
        return rows[0]
    known = set(genes)
    key = min(fullest_columns(rows, genes, is_list=True), default=0)
    for column in zip(*(row for row in rows if row[key : key + 1] and row[key] in known), strict=False):
        if {field.lower() for field in column} == {"true", "false"}:
            raise InputError("it has a column of True and False: choose one with FILE:COLUMN, or list only the genes")
    if any(field in known and row[key : key + 1] != [field] for row in rows for field in row):
        raise InputError("it has gene names in several columns: give one name to a line")
    names = [row[key] for row in rows if len(row) > key and row[key]]
    above = takewhile(lambda name: name not in known, names)
    start = max((count for count, name in enumerate(above, 1) if names_rows(name) or name == "x"), default=0)
    return names[start:]


def read_gmt(path: Path) -> dict[str, list[str]]:
    """Each line has a set's name, a description and the genes, with tabs between."""
    sets: dict[str, list[str]] = {}
    for line, fields in read_records(path, "\t"):
        if fields[0].startswith("#"):
            continue
        if len(fields) < 2 or not fields[0]:
            raise InputError(f"line {line:,} must hold a name, a description and genes, with tabs between them")
        genes = [gene.partition(",")[0] for gene in fields[2:] if gene]  # Enrichr writes a weight after a comma
        if set(sets.setdefault(fields[0], genes)) != set(genes):
            raise InputError(f"line {line:,}: an earlier set, with other genes, is also called {fields[0]!r}")
    return sets
