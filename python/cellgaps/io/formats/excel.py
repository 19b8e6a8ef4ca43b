"""Excel and OpenDocument sheets. They are handed on as text, since they are laid out as text tables are."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from cellgaps.data.names import some
from cellgaps.errors import InputError
from cellgaps.extras import require
from cellgaps.forks import require_polars
from cellgaps.io.tables.text import TextBlock, read_blocks


def sheet_as_text(path: Path, sheet: str | None) -> Iterator[TextBlock]:
    """Each row of the sheet becomes the line of the same number."""
    fastexcel = require("fastexcel", "Reading spreadsheets")
    try:
        book = fastexcel.read_excel(path.read_bytes())
    except fastexcel.CalamineError:
        if path.suffix.lower() == ".xls" and sheet is None:  # sequencing services give this name to plain text
            return read_blocks(path)
        raise
    require_polars()
    names = book.sheet_names
    if sheet is None:
        filled = [name for name in names if len(names) == 1 or book.load_sheet(name, header_row=None, n_rows=1).width]
        if len(filled) != 1:
            raise InputError(f"{len(filled)} sheets hold data: choose a sheet (--sheet) from {some(filled, 20)}")
        sheet = filled[0]
    if sheet not in names:
        raise InputError(f"there is no sheet {sheet!r}; the sheets are: {some(names, 20)}")
    texts, numbers = (
        book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=kind).to_polars() for kind in ("string", "float")
    )
    # As text, fastexcel rounds numbers to nine decimals; as numbers, it reads the name 001 as 1.
    table = pl.DataFrame(
        [
            number.cast(pl.String).zip_with(text.cast(pl.Float64, strict=False).ne(number).fill_null(False), text)
            for text, number in zip(texts, numbers, strict=True)
        ]
    ).select(pl.all().str.replace_all(r"[\r\n]+", " "))
    return iter([TextBlock(1, table.write_csv(include_header=False) if table.width else "")])
