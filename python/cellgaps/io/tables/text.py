"""Text files, plain or gzipped, as blocks of whole lines, and lines as fields."""

import csv
import gzip
import io
import re
import statistics
import zlib
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TextIO

from cellgaps import memory as limits
from cellgaps.errors import InputError

SEPARATORS = ("\t", ";", ",", " ")
"""In order of preference: a table with tabs may hold semicolons, one with semicolons commas, and any of them spaces."""

BLOCK_CHARACTERS = 2**22
_LINES_IN_A_NAME = 4
_FIELDS_TO_JUDGE_BY = 1000
_ESCAPED = re.compile(r"'+[=+\-@\t\r]")


class Record(NamedTuple):
    line: int
    fields: list[str]


@dataclass(frozen=True)
class Block:
    """Whole lines, with no line end after the last."""

    first_line: int
    text: str

    def lines(self) -> Iterator[tuple[int, str]]:
        return enumerate(self.text.split("\n"), self.first_line)

    def records(self, separator: str) -> Iterator[Record]:
        """The lines that hold anything, with their fields trimmed."""
        lines = self.lines()
        for number, line in lines:
            fields = [field.strip() for field in split(number, line, separator, lines)]
            if any(fields):
                yield Record(number, fields)

    def from_line(self, number: int) -> "Block":
        skipped = max(number - self.first_line, 0)
        return Block(self.first_line + skipped, "".join(self.text.split("\n", skipped)[skipped:]))


def read_blocks(path: Path, size: int | None = None) -> Iterator[Block]:
    with path.open("rb") as raw:
        binary = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
        with io.TextIOWrapper(binary, encoding="utf-8-sig") as file:
            yield from blocks_of(file, size)


def read_records(path: Path, separator: str) -> Iterator[Record]:
    return chain.from_iterable(block.records(separator) for block in read_blocks(path))


def blocks_of(file: TextIO, size: int | None = None) -> Iterator[Block]:
    line = 1
    try:
        while text := file.read(size or BLOCK_CHARACTERS):
            text += _rest_of_line(file, line, text)
            for _ in range(_LINES_IN_A_NAME):
                if '"' in text and text.count('"') % 2:  # a quoted name may go on in the next line
                    text += _rest_of_line(file, line, text)
            yield Block(line, text.removesuffix("\n"))
            line += text.count("\n")
    except UnicodeDecodeError as error:
        raise InputError("it is not UTF-8 text. If it is a text file, save it with the encoding UTF-8.") from error
    except EOFError as error:
        raise InputError("the gzip data is cut off, as after an unfinished download or copy") from error
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"the gzip data is damaged ({error})") from error


def _rest_of_line(file: TextIO, first_line: int, before: str) -> str:
    rest = file.readline(limits.MAX_LINE_LENGTH)
    if len(rest) == limits.MAX_LINE_LENGTH:
        number = first_line + before.count("\n")
        raise InputError(f"line {number:,} is longer than the limit of {limits.MAX_LINE_LENGTH:,} characters")
    return rest


def split(number: int, line: str, separator: str, following: Iterator[tuple[int, str]]) -> list[str]:
    """The fields of a line. If a quoted one holds a line break, the rest of it is taken from the `following` lines."""
    if '"' not in line:
        return line.split() if separator == " " else line.split(separator)
    lines = chain([line.strip(" ")], (f" {more}" for _, more in following))
    try:
        return next(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error as error:
        if line.startswith("#"):
            return [line]
        raise InputError(f"line {number:,}: a field's opening quote is not closed at the end of the field") from error


def guess_separator(lines: Iterable[str], is_expected: Callable[[str], bool]) -> str:
    """The separator that lays bare the most fields of an expected kind, such as numbers or the names of cells.

    A tab need only lay bare one, since names do not hold tabs. Failing such fields, it is the first separator other
    than the space that splits most of the lines, or else the tab, which leaves a single column whole.
    """
    filled = [line for line in lines if line.strip()]

    def score(separator: str) -> tuple[bool, int, bool]:
        rows = []
        for line in filled:
            with suppress(InputError):
                rows.append(split(0, line, separator, iter(())))
        rows = [row for row in rows if len(row) > 1]
        expected = sum(is_expected(field.strip()) for row in rows for field in row[-_FIELDS_TO_JUDGE_BY:])
        return separator == "\t" and expected > 0, expected, separator != " " and 2 * len(rows) > len(filled)

    return max(SEPARATORS, key=score)


def small_table(blocks: Iterable[Block], expected: Container[str] = ()) -> list[Record]:
    """All the records of a table that fits in memory as text. The `expected` names help to tell its separator."""
    blocks = list(blocks)
    lines = (line for block in blocks for _, line in block.lines())
    separator = guess_separator(lines if expected else islice(lines, 100), expected.__contains__)
    records = [record for block in blocks for record in block.records(separator)]
    if not records:
        raise InputError("the file is empty")
    return [Record(line, [unescaped(field) for field in fields]) for line, fields in records]


def unescaped(field: str) -> str:
    """Takes off the apostrophe that keeps a spreadsheet from running a name as a formula."""
    return field[1:] if _ESCAPED.match(field) else field


def splits(lines: list[str]) -> Iterator[tuple[str, list[list[str]]]]:
    """Each separator, with the fields into which it would cut the `lines`."""
    for separator in SEPARATORS:
        rows = []
        for line in lines:
            with suppress(InputError):
                rows.append(split(0, line, separator, iter(())))
        yield separator, rows


def trimmed(fields: list[str]) -> list[str]:
    """Without the empty fields that spreadsheets leave at the end of a row."""
    end = len(fields)
    while end and not fields[end - 1].strip():
        end -= 1
    return fields[:end]


def usual(widths: Iterable[int]) -> int:
    """The commonest, or the largest of several."""
    return max(statistics.multimode(widths))


def fitted(record: Record, width: int) -> list[str]:
    """The `width` fields that a row must have."""
    if len(record.fields) < width or len(trimmed(record.fields)) > width:
        found = len(record.fields) if len(record.fields) < width else len(trimmed(record.fields))
        length = "short" if found < width else "long"
        raise InputError(f"line {record.line:,} is too {length}: it has {found:,} fields, and should have {width:,}")
    return record.fields[:width]
