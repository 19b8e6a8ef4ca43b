"""Text tables of numbers, read in blocks so that they are never dense in memory."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np
import numpy.typing as npt
import pandas as pd
import polars as pl

from cellgaps.data.sparse import Matrix, from_entries, stacked, to_csr
from cellgaps.errors import InputError
from cellgaps.io.tables.decimals import Mark, NumberParser
from cellgaps.io.tables.grid import Grid, from_table
from cellgaps.io.tables.layout import Layout, find_layout, sample_records, sampled
from cellgaps.io.tables.text import Block, Record, fitted, read_blocks, read_records, split, trimmed
from cellgaps.io.tables.write import unescaped

_ZERO = re.compile(rb"\n0([.,]0{1,8})?\n")


@dataclass
class _Rows:
    """A block, taken apart."""

    lines: list[int] | range
    labels: pl.DataFrame
    numbers: bytes = field(repr=False)
    """One to a line."""


def read_delimited(blocks: Iterator[Block], decimal: Mark | None = None, *, any_value: bool = False) -> Grid:
    sample, blocks = sampled(blocks)
    return _read_rows(blocks, find_layout(sample), decimal, any_value=any_value)


def read_gct(path: Path, decimal: Mark | None = None, *, any_value: bool = False) -> Grid:
    """GCT 1.2, and 1.3 with its annotations of genes and of cells."""
    sample, blocks = sampled(read_blocks(path))
    records = sample_records(sample, "\t")
    sizes = "\t".join(records[1].fields).split() if len(records) > 2 else []
    if not records[0].fields[0].startswith("#1.") or len(sizes) not in (2, 4) or not "".join(sizes).isdecimal():
        raise InputError("a GCT file must begin with its version (#1.2 or #1.3), a line of sizes, and a header")
    n_rows, n_columns, n_row_notes, n_column_notes = map(int, sizes if len(sizes) == 4 else [*sizes, "1", "0"])
    start = 1 + n_row_notes
    top = list(islice(read_records(path, "\t"), 2, 3 + n_column_notes))
    headers, *notes = (fitted(record, start + n_columns) for record in top)
    layout = Layout("\t", headers, range(start, len(headers)), top[-1].line + 1)
    grid = _read_rows(blocks, layout, decimal, any_value=any_value, tidy=False)
    if len(grid.rows) != n_rows:
        raise InputError(f"line {records[1].line} promises {n_rows:,} rows, but there are {len(grid.rows):,}")
    columns = pd.DataFrame({note[0]: note[start:] for note in notes}, index=grid.columns.index)
    return Grid(grid.values, grid.rows, columns, "columns")


def _read_rows(
    blocks: Iterator[Block], layout: Layout, decimal: Mark | None, *, any_value: bool, tidy: bool = True
) -> Grid:
    parser = NumberParser(decimal, layout.separator, any_value=any_value)
    numbers, width = layout.numbers, len(layout.numbers)
    label_type = pl.Categorical(pl.Categories.random())  # a long table repeats each name thousands of times
    labels = []

    def matrices() -> Iterator[Matrix]:
        for block in blocks:
            block = block.from_line(layout.first_line)
            rows = _narrow_rows(block, layout) or _any_rows(block, layout)
            if rows.lines:
                names = [unescaped(column.str.strip_chars()).cast(label_type) for column in rows.labels]
                labels.append(pl.DataFrame(names))
                yield _parsed(rows, layout, parser)

    values = stacked(matrices(), width)
    parser.finish()
    if not labels:
        raise InputError("there are no rows of numbers")
    headers = unescaped(pl.Series(layout.headers)).to_list()
    label_headers = headers[: numbers.start] + headers[numbers.stop :]
    columns = list(zip(label_headers, pl.concat(labels), strict=True))
    return from_table(values, columns, headers[numbers.start : numbers.stop], tidy=tidy)


def _parsed(rows: _Rows, layout: Layout, parser: NumberParser) -> Matrix:
    width = len(layout.numbers)
    fields, entries = _without_zeros(rows.numbers)

    def place(index: int) -> str:
        row, offset = divmod(int(entries[index]), width)
        column = layout.numbers[offset]
        return f"line {rows.lines[row]:,}, column {column + 1:,} ({layout.headers[column][:60]!r})"

    return to_csr(from_entries(parser.parse(fields, len(entries), place), entries, (len(rows.lines), width)))


def _without_zeros(fields: bytes) -> tuple[str, npt.NDArray[np.intp]]:
    """The lines that need parsing, and their positions: most are the same spelling of zero, which is cut out."""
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


def _narrow_rows(block: Block, layout: Layout) -> _Rows | None:
    """For long tables, whose lines are too many for Python. None if the block is at all irregular."""
    if len(layout.numbers) == 1 and block.text:
        with suppress(pl.exceptions.PolarsError, OSError):
            schema = {str(position): pl.String for position in range(len(layout.headers))}
            table = pl.read_csv(block.text.encode(), has_header=False, separator=layout.separator, schema=schema)
            if table.height == block.text.count("\n") + 1 and not any(table.null_count().row(0)):
                numbers = table.drop_in_place(str(layout.numbers.start)).str.join("\n").item()
                if not any(column.str.contains('"', literal=True).any() for column in table):
                    return _Rows(
                        range(block.first_line, block.first_line + numbers.count("\n") + 1), table, numbers.encode()
                    )
    return None


def _any_rows(block: Block, layout: Layout) -> _Rows:
    separator, start, stop, width = layout.separator, layout.numbers.start, layout.numbers.stop, len(layout.headers)
    leading = re.compile(rf'(?:"([^"]*)"|([^"{separator}]+)){separator}' * start)
    to_lines = bytes.maketrans(separator.encode(), b"\n")
    kept, labels, numbers = [], [], []
    lines = block.lines()
    for number, line in lines:
        match = leading.match(line) if stop == width else None
        rest = line[match.end() :] if match else ""
        if match and rest[-1:].isdigit() and rest.count(separator) == stop - start - 1 and '"' not in rest:
            # The usual line, whose numbers need not each become a Python object.
            labels.append([name for name in match.groups() if name is not None])
            numbers.append(rest.encode().translate(to_lines))
        else:
            fields = split(number, line, separator, lines)
            if not trimmed(fields) or (line.startswith("#") and len(trimmed(fields)) < stop):
                continue
            fields = fitted(Record(number, fields), width)
            labels.append(fields[:start] + fields[stop:])
            numbers.append("\n".join(fields[start:stop]).encode())
        kept.append(number)
    columns = [pl.Series(str(position), column) for position, column in enumerate(zip(*labels, strict=True))]
    return _Rows(kept, pl.DataFrame(columns), b"\n".join(numbers))
