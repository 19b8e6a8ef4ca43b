"""Matrix Market files. Polars reads their entries, as SciPy's reader takes `1,5` for 1 without a word."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import scipy.sparse as sp

from cellgaps.errors import InputError
from cellgaps.io.atomic import open_output
from cellgaps.io.tables.text import read_blocks
from cellgaps.memory import check_shape, require_memory

_BYTES_PER_ENTRY = 36  # as text, as numbers, and as CSR
_MOST_ENTRIES = 2**32 - 2  # the rows of a Polars table
_GZIP_BEST_RATIO = 1032


@dataclass(frozen=True)
class Header:
    shape: tuple[int, int]
    n_entries: int
    fields: tuple[str, ...]
    symmetric: bool
    line: int
    """The one that gives the sizes."""


def read_header(path: Path) -> Header:
    """Also refuses sizes that the file or the memory could not hold."""
    lines = ((number, line) for block in read_blocks(path, 2**10) for number, line in block.lines() if line.strip())
    banner = next(lines, (1, ""))[1].lower().split()
    if len(banner) != 5 or banner[0].lstrip("%") != "matrixmarket":
        raise InputError("line 1 must be a banner, such as '%%MatrixMarket matrix coordinate real general'")
    _, kind, form, values, symmetry = banner
    if (kind, form) not in (("matrix", "coordinate"), ("matrix", "array")) or symmetry not in ("general", "symmetric"):
        raise InputError(f"line 1: a {kind} that is {form} and {symmetry} cannot hold expression")
    if values not in ("real", "double", "integer", "unsigned-integer", "pattern"):
        raise InputError(f"line 1: the values must be real numbers, not {values}")
    number, line = next(((number, line) for number, line in lines if not line.startswith("%")), (0, ""))
    sizes = line.split()
    if len(sizes) != (3 if form == "coordinate" else 2) or not "".join(sizes).isdecimal():
        raise InputError(f"line {number} must give the matrix's sizes" if number else "it ends before the sizes")
    n_rows, n_columns, *counted = map(int, sizes)
    symmetric = symmetry == "symmetric"
    n_entries = counted[0] if counted else n_rows * (n_rows + 1) // 2 if symmetric else n_rows * n_columns
    fields = ("row", "column") * bool(counted) + ("value",) * (values != "pattern")
    size = path.stat().st_size
    with path.open("rb") as file:
        most_text = size * (_GZIP_BEST_RATIO if file.read(2) == b"\x1f\x8b" else 1)
    if 2 * len(fields) * n_entries > most_text:
        raise InputError(f"line {number} claims {n_entries:,} entries, which a file of {size:,} bytes cannot hold")
    if n_entries > _MOST_ENTRIES:
        raise InputError(f"line {number} claims {n_entries:,} entries, which is past the limit of {_MOST_ENTRIES:,}")
    check_shape(max(n_rows, n_columns), min(n_rows, n_columns))
    require_memory(_BYTES_PER_ENTRY * n_entries, f"reading the {n_entries:,} entries that line {number} claims")
    return Header((n_rows, n_columns), n_entries, fields, symmetric, number)


def read_entries(path: Path, header: Header, *, any_value: bool = False) -> "sp.coo_matrix[Any]":
    kinds: dict[str, pl.DataType]
    kinds = {"row": pl.Int32(), "column": pl.Int32(), "value": pl.Float64() if any_value else pl.Float32()}
    schema = {field: kinds[field] for field in header.fields}
    checks = {
        "row": pl.col("row").is_between(1, header.shape[0]),
        "column": pl.col("column").is_between(1, header.shape[1]),
        "value": pl.col("value").is_not_nan() if any_value else pl.col("value").is_finite(),
    }
    checks = {field: checks[field].fill_null(False) for field in schema}
    table = None
    with suppress(pl.exceptions.PolarsError, OSError):  # the slower way says why, or copes with odd spacing
        table = pl.read_csv(
            path, has_header=False, separator=" ", quote_char=None, skip_lines=header.line, schema=schema, glob=False
        )
    if (
        table is None
        or len(table) != header.n_entries
        or not table.select(pl.all_horizontal(checks.values()).all()).item()
    ):
        table = _read_carefully(path, header, schema, checks)
    values = table["value"].to_numpy() if "value" in schema else np.ones(len(table), np.float32)
    if "row" in schema:
        rows, columns = ((table.drop_in_place(field) - 1).to_numpy() for field in ("row", "column"))
    else:  # down each column in turn
        order = (
            np.triu_indices(header.shape[0]) if header.symmetric else np.divmod(np.arange(len(values)), header.shape[0])
        )
        columns, rows = order
    if header.symmetric:
        off = rows != columns
        rows, columns, values = np.r_[rows, columns[off]], np.r_[columns, rows[off]], np.r_[values, values[off]]
    return sp.coo_matrix((values, (rows, columns)), shape=header.shape)


def _read_carefully(
    path: Path, header: Header, schema: dict[str, pl.DataType], checks: dict[str, pl.Expr]
) -> pl.DataFrame:
    parts, count = [pl.DataFrame(schema=schema)], 0
    for whole in read_blocks(path):
        block = whole.from_line(header.line + 1)
        lines = (
            pl.DataFrame({"text": block.text.split("\n")})
            .with_row_index("line", block.first_line)
            .with_columns(words=pl.col("text").str.extract_all(r"\S+"))
            .filter(pl.col("words").list.len() > 0, ~pl.col("text").str.starts_with("%"))
        )
        for number, words in lines.filter(pl.col("words").list.len() != len(schema))["line", "words"].head(1).rows():
            raise InputError(f"line {number:,} has {len(words)} fields, and should have {len(schema)}")
        for position, (field, kind) in enumerate(schema.items()):
            number = pl.col("words").list.get(position).cast(pl.Float64, strict=False)  # R writes 100000 as 1e+05
            number = number if field == "value" else pl.when(number == number.floor()).then(number)
            lines = lines.with_columns(number.cast(kind, strict=False).alias(field))
            for line, words in lines.filter(~checks[field])["line", "words"].head(1).rows():
                wanted = "finite number" if field == "value" else f"{field} from 1 to {header.shape[position]:,}"
                raise InputError(f"line {line:,}, column {position + 1}: {words[position][:40]!r} is not a {wanted}")
        parts.append(lines.select(*schema))
        count += len(lines)
        if count > header.n_entries:
            raise InputError(f"there are more than the {header.n_entries:,} entries that line {header.line} claims")
    if count < header.n_entries:
        raise InputError(
            f"it is cut off: line {header.line} claims {header.n_entries:,} entries, and there are {count:,}"
        )
    return pl.concat(parts)


def write_market(transpose: "sp.csr_matrix[Any]", path: Path) -> None:
    """Writes the matrix of which `transpose` is the transpose, column by column as Cell Ranger does."""
    entries = transpose.tocoo()
    whole = bool((entries.data == np.rint(entries.data)).all() and np.abs(entries.data).max(initial=0) < 2**31)
    values = entries.data.astype(np.int32) if whole else entries.data
    table = pl.DataFrame({"row": entries.col + 1, "column": entries.row + 1, "value": values})
    banner = f"%%MatrixMarket matrix coordinate {'integer' if whole else 'real'} general"
    sizes = f"{transpose.shape[1]} {transpose.shape[0]} {entries.nnz}"
    with open_output(path) as file:
        file.write(f"{banner}\n{sizes}\n".encode())
        for part in table.iter_slices(2**20):
            file.write(part.write_csv(include_header=False, separator=" ").encode())
