"""GCT 1.2, and GCT 1.3 with its annotations of genes and of cells."""

from itertools import islice
from pathlib import Path

import pandas as pd

from cellgaps.data.names import as_names
from cellgaps.errors import InputError
from cellgaps.io.options import DecimalMark
from cellgaps.io.tables.delimited import read_rows
from cellgaps.io.tables.grid import Grid, annotated_rows
from cellgaps.io.tables.layout import Layout
from cellgaps.io.tables.text import fitted, read_blocks, read_records


def read_gct(path: Path, decimal: DecimalMark | None, *, any_value: bool) -> Grid:
    records = read_records(path, "\t")
    top = list(islice(records, 3))
    sizes = "\t".join(top[1].fields).split() if len(top) == 3 and top[0].fields[0].startswith("#1.") else []
    if len(sizes) not in (2, 4) or not "".join(sizes).isdecimal():
        raise InputError("a GCT file must begin with its version (#1.2 or #1.3), a line of sizes, and a header")
    n_rows, n_columns, n_row_notes, n_column_notes = map(int, sizes if len(sizes) == 4 else [*sizes, "1", "0"])
    start = 1 + n_row_notes
    top += islice(records, n_column_notes)
    headers, *notes = (fitted(record, start + n_columns) for record in top[2:])
    layout = Layout("\t", headers, range(start, len(headers)), top[-1].line + 1)
    values, cells, labels = read_rows(read_blocks(path), layout, decimal, any_value=any_value)
    if values.shape[0] != n_rows:
        raise InputError(f"line {top[1].line} promises {n_rows:,} rows, but there are {values.shape[0]:,}")
    columns = pd.DataFrame({note[0]: note[start:] for note in notes}, index=as_names(cells))
    return Grid(values, annotated_rows(labels), columns, "columns")
