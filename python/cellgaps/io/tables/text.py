"""Text files as blocks of whole lines, and lines as fields."""

import csv
import io
import re
import statistics
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

from xopen import xopen

from cellgaps.errors import InputError
from cellgaps.io.watched import watched
from cellgaps.memory import MAX_LINE_LENGTH

# In order of preference: a table with tabs may hold semicolons, one with semicolons commas, and any of them spaces.
SEPARATORS = ("\t", ";", ",", " ")
BLOCK_CHARACTERS = 2**22

_LINES_IN_A_NAME = 4
_FIELDS_TO_JUDGE_BY = 1000
# A quote inside a quoted field is doubled, or in R's write.table has a backslash before it.
_TAB_FIELD = re.compile(r' *"((?:""|[^"])*+)" *\t| *"((?:\\"|[^"])*+)" *\t|([^\t]*)\t')
# A line goes on only inside a proper quoted field. One that held a tab, or a number that ends a line, would be two
# stray quotes that swallow the rows between them.
_BROKEN_FIELD = r'(?<![^\t;, ])"(?:""|(?![;,][\d.]+\n)[^"\t])*+"(?![^\t;, \n])'
_CONTINUED = re.compile(rf'(?:[^"\n]++|{_BROKEN_FIELD}|"[^"\n]*")*+$', re.MULTILINE)
_ESCAPED = re.compile(r"'+[=+\-@\t\r]")


class Record(NamedTuple):
    line: int
    fields: list[str]


class TextBlock(NamedTuple):
    """A run of whole lines, with no line end after the last."""

    first_line: int
    text: str

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line with its number. One whose quoted field holds line breaks takes in the lines that follow."""
        lines = self.text.split("\n")
        for at, line in enumerate(lines) if '"' in self.text else ():
            if line.count('"') % 2 and (match := _CONTINUED.match("\n".join(lines[at : at + 1 + _LINES_IN_A_NAME]))):
                breaks = match[0].count("\n")
                lines[at : at + 1 + breaks] = [match[0].replace("\n", " ")] + [""] * breaks
        return enumerate(lines, self.first_line)

    def records(self, separator: str) -> Iterator[Record]:
        """The lines that hold anything, with their fields trimmed."""
        for number, line in self.lines():
            fields = list(map(str.strip, split(number, line, separator)))
            if any(fields):
                yield Record(number, fields)

    def from_line(self, number: int) -> "TextBlock":
        skipped = max(number - self.first_line, 0)
        return TextBlock(self.first_line + skipped, "".join(self.text.split("\n", skipped)[skipped:]))


@contextmanager
def unpacked(path: Path) -> Iterator[BinaryIO]:
    """Opens a file, which may be compressed."""
    # The file reaches xopen without its name, because browsers unpack downloads and leave the .gz in place.
    with watched(path) as nameless:
        try:
            with xopen(nameless, "rb", threads=0) as file:
                yield file
        except (InputError, MemoryError):
            raise
        except UnicodeDecodeError as error:
            raise InputError("it is not UTF-8 text. If it is a text file, save it with the encoding UTF-8.") from error
        except Exception as error:  # each decompressor has errors of its own
            raise InputError(f"it is cut off or damaged, as after an unfinished download or copy ({error})") from error


def read_blocks(path: Path, size: int | None = None) -> Iterator[TextBlock]:
    with unpacked(path) as binary, io.TextIOWrapper(binary, "utf-8-sig") as file:
        line = 1
        while text := file.read(size or BLOCK_CHARACTERS):
            for _ in range(1 + _LINES_IN_A_NAME):
                rest = file.readline(MAX_LINE_LENGTH)
                if len(rest) == MAX_LINE_LENGTH:
                    number = line + text.count("\n")
                    raise InputError(f"line {number:,} is longer than the limit of {MAX_LINE_LENGTH:,} characters")
                text += rest
                if '"' not in text or text.count('"') % 2 == 0:  # or else a quoted name may go on in the next line
                    break
            yield TextBlock(line, text.removesuffix("\n"))
            line += text.count("\n")


def read_records(path: Path, separator: str) -> Iterator[Record]:
    return chain.from_iterable(block.records(separator) for block in read_blocks(path))


def split(number: int, line: str, separator: str) -> list[str]:
    """The fields of a line. Between tabs, quotes count only where they enclose a whole field, as R writes them."""
    if '"' not in line:
        return line.split() if separator == " " else line.split(separator)
    if separator == "\t":
        fields = _TAB_FIELD.findall(line + "\t")
        return [doubled.replace('""', '"') or of_r.replace('\\"', '"') or plain for doubled, of_r, plain in fields]
    try:
        return next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True, strict=True))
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
                rows.append(split(0, line, separator))
        rows = [row for row in rows if len(row) > 1]
        expected = sum(is_expected(field.strip()) for row in rows for field in row[-_FIELDS_TO_JUDGE_BY:])
        return separator == "\t" and expected > 0, expected, separator != " " and 2 * len(rows) > len(filled)

    return max(SEPARATORS, key=score)


def small_table(blocks: Iterable[TextBlock], expected: Container[str] = ()) -> list[Record]:
    """All the records of a table that fits in memory as text. The `expected` names help to tell its separator."""
    blocks = list(blocks)
    lines = (line for block in blocks for _, line in block.lines())
    separator = guess_separator(lines if expected else islice(lines, 100), expected.__contains__)
    records = [record for block in blocks for record in block.records(separator)]
    if not records:
        raise InputError("the file is empty")
    if any("'" in block.text for block in blocks):
        return [Record(line, list(map(unescaped, fields))) for line, fields in records]
    return records


def unescaped(field: str) -> str:
    """Takes off the apostrophe that keeps a spreadsheet from running a name as a formula."""
    return field[1:] if _ESCAPED.match(field) else field


def trimmed(fields: list[str]) -> list[str]:
    """Drops the empty fields that spreadsheets leave at the end of a row."""
    end = len(fields)
    while end and not fields[end - 1].strip():
        end -= 1
    return fields[:end]


def usual(widths: Iterable[int]) -> int:
    """The commonest width, or the largest of several that are equally common."""
    return max(statistics.multimode(widths))


def fitted(record: Record, width: int) -> list[str]:
    """The `width` fields that a row must have."""
    if len(record.fields) < width or len(trimmed(record.fields)) > width:
        found = len(record.fields) if len(record.fields) < width else len(trimmed(record.fields))
        length = "short" if found < width else "long"
        raise InputError(f"line {record.line:,} is too {length}: it has {found:,} fields, and should have {width:,}")
    return record.fields[:width]
