"""Matrix Market files. Polars parses their entries, because SciPy's reader takes `1,5` for 1 without a word."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import polars as pl
import scipy.sparse as sp

from cellgaps.errors import InputError
from cellgaps.io.files import open_output
from cellgaps.io.tables.decimals import parse_columns
from cellgaps.io.tables.text import read_blocks, unpacked
from cellgaps.memory import MAX_LINE_LENGTH, check_shape, require_memory

_BLOCK_BYTES = 2**24
_BYTES_PER_ENTRY = 20  # first as a row, a column and a value, and then as CSR


class Header(NamedTuple):
    shape: tuple[int, int]
    n_entries: int
    fields: tuple[str, ...]
    symmetric: bool
    sizes_line: int


def read_header(path: Path) -> Header:
    lines = ((number, line) for block in read_blocks(path, 2**10) for number, line in block.lines() if line.strip())
    banner = next(lines, (1, ""))[1].lower().split()
    if len(banner) != 5 or banner[0].lstrip("%") != "matrixmarket":
        raise InputError("line 1 must be a banner, such as '%%MatrixMarket matrix coordinate real general'")
    _, kind, form, values, symmetry = banner
    if (kind, form) not in (("matrix", "coordinate"), ("matrix", "array")) or symmetry not in ("general", "symmetric"):
        raise InputError(f"line 1: a {kind} that is {form} and {symmetry} cannot hold expression")
    if values not in ("real", "double", "integer", "unsigned-integer") and (form, values) != ("coordinate", "pattern"):
        raise InputError(f"line 1: the values must be real numbers, not {values}")
    number, line = next(((number, line) for number, line in lines if not line.startswith("%")), (0, ""))
    sizes = line.split()
    if len(sizes) != (3 if form == "coordinate" else 2) or not "".join(sizes).isdecimal():
        raise InputError(f"line {number} must give the matrix's sizes" if number else "it ends before the sizes")
    n_rows, n_columns, *counted = map(int, sizes)
    symmetric = symmetry == "symmetric"
    if symmetric and n_rows != n_columns:
        raise InputError(f"line {number}: a symmetric matrix must be square")
    n_entries = counted[0] if counted else n_rows * (n_rows + 1) // 2 if symmetric else n_rows * n_columns
    fields = ("row", "column") * bool(counted) + ("value",) * (values != "pattern")
    check_shape(max(n_rows, n_columns), min(n_rows, n_columns))
    require_memory(_BYTES_PER_ENTRY * n_entries, f"line {number} claims {n_entries:,} entries, and reading them")
    return Header((n_rows, n_columns), n_entries, fields, symmetric, number)


def read_entries(path: Path, header: Header, *, any_value: bool = False) -> "sp.coo_matrix[Any]":
    """The values are float32 and finite. With `any_value` they are float64, and may be infinite."""
    dtypes = {"row": np.int32, "column": np.int32, "value": np.float64 if any_value else np.float32}
    arrays: dict[str, Any] = {field: np.empty(header.n_entries, dtypes[field]) for field in header.fields}
    claim, count = f"{header.n_entries:,} entries", 0
    for first_line, text in _blocks(path, header):
        parsed = _parsed(text, first_line, header, any_value)
        start, count = count, count + len(parsed[0])
        if count > header.n_entries:
            raise InputError(f"there are more than the {claim} that line {header.sizes_line} claims")
        for field, numbers in zip(header.fields, parsed, strict=True):
            np.subtract(numbers, int(field != "value"), out=arrays[field][start:count], casting="unsafe")
    if count < header.n_entries:
        raise InputError(f"it is cut off: line {header.sizes_line} claims {claim}, and there are {count:,}")
    values = arrays["value"] if "value" in arrays else np.ones(count, np.float32)
    if "row" in arrays:
        rows, columns = arrays["row"], arrays["column"]
    else:  # an array is listed down each column in turn
        height = header.shape[0]
        columns, rows = np.triu_indices(height) if header.symmetric else np.divmod(np.arange(count), height)
    if header.symmetric:
        off = rows != columns
        rows, columns, values = np.r_[rows, columns[off]], np.r_[columns, rows[off]], np.r_[values, values[off]]
    return sp.coo_matrix((values, (rows, columns)), shape=header.shape)


def _blocks(path: Path, header: Header) -> Iterator[tuple[int, bytes]]:
    """Yields runs of whole lines below the header, each with the number of its first line."""
    line = 1
    with unpacked(path) as file:
        while text := file.read(_BLOCK_BYTES) + file.readline(MAX_LINE_LENGTH):
            text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text
            above = max(header.sizes_line + 1 - line, 0)
            yield line + above, b"".join(text.split(b"\n", above)[above:]) if above else text
            line += int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))


def _parsed(block: bytes, first_line: int, header: Header, any_value: bool) -> list[npt.NDArray[Any]]:
    """Returns an array for each field."""
    text = block.replace(b"\t", b" ") if b"\t" in block else block
    is_blank = np.frombuffer(text, np.uint8) <= ord(" ")
    if b"%" in text or text[:1].isspace() or text.endswith(b" ") or (is_blank[1:] & is_blank[:-1]).any():
        text = b"\n".join(b" ".join(words) for _, words in _entries(block, first_line))
    if not text:
        return [np.empty(0)] * len(header.fields)
    index = pl.Float64 if b"e" in text or b"." in text else pl.Int32  # R writes row 100000 as 1e+05
    kinds = {"row": index, "column": index, "value": pl.Float64 if any_value else pl.Float32}
    try:
        columns = parse_columns(text, " ", [kinds[field] for field in header.fields])
    except (pl.exceptions.PolarsError, ValueError):  # the lines differ in their number of fields
        raise _fault(_entries(block, first_line), header, -1, 0) from None
    for position, (field, numbers) in enumerate(zip(header.fields, columns, strict=True)):
        if field == "value":
            usable = ~np.isnan(numbers) if any_value else np.isfinite(numbers)
        else:
            usable = (numbers >= 1) & (numbers <= header.shape[position]) & (numbers == np.trunc(numbers))
        if not usable.all():
            raise _fault(_entries(block, first_line), header, int(usable.argmin()), position)
    return columns


def _entries(block: bytes, first_line: int) -> Iterator[tuple[int, list[bytes]]]:
    lines = enumerate(block.split(b"\n"), first_line)
    return ((number, line.split()) for number, line in lines if line.strip() and not line.startswith(b"%"))


def _fault(entries: Iterator[tuple[int, list[bytes]]], header: Header, entry: int, position: int) -> InputError:
    """Locates the first line with a wrong number of fields, or else the field at `position` of the faulty `entry`."""
    for index, (line, words) in enumerate(entries):
        if len(words) != len(header.fields):
            return InputError(f"line {line:,} has {len(words)} fields, and should have {len(header.fields)}")
        if index == entry:
            field, word = header.fields[position], words[position][:40].decode(errors="replace")
            wanted = "finite number" if field == "value" else f"{field} from 1 to {header.shape[position]:,}"
            return InputError(f"line {line:,}, column {position + 1}: {word!r} is not a {wanted}")
    return InputError("some of its lines are not entries")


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
