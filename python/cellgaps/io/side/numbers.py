"""Numbers that go with an expression matrix, such as uncertainties or known patterns. Any value is let through."""

from dataclasses import replace
from typing import Any

import anndata
import numpy as np
import numpy.typing as npt
import pandas as pd

from cellgaps.data.annotated import matrix_of, named
from cellgaps.data.names import Names, are_stand_ins, positions
from cellgaps.errors import InputError
from cellgaps.io.files import is_path, reading
from cellgaps.io.read import as_anndata, grid_in_memory, is_container, read_grid
from cellgaps.io.tables.grid import Grid
from cellgaps.memory import require_memory


def number_table(source: Any, what: str) -> pd.DataFrame:
    """An array, frame or table file as float64, laid out as given. Nameless rows and columns are numbered."""
    grid, _ = _grid(source, what)
    require_memory(8 * grid.values.shape[0] * grid.values.shape[1], what)
    return pd.DataFrame(grid.values.astype(np.float64).toarray(), grid.rows.index, grid.columns.index)


def aligned_matrix(source: Any, cells: Names, genes: Names, what: str) -> npt.NDArray[np.float32]:
    """A dense value for each of the `cells` x `genes`, matched by name, or by position where there are no names.

    `source` may also be the name of a file with genes in rows. Its names, or else its shape, tell which way it lies.
    """
    grid, is_table_file = _grid(source, what)
    rows, columns, values = grid.rows.index, grid.columns.index, grid.values
    upright = int(rows.isin(cells).sum() + columns.isin(genes).sum())
    sideways = int(rows.isin(genes).sum() + columns.isin(cells).sum())
    if is_table_file and (sideways > upright or (sideways == upright and values.shape == (len(genes), len(cells)))):
        rows, columns, values = columns, rows, values.T.tocsr()
    by_cell = positions(rows, len(rows), cells, what, "cell")
    by_gene = positions(columns, len(columns), genes, what, "gene")
    require_memory(4 * len(cells) * len(genes), what)
    with np.errstate(over="ignore"):
        return values[by_cell][:, by_gene].astype(np.float32).toarray()


def _grid(source: Any, what: str) -> tuple[Grid, bool]:
    try:
        if is_path(source):
            with reading(source) as path:
                if not is_container(path):
                    return read_grid(path, any_value=True), True
                source = as_anndata(path)
        if isinstance(source, anndata.AnnData):
            return Grid(matrix_of(source, None), named(source.obs_names), named(source.var_names)), False
        grid = grid_in_memory(source)
        if isinstance(source, pd.DataFrame) and are_stand_ins(grid.rows.index):  # its numbers may be names after all
            grid = replace(grid, rows=pd.DataFrame(index=source.index))
        return grid, False
    except InputError as error:
        raise InputError(f"{what}: {error}") from error.__cause__
