"""Text tables of numbers, read in blocks so that they are never dense in memory."""

import re
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
import numpy.typing as npt
import pandas as pd

from cellgaps.data.sparse import Matrix, from_entries, stacked, to_csr
from cellgaps.errors import InputError
from cellgaps.io.options import DecimalMark
from cellgaps.io.tables.decimals import NumberParser
from cellgaps.io.tables.grid import Grid, Label, from_table
from cellgaps.io.tables.layout import Layout, find_layout
from cellgaps.io.tables.text import Record, TextBlock, fitted, split, trimmed, unescaped

_ZERO = re.compile(rb"\n0([.,]0{1,8})?\n")


def read_delimited(blocks: Iterator[TextBlock], decimal: DecimalMark | None, *, any_value: bool = False) -> Grid:
    layout, blocks = find_layout(blocks)
    start, stop = layout.numbers.start, layout.numbers.stop
    notes = {fields[0] or f"line {line}": fields[start:stop] for line, fields in layout.notes}
    return from_table(*read_rows(blocks, layout, decimal, any_value=any_value), notes)


def read_rows(
    blocks: Iterator[TextBlock], layout: Layout, decimal: DecimalMark | None, *, any_value: bool
) -> tuple[Matrix, list[str], list[Label]]:
    """Returns the matrix, the headers of its columns, and the table's other columns."""
    parser = NumberParser(decimal, layout.separator, any_value=any_value)
    start, stop = layout.numbers.start, layout.numbers.stop
    labels = []
    cleaned = cache(lambda name: unescaped(name.strip()))

    def matrices() -> Iterator[Matrix]:
        for block in blocks:
            lines, names, numbers = _taken_apart(block.from_line(layout.first_line), layout)
            if lines:
                codes, distinct = pd.factorize(np.array(names, object))  # a long table repeats each name many times
                labels.append(np.array(list(map(cleaned, distinct)), object)[codes].reshape(len(lines), -1))
                yield _parsed(numbers, lines, layout, parser)

    values = stacked(matrices(), stop - start)
    parser.finish()
    if not labels:
        raise InputError("there are no rows of numbers")
    headers = [unescaped(header) for header in layout.headers]
    others = zip(headers[:start] + headers[stop:], np.concatenate(labels).T, strict=True)
    return values, headers[start:stop], [Label(header, pd.Series(column)) for header, column in others]


def _taken_apart(block: TextBlock, layout: Layout) -> tuple[Sequence[int], list[str], bytes]:
    """Returns the line of each row, the fields beside the matrix row by row, and the numbers, one to a line."""
    separator, start, stop, width = layout.separator, layout.numbers.start, layout.numbers.stop, len(layout.headers)
    name = rf'(?:"[^"\n{separator}]+"|[^"#\n{separator}]++){separator}'
    if width == stop == start + 1 and re.fullmatch(rf"(?:(?:{name}){{{start}}}[\d.e+-]++\n)++", block.text + "\n"):
        # A long table has too many lines to split one by one.
        fields = block.text.replace('"', "").replace("\n", separator).split(separator)
        values = fields[start::width]
        del fields[start::width]
        return range(block.first_line, block.first_line + len(values)), fields, "\n".join(values).encode()
    leading = re.compile(rf'("[^"]*"|[^"{separator}]+){separator}' * start + r'(?=[^"])')
    to_lines = bytes.maketrans(separator.encode(), b"\n")
    kept, numbers = [], []
    labels: list[str] = []
    for number, line in block.lines():
        match = leading.match(line) if stop == width else None
        rest = line[match.end() :] if match else ""
        if match and rest[-1].isdigit() and rest.count(separator) == stop - start - 1 and '"' not in rest:
            # Only the names are cut off, so that the numbers need not each become a Python object.
            labels += [name.strip('"') for name in match.groups()] if '"' in line else match.groups()
            numbers.append(rest.encode().translate(to_lines))
        else:
            fields = split(number, line, separator)
            if not trimmed(fields) or (line.startswith("#") and len(trimmed(fields)) < stop):
                continue
            fields = fitted(Record(number, fields), width)
            labels += fields[:start] + fields[stop:]
            numbers.append("\n".join(fields[start:stop]).encode())
        kept.append(number)
    return kept, labels, b"\n".join(numbers)


def _parsed(numbers: bytes, lines: Sequence[int], layout: Layout, parser: NumberParser) -> Matrix:
    width = len(layout.numbers)
    fields, entries = _without_zeros(numbers)

    def place(index: int) -> str:
        row, offset = divmod(int(entries[index]), width)
        column = layout.numbers[offset]
        return f"line {lines[row]:,}, column {column + 1:,} ({layout.headers[column][:60]!r})"

    return to_csr(from_entries(parser.parse(fields, len(entries), place), entries, (len(lines), width)))


def _without_zeros(fields: bytes) -> tuple[str, npt.NDArray[np.intp]]:
    """Most fields are the same spelling of zero, which is cut out. Returns the others, and their positions."""
    text = np.frombuffer(fields + b"\n", np.uint8)
    keep = np.ones(len(text), np.bool_)
    zero = _ZERO.search(fields)
    size = len(zero[0]) - 1 if zero else 1
    if zero:
        start = zero.end() - 1  # the first stays, since it may show the decimal mark
        span = max(len(text) - size - start, 0)
        is_other = np.zeros(span, np.bool_)
        for offset, byte in enumerate(zero[0]):
            is_other |= text[start + offset :][:span] != byte
        for offset in range(1, size + 1):
            keep[start + offset :][:span] &= is_other
    sources = np.flatnonzero(keep)
    kept = text[sources]
    ends = np.flatnonzero(kept == ord("\n"))
    return kept[:-1].tobytes().decode(), np.arange(len(ends)) + (sources[ends] - ends) // size
