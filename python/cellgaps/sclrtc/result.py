"""The result of `impute`."""

import json
import os
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import anndata
import numpy as np
import numpy.typing as npt
import polars as pl
import scipy.sparse as sp

from cellgaps.errors import InputError
from cellgaps.inputs import Matrix
from cellgaps.io.annotated import fresh_copy
from cellgaps.io.files import suffix_of
from cellgaps.io.results import save_result
from cellgaps.io.write import check_write, write

KEY = "imputation"
CELL_COLUMNS = ("filled", "steps", "converged")


@dataclass(frozen=True, eq=False, repr=False)
class Imputation:
    """An imputed matrix, with a record of what was filled and how."""

    matrix: Matrix
    """Cells x genes, in the input's order and on its scale."""
    cells: pl.DataFrame
    """For each `cell`: how many genes were `filled`, the solver's `steps`, and whether it `converged`."""
    options: dict[str, Any]
    """The preset, the seed, the scale and every setting, as used."""
    _is_filled: npt.NDArray[np.bool_]
    _annotations: anndata.AnnData
    _source: Path | None = None

    def __repr__(self) -> str:
        cells, genes = self.matrix.shape
        filled = np.count_nonzero(self._is_filled)
        return f"Imputation({cells:,} cells x {genes:,} genes, {filled:,} filled, preset={self.options['preset']!r})"

    @property
    def seed(self) -> int:
        """The seed that was given or drawn."""
        return int(self.options["seed"])

    @property
    def scale(self) -> str:
        """What the input was taken to be, and so what the matrix is: "linear" or "log"."""
        return str(self.options["scale"])

    @cached_property
    def filled(self) -> Matrix:
        """A sparse boolean matrix, true where a zero of the input was filled."""
        columns = self.matrix.indices[self._is_filled]
        offsets = np.concatenate([[0], np.cumsum(self.cells["filled"].to_numpy(), dtype=np.int64)])
        return sp.csr_matrix((np.ones(len(columns), np.bool_), columns, offsets), shape=self.matrix.shape)

    def to_anndata(self) -> anndata.AnnData:
        """A new AnnData with the imputed matrix as X, and the input's annotations, layers and `.raw`.

        It also has `layers["imputation_filled"]`, `obs["imputation_filled"]`, `obs["imputation_steps"]`,
        `obs["imputation_converged"]` and the options in `uns["imputation"]`.
        """
        return self._annotate(self.matrix.copy())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes an .h5ad file that scanpy and `cellgaps.load` open, or just the matrix in a format of `write`."""
        path = check_write(path, self._source)
        if suffix_of(path) == ".h5ad":
            save_result(self._annotate(self.matrix), "Imputation", path, self._source)
        else:
            write(fresh_copy(self._annotations, self.matrix, layers=False), path)

    def record(self, data: anndata.AnnData, key: str) -> None:
        """Writes all but the matrix itself into `data`, under names that start with `key`."""
        data.layers[f"{key}_filled"] = self.filled.copy()
        for column in CELL_COLUMNS:
            data.obs[f"{key}_{column}"] = self.cells[column].to_numpy(writable=True)
        data.uns[key] = {"options": json.dumps(self.options)}

    @classmethod
    def from_anndata(cls, data: anndata.AnnData) -> Self:
        """The inverse of `to_anndata`."""
        try:
            options = json.loads(data.uns[KEY]["options"])
            filled = sp.csr_matrix(data.layers[f"{KEY}_filled"])
            cells = {column: data.obs[f"{KEY}_{column}"].to_numpy() for column in CELL_COLUMNS}
        except KeyError as error:
            raise InputError(f"this AnnData holds no imputation: it lacks {error}") from None
        matrix = sp.csr_matrix(data.X)
        signs = sp.csr_matrix((np.ones(matrix.nnz, np.int8), matrix.indices, matrix.indptr), shape=matrix.shape)
        marks = (signs + signs.multiply(filled)).tocsr().sorted_indices()
        table = cell_table(list(data.obs_names), marks.data > 1, marks.indptr, cells["steps"], cells["converged"])
        return cls(matrix.sorted_indices(), table, options, marks.data > 1, fresh_copy(data, None, layers=True))

    def _annotate(self, matrix: Matrix) -> anndata.AnnData:
        data = fresh_copy(self._annotations, matrix, layers=True)
        if self.scale == "linear":
            data.uns.pop("log1p", None)  # scanpy's note that X is logged, left from an X that this one replaces
        self.record(data, KEY)
        return data


def cell_table(
    names: list[str],
    is_filled: npt.NDArray[np.bool_],
    offsets: npt.NDArray[Any],
    steps: npt.NDArray[Any],
    converged: npt.NDArray[np.bool_],
) -> pl.DataFrame:
    filled = [np.count_nonzero(is_filled[start:stop]) for start, stop in pairwise(offsets.tolist())]
    schema = pl.Schema({"cell": pl.String, "filled": pl.Int64, "steps": pl.Int64, "converged": pl.Boolean})
    return pl.DataFrame([names, filled, steps, converged], schema=schema, orient="col")
