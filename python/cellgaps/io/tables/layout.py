"""Works out, from the first lines of a text table, its separator, its header and which columns hold the matrix."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, chain, islice, pairwise, takewhile
from typing import NamedTuple

from cellgaps.errors import InputError
from cellgaps.io.pipelines import STAR_FIRST_TALLY, TALLY, value_columns
from cellgaps.io.tables.annotations import describes_cells
from cellgaps.io.tables.decimals import is_number, is_text
from cellgaps.io.tables.headers import LITERAL_CORNERS, is_label, names_rows
from cellgaps.io.tables.text import Record, TextBlock, fitted, guess_separator, trimmed, usual

_BLOCKS_AHEAD = 8
_FEWEST_LINES = 12
_MOST_LINES = 500
_SAMPLE_CHARACTERS = 2**17
_EDGE = 24
_PADDED_ID = re.compile(r"0\d+")


class Layout(NamedTuple):
    """Each row, from `first_line` on, has a field for each header. Those outside `numbers` hold names or notes."""

    separator: str
    headers: list[str]
    numbers: range
    first_line: int
    notes: Sequence[Record] = ()
    """Rows between the header and the matrix that annotate its columns."""


def find_layout(blocks: Iterator[TextBlock]) -> tuple[Layout, Iterator[TextBlock]]:
    """Returns the layout, and all the blocks again."""
    ahead = list(islice(blocks, _BLOCKS_AHEAD))
    tops = (block.text.split("\n", _MOST_LINES)[:_MOST_LINES] for block in ahead)
    lines = list(islice(chain.from_iterable(tops), _MOST_LINES))
    sizes = accumulate(len(line) * (not line.startswith("#")) for line in lines)
    del lines[max(sum(size <= _SAMPLE_CHARACTERS for size in sizes), _FEWEST_LINES) :]
    filled = [line for line in lines if line.strip()]
    if not filled:
        raise InputError("the file is empty")
    if filled[0].lower().startswith("%%matrixmarket"):
        raise InputError("it is a Matrix Market file, so its name must end in .mtx or .mtx.gz")
    sample = TextBlock(1, "\n".join(lines))
    corner = next(filter(lines[0].startswith, LITERAL_CORNERS), None)
    if corner and (separator := lines[0][len(corner) :][:1]) in ("\t", ","):
        (_, headers) = next(sample.records(separator))
        layout = Layout(separator, headers, range(1, len(headers)), 2)
    else:
        ends = (line if '"' in line else line[-2000:] for line in filled[-_FEWEST_LINES:])
        layout = _judged(sample, guess_separator(ends, is_number), ahead[-1].text.rstrip().rpartition("\n")[2])
    return layout, chain((ahead.pop(0) for _ in range(len(ahead))), blocks)


def _judged(sample: TextBlock, separator: str, last_line: str) -> Layout:
    records: list[Record] = []
    with suppress(InputError):  # a faulty line is reported when the rows are read
        records.extend(sample.records(separator))
    rows = [record for record in records if _is_row(record.fields)]
    if not rows:
        clue = "".join(f": line {n} begins with {row[0][:40]!r}" for n, row in list(sample.records(separator))[1:2])
        raise InputError(f"there are no rows of numbers{clue}")
    raw_width = usual(len(row.fields) for row in rows)
    rows = [row for row in rows if len(row.fields) == raw_width]
    filled = usual(len(trimmed(row.fields)) for row in rows)
    rows = [row for row in rows if len(trimmed(row.fields)) >= filled]  # spreadsheets pad their titles
    width = max(len(trimmed(row.fields)) for row in rows)
    # HTSeq ends with tallies, which are empty below its attributes of genes. Those may be numbers, such as an exon's.
    name, *others = last_line.split(separator)
    n_labels = 1 + len(list(takewhile("".__eq__, others))) if TALLY.fullmatch(name) else 0
    header = _header([record for record in records if record.line < rows[0].line], rows, width)
    if header is None:
        return _without_header(separator, rows, width, n_labels)
    below = [record for record in records if record.line > header.line]
    notes = _notes(below, _numeric_columns(rows, width))
    rows = [row for row in rows if row.line > (notes or [header])[-1].line]
    if not rows:
        raise InputError(f"there are no rows below the header in line {header.line}")
    headers = _headers(header, rows, width)
    numbers = value_columns(headers) or _numbers(headers, rows, n_labels)
    kept = [Record(note.line, fitted(note, len(headers))) for note in notes if any(note.fields[1:])]
    # The names are in the first of these rows that repeats none, as when cell types stand above the barcodes.
    top = [Record(header.line, headers), *kept]
    names = next((row for row in top if len({row.fields[column] for column in numbers}) == len(numbers)), top[0])
    top.remove(names)
    return Layout(separator, names.fields, numbers, below[len(notes)].line, top)


def _without_header(separator: str, rows: list[Record], width: int, n_labels: int) -> Layout:
    start = n_labels + len(list(takewhile(lambda column: _holds_text(rows, column), range(n_labels, width))))
    if start >= width:
        raise InputError("the table has no columns of numbers, apart from names and annotations")
    if not start and width > 1 and len(rows) >= 10 and _holds_ids(rows, 0) and not _holds_ids(rows, 1):
        raise InputError("the first column may hold numeric IDs or be part of the matrix: put a header above it")
    if rows[0].fields[0] == STAR_FIRST_TALLY and width == 4:
        raise InputError(
            "it is STAR's ReadsPerGene, whose three columns count one sample without strands, by the forward and by the"
            " reverse strand. Keep the column that suits your library."
        )
    return Layout(separator, [""] * start + list(map(str, range(width - start))), range(start, width), rows[0].line)


def _edges(fields: list[str]) -> list[str]:
    return fields if len(fields) <= 2 * _EDGE else fields[:_EDGE] + fields[-_EDGE:]


def _is_row(fields: list[str]) -> bool:
    return any(map(is_number, _edges(trimmed(fields)))) and not fields[0].startswith("#")


def _numeric_columns(rows: list[Record], width: int) -> list[int]:
    """Those near the edges that hold numbers. The first may hold numeric names, so it counts only if no other does."""
    edges = sorted({*range(width)[1:_EDGE], *range(1, width)[-_EDGE:]})
    return [column for column in edges if any(is_number(row.fields[column]) for row in rows)] or [0]


def _notes(below: list[Record], columns: list[int]) -> list[Record]:
    """The rows of text below the header, such as cell types, with any annotations above and between them."""
    count = 0
    for at, (_, fields) in enumerate(below[:_EDGE] if len(columns) > 1 else [], 1):
        values = [fields[column] for column in columns if column < len(fields)]
        is_full = len(values) == len(columns) and not fields[0].startswith("#")
        if (is_full and any(map(is_text, values)) and not any(map(is_number, values))) or (
            count and at == count + 1 and not any(values)
        ):
            count = at
        elif not is_label(fields[0]) and not describes_cells(fields[0]):
            break
    return below[:count]


def _headers(header: Record, rows: list[Record], width: int) -> list[str]:
    """One header for each field. R writes none above the row names, and people write none above their remarks."""
    names = trimmed(header.fields)
    if len(names) != width - 1:
        return names
    has_remarks = len(header.fields) > len(names) and _holds_text(rows, width - 1)
    if has_remarks and names_rows(names[0]):
        return [*names, ""]
    if has_remarks or (names_rows(names[0]) and not _holds_text(rows, 1)):
        raise InputError(f"the header in line {header.line} has {len(names):,} fields, but the rows have {width:,}")
    return ["", *names]


def _header(above: list[Record], rows: list[Record], width: int) -> Record | None:
    """The line that names the columns. Lines above it are titles or comments."""
    first = rows[0]
    plain = [record for record in above if not record.fields[0].startswith("#")]
    fitting = [record for record in plain if width - 1 <= len(trimmed(record.fields)) <= len(first.fields)]
    if width <= 3:  # a title is as short as R's header would be
        fitting = [record for record in fitting if len(trimmed(record.fields)) >= width] or fitting[-1:]
        if fitting and len(trimmed(fitting[0].fields)) < width and first.fields[0] and is_label(first.fields[0]):
            return first
    if fitting:
        if len(trimmed(fitting[0].fields)) >= width and not _is_header(fitting[0], rows, width):
            raise InputError(f"line {fitting[0].line} is neither a header nor a full row of numbers")
        if not _is_spoilt_row(fitting[0], first):
            return fitting[0]
    if _is_header(first, rows[1:], width):
        return first
    if plain:
        is_title = len(trimmed(plain[-1].fields)) == 1
        fitted(plain[-1] if is_title else Record(plain[-1].line, trimmed(plain[-1].fields)), len(first.fields))
    if above and above[-1].fields[0].startswith("#"):  # the header may be written as a comment
        line, (corner, *others) = above[-1]
        fields = others if corner == "#" else [corner.lstrip("# "), *others]
        if len(trimmed(fields)) == width and all(map(is_text, fields[1:width])):
            return Record(line, fields)
    return None


def _is_spoilt_row(short: Record, first: Record) -> bool:
    """Whether a short line is a row that lacks a field. R's header would not repeat a number, nor mix in a name."""
    name, *others = fields = _edges(trimmed(short.fields))
    if len(trimmed(short.fields)) >= len(trimmed(first.fields)) or not others or not all(map(is_number, others)):
        return False
    return len(set(fields)) < len(fields) or (is_text(name) and not is_label(name))


