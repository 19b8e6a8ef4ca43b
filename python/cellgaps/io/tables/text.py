"""Text files, plain or gzipped, as blocks of whole lines, and lines as fields."""

import csv
import gzip
import io
import statistics
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple, TextIO

from cellgaps import memory as limits
from cellgaps.errors import InputError

SEPARATORS = ("\t", ";", ",", " ")
"""In order of preference: a table with tabs may hold semicolons, one with semicolons commas, and any of them spaces."""

BLOCK_CHARACTERS = 2**22
_LINES_IN_A_NAME = 4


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
