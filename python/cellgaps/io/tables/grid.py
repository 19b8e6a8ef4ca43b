"""A table of numbers as it was laid out, and how it becomes cells x genes."""

import logging
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pandas as pd
import scipy.sparse as sp

from cellgaps.data.annotated import named
from cellgaps.data.names import Names, as_names, some
from cellgaps.data.sparse import Matrix, to_csr
from cellgaps.errors import InputError
from cellgaps.io.options import Orientation
from cellgaps.io.pipelines import COSMX_CELL, COSMX_FIELD, OTHER_FEATURES, TALLY, value_columns
from cellgaps.io.tables.annotations import annotation_positions, without_annotations
from cellgaps.io.tables.headers import (
    LITERAL_CORNERS,
    is_annotation,
    is_label,
    names_cells,
    names_genes,
    orientation_by_headers,
)
from cellgaps.io.tables.orientation import orientation_by_names, orientation_by_shape
from cellgaps.memory import check_shape

log = logging.getLogger("cellgaps")

_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


class Label(NamedTuple):
    """A column that is no part of the matrix, such as the rows' names. Missing text is the empty string."""

    header: str
    values: "pd.Series[Any]"


@dataclass(frozen=True)
class Grid:
    """`rows` and `columns` are indexed by name, and hold any annotations."""

    values: Matrix
    rows: pd.DataFrame
    columns: pd.DataFrame
    stated: Orientation | None = None
    """Where the headers or the format put the cells."""
    is_long: bool = False
    """Whether it came as one row for each entry, and so has no orientation of its own."""
    is_literal: bool = False
    """Whether all of its numbers are known to be the matrix, and to lie as stated."""

    def orientation(self) -> Orientation | None:
        """Where the names and headers put the cells, if they tell."""
        if self.is_literal:
            return self.stated
        return orientation_by_names(self.rows.index, self.columns.index, self.stated)

    def cells_by_genes(self, cells: Orientation | None) -> "Grid":
        """Turns the cells into rows, and sets annotations aside. Without `cells`, the evidence must tell."""
        cells = cells or self.orientation() or orientation_by_shape(self.values.shape, self.values.nnz)
        check_shape(*self.values.shape[:: 1 if cells == "rows" else -1])
        values: Any = self.values if cells == "rows" else self.values.T
        obs, var = (self.rows, self.columns) if cells == "rows" else (self.columns, self.rows)
        values = values.tocsr()
        if not self.is_literal:
            values, obs, var = without_annotations(values, obs, var)
        return Grid(values, obs, var, "rows", is_literal=self.is_literal)


def corner_for(values: Matrix, cell_names: Names, gene_names: Names, cells: Orientation) -> str:
    """The corner under which a table of the cells x genes `values` reads back as it was written."""
    rows, columns = (cell_names, gene_names) if cells == "rows" else (gene_names, cell_names)
    special = (TALLY, _TOTAL, *OTHER_FEATURES.values())
    could_mislead = (
        orientation_by_names(rows, columns, cells) != cells
        or any(annotation_positions(values, cell_names, gene_names))
        or any(map(is_label, columns))
        or any(name.startswith("#") for name in rows)
        or any(pattern.fullmatch(name) for names in (rows, columns) for name in names for pattern in special)
        or value_columns(list(columns))
    )
    literal = next(corner for corner, orientation in LITERAL_CORNERS.items() if orientation == cells)
    return literal if could_mislead else literal.partition("\\")[0]


def from_table(values: Matrix, headers: list[str], labels: list[Label], notes: Mapping[str, list[str]] = {}) -> Grid:
    """Joins the numbers of a table to its other columns, which name its rows, and to any `notes` on its columns."""
    columns = _named(headers, "column").assign(**notes)
    if notes:
        log.warning("kept beside the matrix, as annotations: %s", some(notes, 10))
    if labels and (stated := LITERAL_CORNERS.get(labels[0].header)):
        return Grid(values, annotated_rows(labels), columns, stated, is_literal=True)
    if {COSMX_FIELD, COSMX_CELL} <= {label.header.lower() for label in labels}:
        values, labels = _cells_of_cosmx(values, labels)
    if len(labels) > 1 and _holds_row_numbers(labels[0]):
        labels = labels[1:]
    if pivoted := _from_long_table(values, headers, labels):
        return pivoted
    labels = sorted(labels, key=lambda label: is_annotation(label.header))
    rows = annotated_rows(labels) if labels else named(None, values.shape[0])
    return _without_summaries(Grid(values, rows, columns, orientation_by_headers([header for header, _ in labels])))


def _holds_row_numbers(label: Label) -> bool:
    if names_genes(label.header) or names_cells(label.header):
        return False
    return any(all(str(value) == str(row) for row, value in enumerate(label.values, start)) for start in (0, 1))


