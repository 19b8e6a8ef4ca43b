"""Matrix Market files. Polars parses their entries, because SciPy's reader takes `1,5` for 1 without a word."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import polars as pl
import scipy.sparse as sp

from cellgaps.errors import InputError
from cellgaps.io.files import open_output
from cellgaps.io.formats.market_header import Header
from cellgaps.io.tables.decimals import parse_columns
from cellgaps.io.tables.text import unpacked
from cellgaps.memory import MAX_LINE_LENGTH

_BLOCK_BYTES = 2**22
_RAGGED = (pl.exceptions.PolarsError, ValueError)
"""What parsing raises where the lines differ in their number of fields."""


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
            arrays[field][start:count] = numbers if field == "value" else numbers - 1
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
    """Returns an array for each field. Nearly all files are written plainly, so the text is first tried as it is."""
    with suppress(*_RAGGED):
        columns = _columns(block, header, pl.Int32, any_value)
        if len(columns[0]) and not _first_unusable(columns, header, any_value):
            return columns
    text = block.replace(b"\t", b" ")
    is_blank = np.frombuffer(text, np.uint8) <= ord(" ")
    if b"%" in text or text[:1].isspace() or text.endswith(b" ") or (is_blank[1:] & is_blank[:-1]).any():
        text = b"\n".join(b" ".join(words) for _, words in _entries(block, first_line))
    if not text:
        return [np.empty(0)] * len(header.fields)
    try:
        columns = _columns(text, header, pl.Float64, any_value)  # R writes row 100000 as 1e+05
    except _RAGGED:
        raise _fault(_entries(block, first_line), header, -1, 0) from None
    if unusable := _first_unusable(columns, header, any_value):
        raise _fault(_entries(block, first_line), header, *unusable)
    return columns


def _columns(text: bytes, header: Header, index: type[pl.DataType], any_value: bool) -> list[npt.NDArray[Any]]:
    kinds = {"row": index, "column": index, "value": pl.Float64 if any_value else pl.Float32}
    return parse_columns(text, " ", [kinds[field] for field in header.fields])


def _first_unusable(columns: list[npt.NDArray[Any]], header: Header, any_value: bool) -> tuple[int, int] | None:
    """The entry and the position of a field that is no number, or lies outside the matrix."""
    for position, (field, numbers) in enumerate(zip(header.fields, columns, strict=True)):
        if field == "value":
            usable = ~np.isnan(numbers) if any_value else np.isfinite(numbers)
        else:
            usable = (numbers >= 1) & (numbers <= header.shape[position])
            usable &= numbers.dtype.kind == "i" or numbers == np.trunc(numbers)
        if not usable.all():
            return int(usable.argmin()), position
    return None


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
