"""The lines above the entries of a Matrix Market file."""

from pathlib import Path
from typing import NamedTuple

from cellgaps.errors import InputError
from cellgaps.io.tables.text import read_blocks
from cellgaps.memory import check_shape, require_memory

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