def _cells_of_cosmx(values: Matrix, labels: list[Label]) -> tuple[Matrix, list[Label]]:
    """Names each cell by its number and its field of view, and drops what lies outside the cells."""
    columns = {header.lower(): column for header, column in labels}
    numbers, fields = columns[COSMX_CELL].astype(str), columns[COSMX_FIELD].astype(str)
    inside = (numbers != "0").to_numpy()
    if not inside.all():
        log.warning("left out %d rows of cell 0: they count what lies outside the cells", (~inside).sum())
    labels = [Label("cell", numbers + "_" + fields), *labels]
    return values[inside], [Label(header, column[inside]) for header, column in labels]


def annotated_rows(labels: list[Label], *, quietly: bool = False) -> pd.DataFrame:
    """A table that is indexed by the first of the `labels`, and holds the others."""
    (_, names), *notes = labels
    rows = _named(names, "row")
    for position, (header, column) in enumerate(notes, 2):
        # Whole numbers, such as lengths, become numbers, unless that would change how they read.
        is_whole = column.astype(str).str.fullmatch(r"0|-?[1-9][0-9]{0,17}").all()
        key = header if header and header not in rows else f"column {position}"
        rows[key] = np.asarray(column).astype(np.int64) if is_whole else np.asarray(column)
    if notes and not quietly:
        level = logging.INFO if all(is_label(header) for header, _ in notes) else logging.WARNING
        log.log(level, "kept beside the matrix, as annotations: %s", some(rows.columns, 10))
    return rows


def _named(names: Iterable[object], what: str) -> pd.DataFrame:
    texts = as_names(names)
    if count := (texts == "").sum():
        log.warning("%d of the %ss have no name, and are called 'unnamed'", count, what)
    return named(texts.where(texts != "", "unnamed"))


def _from_long_table(values: Matrix, headers: list[str], labels: list[Label]) -> Grid | None:
    """Pivots a table in which each row holds a gene, a cell and their value. Returns None for any other table."""
    genes = [at for at, label in enumerate(labels) if names_genes(label.header)]
    cells = [at for at, label in enumerate(labels) if names_cells(label.header)]
    if genes and cells:
        if len(headers) > 1:
            raise InputError(f"with a row for each gene and cell, it must have one column of values: {some(headers)}")
        first, second = sorted((genes[0], cells[0]))
        return _pivoted(values, labels[first].values, labels[second].values, "rows" if first in cells else "columns")
    is_narrow = len(headers) == 1 and len(labels) == 2 and len(genes) < 2
    if is_narrow and not any(column.is_unique for _, column in labels):
        stated: Orientation | None = "rows" if cells == [0] or genes == [1] else "columns" if cells or genes else None
        return _pivoted(values, labels[0].values, labels[1].values, stated)
    return None


def _pivoted(values: Matrix, down: "pd.Series[Any]", across: "pd.Series[Any]", stated: Orientation | None) -> Grid:
    (rows, row_names), (columns, column_names) = down.factorize(), across.factorize()
    if "" in row_names or "" in column_names or min(rows.min(), columns.min()) < 0:
        row = np.argmax((down == "") | (across == "") | (rows < 0) | (columns < 0))
        raise InputError(f"row {row + 1:,} below the header lacks the name of its gene or cell")
    entries = sp.coo_matrix((values.toarray().ravel(), (rows, columns)), shape=(len(row_names), len(column_names)))
    matrix = entries.tocsr()
    if matrix.nnz < len(rows):
        repeat = int(pd.Index(rows * len(column_names) + columns).duplicated().argmax())
        pair = f"{down.iloc[repeat]!r} and {across.iloc[repeat]!r}"
        raise InputError(f"{pair} have more than one row: add them up, or drop one")
    return Grid(to_csr(matrix), named(as_names(row_names)), named(as_names(column_names)), stated, is_long=True)


def _without_summaries(grid: Grid) -> Grid:
    values, rows, columns = grid.values, grid.rows, grid.columns
    keep_rows, keep_columns = _not_summaries(values, rows), _not_summaries(values.T, columns)
    if keep_rows.all() and keep_columns.all():
        return grid
    dropped = [*rows.index[~keep_rows], *columns.index[~keep_columns]]
    log.warning("left out %s: totals or tallies, not genes or cells", some(dropped, 10))
    stated = grid.stated or ("columns" if any(map(TALLY.fullmatch, rows.index[~keep_rows])) else None)
    return Grid(values[keep_rows][:, keep_columns], rows[keep_rows], columns[keep_columns], stated)


def _not_summaries(values: Any, names: pd.DataFrame) -> npt.NDArray[np.bool_]:
    keep = np.array([TALLY.fullmatch(name) is None for name in names.index], np.bool_)
    for end in {0, len(names) - 1} if len(names) > 1 else ():
        if _TOTAL.fullmatch(names.index[end]):
            totals = values[[end]].toarray().ravel()
            if not np.allclose(np.ravel(values.sum(axis=0, dtype=np.float64)), 2 * totals, rtol=0.01):
                raise InputError(f"{names.index[end]!r} is not the total that its name says: remove or rename it")
            keep[end] = False
    return keep
