"""A table of numbers as it was laid out, and how it becomes cells x genes."""

import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import anndata
import numpy as np
import numpy.typing as npt
import pandas as pd
import scipy.sparse as sp

from cellgaps.data.annotated import annotate, named
from cellgaps.data.names import as_names, some
from cellgaps.data.sparse import Matrix, to_csr
from cellgaps.errors import InputError
from cellgaps.io.options import Orientation
from cellgaps.io.tables.headers import is_annotation, is_label, names_cells, names_genes
from cellgaps.io.tables.orientation import orientation_by_names
from cellgaps.memory import check_shape

log = logging.getLogger("cellgaps")

# HTSeq and STAR list these among the genes, for the reads that belong to none.
_TALLY = re.compile(
    r"(__)?(no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique)"
    r"|N_(unmapped|multimapping|noFeature|ambiguous)"
)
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

    def orientation(self) -> Orientation | None:
        return orientation_by_names(self.rows.index, self.columns.index) or self.stated

    def to_anndata(self, cells: Orientation) -> anndata.AnnData:
        check_shape(*self.values.shape[:: 1 if cells == "rows" else -1])
        if cells == "rows":
            return annotate(self.values, self.rows, self.columns)
        return annotate(self.values.T.tocsr(), self.columns, self.rows)


def from_table(values: Matrix, headers: list[str], labels: list[Label]) -> Grid:
    """Joins the numbers of a table to its other columns, of which the first gives the rows' names."""
    if len(labels) > 1 and not names_genes(labels[0].header) and not names_cells(labels[0].header):
        first = labels[0].values
        if any(all(str(value) == str(number) for number, value in enumerate(first, start)) for start in (0, 1)):
            labels = labels[1:]  # these are row numbers
    if pivoted := _from_long_table(values, headers, labels):
        return pivoted
    if not labels:
        return Grid(values, named(None, values.shape[0]), _named(headers, "column"))
    labels = sorted(labels, key=lambda label: is_annotation(label.header))
    corner = labels[0].header
    stated: Orientation | None = "rows" if names_cells(corner) else "columns" if names_genes(corner) else None
    return _without_summaries(Grid(values, annotated_rows(labels), _named(headers, "column"), stated))


def annotated_rows(labels: list[Label]) -> pd.DataFrame:
    """A table that is indexed by the first of the `labels`, and holds the others."""
    (_, names), *notes = labels
    rows = _named(names, "row")
    for position, (header, column) in enumerate(notes, 2):
        # Whole numbers, such as lengths, become numbers, unless that would change how they read.
        is_whole = column.astype(str).str.fullmatch(r"0|-?[1-9][0-9]{0,17}").all()
        key = header if header and header not in rows else f"column {position}"
        rows[key] = np.asarray(column).astype(np.int64) if is_whole else np.asarray(column)
    if notes:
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
    genes = [column for header, column in labels if names_genes(header)]
    cells = [column for header, column in labels if names_cells(header)]
    if genes and cells:
        if len(headers) > 1:
            raise InputError(f"with a row for each gene and cell, it must have one column of values: {some(headers)}")
        return _pivoted(values, genes[0], cells[0], "columns")
    is_narrow = len(headers) == 1 and len(labels) == 2 and len(genes) < 2
    if is_narrow and not any(column.is_unique for _, column in labels):
        cells_first = names_cells(labels[0].header) or names_genes(labels[1].header)
        return _pivoted(values, labels[0].values, labels[1].values, "rows" if cells_first else None)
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
    return Grid(values[keep_rows][:, keep_columns], rows[keep_rows], columns[keep_columns], grid.stated)


def _not_summaries(values: Any, names: pd.DataFrame) -> npt.NDArray[np.bool_]:
    keep = np.array([_TALLY.fullmatch(name) is None for name in names.index], np.bool_)
    for end in {0, len(names) - 1} if len(names) > 1 else ():
        if _TOTAL.fullmatch(names.index[end]):
            totals = values[[end]].toarray().ravel()
            if not np.allclose(np.ravel(values.sum(axis=0, dtype=np.float64)), 2 * totals, rtol=0.01):
                raise InputError(f"{names.index[end]!r} is not the total that its name says: remove or rename it")
            keep[end] = False
    return keep
