"""Fields of text as numbers, with a point or a comma as their decimal mark."""

import csv
import io
import re
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import pandas as pd
import polars as pl

from cellgaps.errors import InputError
from cellgaps.forks import polars_works
from cellgaps.io.options import DecimalMark

Place: TypeAlias = Callable[[int], str]

_NUMBER = re.compile(r"[+-]?(\d{1,3}([,.\s']\d{3})+([.,]\d+)?|(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?|inf(inity)?)", re.I)
_MISSING = re.compile(r"|-|\.|\?|na|n/a|nan|null|none|<na>|#[a-z/0]+[!?]?", re.I)
# A mark that cannot be grouping thousands: three digits do not follow it, or a lone zero or four digits precede it.
_PLAINLY_DECIMAL = {
    mark: re.compile(rf"[{mark}](?:(?!\d{{3}}[^\S\n]*$)|(?<!\d.)|(?<=0.)(?<!\d..)|(?<=\d{{4}}.))", re.M)
    for mark in ".,"
}
_GROUPED = {
    mark: re.compile(rf"^ *[+-]?[1-9]\d{{0,2}}(?:[{grouping} \u00a0\u202f']\d{{3}})+(?=[{mark}]\d+ *$| *$)", re.M)
    for mark, grouping in (".,", ",.")
}
_NO_SEPARATOR = "\x1f"
_ADVICE = "Save the file without marks between thousands."
_OPTION = " Or give decimal='.' or decimal=',' (--decimal), and the other mark is taken to group thousands."


def is_number(field: str) -> bool:
    return _NUMBER.fullmatch(field.strip()) is not None


def is_text(field: str) -> bool:
    """Whether the field is neither a number nor the sign of a missing one."""
    return not is_number(field) and _MISSING.fullmatch(field.strip()) is None


def parse_columns(text: bytes, separator: str, kinds: list[type[pl.DataType]]) -> list[npt.NDArray[Any]]:
    """Parses lines of numbers into an array for each column, with NaN for whatever is missing or no number."""
    if not polars_works():  # in a forked child, pandas does the same more slowly
        frame = pd.read_csv(
            io.BytesIO(text),
            sep=separator,
            header=None,
            quoting=csv.QUOTE_NONE,
            skip_blank_lines=False,
            low_memory=False,
        )
        columns = (
            each if each.dtype.kind in "iuf" else pd.to_numeric(each.astype(str), "coerce") for _, each in frame.items()
        )
        with np.errstate(over="ignore"):
            dtypes = (np.float32 if kind == pl.Float32 else np.float64 for kind in kinds)
            return [column.to_numpy(dtype) for column, dtype in zip(columns, dtypes, strict=True)]
    schema = {str(column): kind for column, kind in enumerate(kinds)}
    table = pl.read_csv(text, has_header=False, separator=separator, schema=schema, quote_char=None, ignore_errors=True)
    return [column.to_numpy() for column in table]


class NumberParser:
    """Parses the numbers of one file, and makes sure that its decimal mark is beyond doubt.

    Expression values are float32 and finite. With `any_value` they are float64, and may be infinite.
    """

    def __init__(self, decimal: DecimalMark | None, separator: str, *, any_value: bool) -> None:
        self._decimal = decimal
        self._any_value = any_value
        self._dtype = pl.Float64 if any_value else pl.Float32
        self._first_seen: dict[str, str] = {}
        self._advice = _ADVICE if any_value else _ADVICE + _OPTION
        # Where a point groups thousands, spreadsheets separate fields by semicolons or tabs.
        self._proved: set[str] = set() if separator in ";\t" else {"."}

    def parse(self, fields: str, count: int, place: Place) -> npt.NDArray[np.floating[Any]]:
        """Parses `count` fields, which stand one to a line. `place(n)` says where the nth came from."""
        plain = self._with_points(fields, place).replace(_NO_SEPARATOR, "?")
        if " " in plain or "\t" in plain or not plain.isascii():
            plain = "\n".join(map(str.strip, plain.split("\n")))
        # Polars is several times faster on one long column than on many short ones. It skips empty lines at the
        # top, so a zero goes first.
        values = parse_columns(f"0\n{plain}\n".encode(), _NO_SEPARATOR, [self._dtype])[0][1 : count + 1]
        usable = ~np.isnan(values) if self._any_value else np.isfinite(values)
        if not usable.all():
            index = int(usable.argmin())
            field = fields.split("\n", index + 1)[index].strip()
            raise InputError(f"{place(index)}: {self._cause(field, values[index])}")
        return values

    def finish(self) -> None:
        if len(self._first_seen) > 1:
            point, comma = self._first_seen["."], self._first_seen[","]
            raise InputError(f"the numbers have both points ({point}) and commas ({comma}). {self._advice}")
        for mark, first in self._first_seen.items():
            if mark not in self._proved:
                raise InputError(
                    f"{first}: in all such numbers, {mark!r} may mark decimals or thousands. {self._advice}"
                )

    def _with_points(self, fields: str, place: Place) -> str:
        if self._decimal:
            if any(sign in fields for sign in (",.".replace(self._decimal, "") + " \u00a0\u202f'")):
                fields = _GROUPED[self._decimal].sub(lambda match: re.sub(r"[^\d-]", "", match[0]), fields)
            return fields if self._decimal == "." else fields.replace(".", "?").replace(",", ".")
        for mark in ".,":
            if mark not in self._first_seen and (position := fields.find(mark)) >= 0:
                field = fields[fields.rfind("\n", 0, position) + 1 :].partition("\n")[0]
                self._first_seen[mark] = place(fields.count("\n", 0, position)) + f" has {field.strip()[:40]!r}"
            if mark in self._first_seen and mark not in self._proved and _PLAINLY_DECIMAL[mark].search(fields):
                self._proved.add(mark)
        return fields.replace(",", ".")

    def _cause(self, field: str, value: float) -> str:
        if not field:
            return "the field is empty. Write 0 for no expression."
        if np.isinf(value):
            return f"{field[:40]!r} is infinite, or too large"
        grouped = (is_number(field) and field.isascii()) or re.search(r"\d\s\d{3}", field)
        if grouped and self._decimal:
            return f"{field[:40]!r} is not a number with the decimal mark {self._decimal!r}"
        return f"{field[:40]!r} is not a number." + (f" {self._advice}" if grouped else "")