def _is_header(record: Record, below: list[Record], width: int) -> bool:
    """A header has text where the rows `below` have numbers, a corner that says so, or numbers that count up."""
    fields = [record.fields[column] for column in _numeric_columns(below or [record], width)]
    if names_rows(record.fields[0]) or sum(map(is_text, fields)) >= max(sum(map(is_number, fields)), 1):
        return True
    whole = [int(field) for field in record.fields[1:width] if field.isdecimal() and len(field) < 20]
    if len(whole) < max(width - 1, 3) or any(left >= right for left, right in pairwise(whole)):
        return False
    if len(whole) >= 10 and whole[-1] - whole[0] == len(whole) - 1:
        return True
    raise InputError(
        f"line {record.line} may name the columns by number, or be the first row. If it is the header, start it with"
        " the word 'gene'; if not, put a header above it."
    )


def _numbers(headers: list[str], rows: list[Record], n_labels: int) -> range:
    def is_beside_matrix(column: int) -> bool:
        is_named_so = is_label(headers[column]) and (column == 0 or headers[column] != "")
        return column < n_labels or is_named_so or _holds_text(rows, column)

    columns = range(len(headers))
    start = len(list(takewhile(is_beside_matrix, columns)))
    stop = len(headers) - len(list(takewhile(is_beside_matrix, reversed(columns[start:]))))
    if start == stop:
        raise InputError("the table has no columns of numbers, apart from names and annotations")
    # Numbers that describe the cells may stand between columns of text: age, say, before the cell type.
    for column in takewhile(lambda at: is_beside_matrix(at) or describes_cells(headers[at]), columns[start : stop - 1]):
        start = column + 1 if _holds_text(rows, column) else start
    if start == 0 and stop == len(headers) > 1 and _may_be_names(headers, rows):
        raise InputError(
            f"the first column, {headers[0]!r}, may hold numeric IDs or be part of the matrix. If it holds names, call"
            " it 'gene' or 'cell'; if not, put a column of names before it."
        )
    return range(start, stop)


def _holds_text(rows: list[Record], column: int) -> bool:
    fields = [row.fields[column] for row in rows]
    n_texts = sum(is_text(field) or _PADDED_ID.fullmatch(field) is not None for field in fields)
    n_numbers = sum(is_number(field) and not _PADDED_ID.fullmatch(field) for field in fields)
    return n_texts > n_numbers or (column == 0 and any(map(is_text, fields)) and len(set(fields)) == len(fields))


def _holds_ids(rows: list[Record], column: int) -> bool:
    fields = [row.fields[column] for row in rows]
    return len(set(fields)) == len(fields) and all(field.isdecimal() for field in fields)


def _may_be_names(headers: list[str], rows: list[Record]) -> bool:
    """Whether the first column holds distinct whole numbers, under a header that is unlike the next ones."""
    first, *others = (re.sub(r"\d+|[ACGTN]{6,}|^\w$", "0", header) for header in islice(headers, _EDGE))
    return first not in others and _holds_ids(rows, 0)
