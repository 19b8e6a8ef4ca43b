"""A table of numbers as it was laid out, and how it becomes cells x genes."""

import logging
import re
from dataclasses import dataclass
from typing import Any

import anndata
import numpy as np
import numpy.typing as npt
import pandas as pd
import polars as pl
import scipy.sparse as sp

from cellgaps.data.annotated import annotate, named
from cellgaps.data.names import Side, as_names, side_of_cells, some
from cellgaps.data.sparse import Matrix, to_csr
from cellgaps.errors import InputError
from cellgaps.io.tables.headers import is_annotation, is_label, names_cells, names_genes
from cellgaps.memory import check_shape

log = logging.getLogger("cellgaps")

# What HTSeq and STAR list among the genes, for reads that belong to none.
_TALLY = re.compile(
    r"(__)?(no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique)"
    r"|N_(unmapped|multimapping|noFeature|ambiguous)"
)
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


@dataclass(frozen=True)
class Grid:
    """`rows` and `columns` are indexed by name, and hold any annotations."""

    values: Matrix
    rows: pd.DataFrame
    columns: pd.DataFrame
    stated_side: Side | None = None
    """Where the headers or the format put the cells."""
    is_long: bool = False
    """Whether it came as one row for each entry, and so has no orientation of its own."""

    @classmethod
    def nameless(cls, values: Matrix) -> "Grid":
        return cls(values, named(None, values.shape[0]), named(None, values.shape[1]))

    def side_of_cells(self) -> Side | None:
        return side_of_cells(self.rows.index, self.columns.index) or self.stated_side

    def to_anndata(self, cells: Side) -> anndata.AnnData:
        check_shape(*self.values.shape[:: 1 if cells == "rows" else -1])
        if cells == "rows":
            return annotate(self.values, self.rows, self.columns)
        return annotate(self.values.T.tocsr(), self.columns, self.rows)


def from_table(values: Matrix, labels: list[tuple[str, pl.Series]], headers: list[str], *, tidy: bool = True) -> Grid:
    """Joins the numbers of a table to its other columns, the `labels`, of which the first gives the rows' names."""
    if tidy and len(labels) > 1 and _is_row_numbers(labels[0][1]) and not _names_anything(labels[0][0]):
        labels = labels[1:]
    if tidy and (keys := _keys_of_long_table(labels, headers)):
        return _pivoted(values, *keys)
    columns = _named(headers, "column")
    if not labels:
        return Grid(values, named(None, values.shape[0]), columns)
    (corner, names), *notes = sorted(labels, key=lambda label: is_annotation(label[0]))
    rows = _named(names.cast(pl.String).to_list(), "row")
    for position, (header, column) in enumerate(notes, 2):
        rows[header if header and header not in rows else f"column {position}"] = _annotation(column)
    if notes:
        level = logging.INFO if all(is_label(header) for header, _ in notes) else logging.WARNING
        log.log(level, "kept beside the matrix, as annotations: %s", some(rows.columns, 10))
    grid = Grid(values, rows, columns, "rows" if names_cells(corner) else "columns" if names_genes(corner) else None)
    return _without_summaries(grid) if tidy else grid


def _named(names: list[str], what: str) -> pd.DataFrame:
    if count := sum(not name for name in names):
        log.warning("%d of the %ss have no name, and are called 'unnamed'", count, what)
    return named(as_names(name or "unnamed" for name in names))


def _names_anything(header: str) -> bool:
    return names_genes(header) or names_cells(header)


def _is_row_numbers(column: pl.Series) -> bool:
    if str(column[0]) not in ("0", "1"):
        return False
    first = int(column[0])
    return column.cast(pl.String).equals(pl.int_range(first, first + len(column), eager=True).cast(pl.String))


def _annotation(column: pl.Series) -> Any:
    """Whole numbers, such as lengths, become numbers, unless that would change how they read."""
    texts = column.cast(pl.String)
    if not column.dtype.is_numeric() and (numbers := texts.cast(pl.Int64, strict=False)).cast(pl.String).equals(texts):
        column = numbers
    return column.to_numpy() if column.dtype.is_numeric() else texts.fill_null("").to_numpy()


def _keys_of_long_table(
    labels: list[tuple[str, pl.Series]], headers: list[str]
) -> tuple[pl.Series, pl.Series, Side | None] | None:
    """The two columns of names, if each row holds one entry of the matrix, and where that puts the cells."""
    genes = [column for header, column in labels if names_genes(header)]
    cells = [column for header, column in labels if names_cells(header)]
    if genes and cells:
        if len(headers) > 1:
            raise InputError(
                f"a table with a row for each gene and cell must have one column of values: {some(headers)}"
            )
        return genes[0], cells[0], "columns"
    if len(headers) == 1 and len(labels) == 2 and len(genes) < 2:
        (_, first), (_, second) = labels
        if first.n_unique() < len(first) and second.n_unique() < len(second):
            swapped = names_cells(labels[0][0]) or names_genes(labels[1][0])
            return first, second, "rows" if swapped else None
    return None


def _pivoted(values: Matrix, down: pl.Series, across: pl.Series, side: Side | None) -> Grid:
    (rows, row_names), (columns, column_names) = _coded(down), _coded(across)
    entries = sp.coo_matrix((values.toarray().ravel(), (rows, columns)), shape=(len(row_names), len(column_names)))
    matrix = entries.tocsr()
    if matrix.nnz < len(rows):
        repeat = int(pd.Index(rows.astype(np.int64) * len(column_names) + columns).duplicated().argmax())
        raise InputError(f"{down[repeat]!r} and {across[repeat]!r} have more than one row: add them up, or drop one")
    return Grid(to_csr(matrix), row_names, column_names, side, is_long=True)


def _coded(names: pl.Series) -> tuple[npt.NDArray[np.uint32], pd.DataFrame]:
    """Numbers the names in the order in which they first appear."""
    distinct = names.unique(maintain_order=True)
    if distinct.has_nulls() or "" in distinct.cast(pl.String):
        row = (names.cast(pl.String).fill_null("") == "").arg_true()[0]
        raise InputError(f"row {row + 1:,} below the header lacks the name of its gene or cell")
    codes = names.cast(pl.String).cast(pl.Enum(distinct.cast(pl.String))).to_physical().cast(pl.UInt32)
    return codes.to_numpy(), named(as_names(distinct))


def _without_summaries(grid: Grid) -> Grid:
    values, rows, columns = grid.values, grid.rows, grid.columns
    keep_rows, keep_columns = _not_summaries(values, rows), _not_summaries(values.T, columns)
    if keep_rows.all() and keep_columns.all():
        return grid
    dropped = [*rows.index[~keep_rows], *columns.index[~keep_columns]]
    log.warning("left out %s: totals or tallies, not genes or cells", some(dropped, 10))
    return Grid(values[keep_rows][:, keep_columns], rows[keep_rows], columns[keep_columns], grid.stated_side)


def _not_summaries(values: Any, names: pd.DataFrame) -> npt.NDArray[np.bool_]:
    keep = np.array([_TALLY.fullmatch(name) is None for name in names.index], np.bool_)
    for end in {0, len(names) - 1} if len(names) > 1 else ():
        if _TOTAL.fullmatch(names.index[end]):
            totals = values[[end]].toarray().ravel()
            if not np.allclose(np.ravel(values.sum(axis=0, dtype=np.float64)), 2 * totals, rtol=0.01):
                raise InputError(f"{names.index[end]!r} is not the total that its name says: remove or rename it")
            keep[end] = False
    return keep
