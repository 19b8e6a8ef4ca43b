"""The result of `impute`."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import anndata
import numpy as np
import numpy.typing as npt
import polars as pl
import scipy.sparse as sp

from cellgaps.data.annotated import fresh_copy, matrix_of
from cellgaps.data.names import Names
from cellgaps.data.sparse import Matrix
from cellgaps.errors import InputError
from cellgaps.io.files import FilePath, suffix_of
from cellgaps.io.write import check_write, write
from cellgaps.results.codec import save_result

KEY = "imputation"
ANNOTATED = (".h5ad", ".zarr")
CELL_COLUMNS = pl.Schema({"filled": pl.Int64, "steps": pl.Int64, "converged": pl.Boolean, "left_alone": pl.Boolean})


@dataclass(frozen=True, eq=False, repr=False)
class Imputation:
    """An imputed matrix, with a record of what was filled and how."""

    matrix: Matrix
    """Cells x genes, in the input's order and on its scale."""
    cells: pl.DataFrame
    """For each `cell`: how many genes were `filled`, the solver's `steps`, whether it `converged`, and whether it
    was `left_alone` because no other cell could share its expression."""
    options: dict[str, Any]
    """The preset, the seed, the scale and every setting, as used."""
    sd: "Matrix | None"
    """With `sd=True`, the standard deviation of every entry of `matrix`."""
    _filled: "npt.NDArray[np.bool_] | Matrix"
    """`filled` as a file holds it, or a mark for each entry of `matrix`, from which it is made when asked for."""
    _annotations: anndata.AnnData
    _inputs: tuple[Path, ...] = ()

    def __repr__(self) -> str:
        cells, genes = self.matrix.shape
        filled = self.cells["filled"].sum()
        return f"Imputation({cells:,} cells x {genes:,} genes, {filled:,} filled, preset={self.options['preset']!r})"

    @property
    def seed(self) -> int:
        """The seed that was given or drawn."""
        return int(self.options["seed"])

    @property
    def scale(self) -> str:
        """What the input was taken to be, and so what the matrix is: "linear", "log" or "sqrt"."""
        return str(self.options["scale"])

    @cached_property
    def filled(self) -> Matrix:
        """A sparse boolean matrix, true where a zero of the input was filled."""
        if not isinstance(self._filled, np.ndarray):
            return self._filled
        return filled_matrix(self.matrix, self._filled, self.cells["filled"].to_numpy())

    def to_anndata(self, *, copy: bool = True) -> anndata.AnnData:
        """A new AnnData with the imputed matrix as X, and the input's annotations, layers and `.raw`.

        It also has `layers["imputation_filled"]`, any `layers["imputation_sd"]`, each column of `cells` as
        `obs["imputation_" + column]`, and the options in `uns["imputation"]`. With `copy=False`, it shares matrices.
        """
        data = fresh_copy(self._annotations, self.matrix.copy() if copy else self.matrix, layers=True, share=not copy)
        drop_stale_log_note(data, self.scale)
        self.record(data, KEY, copy=copy)
        return data

    def save(self, path: FilePath) -> None:
        """Writes `to_anndata()` as .h5ad (for `cellgaps.load`) or .zarr, or the matrix in a format of `write`."""
        path = check_write(path, *self._inputs, kind="imputation")
        if suffix_of(path) in ANNOTATED:
            save_annotated(self.to_anndata(copy=False), path)
        else:
            write(fresh_copy(self._annotations, self.matrix, layers=False), path)

    def record(self, data: anndata.AnnData, key: str, *, copy: bool = True) -> None:
        """Writes all but the matrix itself into `data`, under names that start with `key`."""
        data.layers[f"{key}_filled"] = self.filled.copy() if copy else self.filled
        data.layers.pop(f"{key}_sd", None)
        if self.sd is not None:
            data.layers[f"{key}_sd"] = self.sd.copy() if copy else self.sd
        record_cells(data, key, self.cells, self.options)

    @classmethod
    def from_anndata(cls, data: anndata.AnnData) -> Self:
        """The inverse of `to_anndata`. It shares X and the layers with `data`."""
        try:
            options = json.loads(data.uns[KEY]["options"])
            filled = sp.csr_matrix(data.layers[f"{KEY}_filled"])
            steps, converged = (data.obs[f"{KEY}_{column}"].to_numpy() for column in ("steps", "converged"))
        except KeyError as error:
            raise InputError(f"this AnnData holds no imputation: it lacks {error}") from None
        matrix = matrix_of(data, None)
        # Another program may have taken values out, or turned the marks into numbers.
        is_stored = sp.csr_matrix((np.ones(matrix.nnz, np.bool_), matrix.indices, matrix.indptr), shape=matrix.shape)
        filled = sp.csr_matrix(is_stored.multiply(filled.astype(np.bool_, copy=False)))
        # Format version 1 left no cell alone.
        left_alone = np.asarray(data.obs.get(f"{KEY}_left_alone", np.zeros(data.n_obs, np.bool_)))
        table = cell_table(data.obs_names, np.diff(filled.indptr), steps, converged, left_alone)
        sd = sp.csr_matrix(data.layers[f"{KEY}_sd"]) if f"{KEY}_sd" in data.layers else None
        return cls(matrix, table, options, sd, filled, fresh_copy(data, None, layers=True, share=True))


def cell_table(names: Names, *columns: npt.NDArray[Any]) -> pl.DataFrame:
    return pl.DataFrame([names.to_list(), *columns], schema={"cell": pl.String(), **CELL_COLUMNS}, orient="col")


def filled_matrix(matrix: Matrix, is_filled: npt.NDArray[np.bool_], counts: npt.NDArray[Any]) -> Matrix:
    columns, offsets = matrix.indices.compress(is_filled), np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
    return sp.csr_matrix((np.ones(len(columns), np.bool_), columns, offsets), shape=matrix.shape)


def record_cells(data: anndata.AnnData, key: str, cells: pl.DataFrame, options: dict[str, Any]) -> None:
    for column in CELL_COLUMNS:
        data.obs[f"{key}_{column}"] = cells[column].to_numpy(writable=True)
    data.uns[key] = {"options": json.dumps(options)}


def drop_stale_log_note(data: anndata.AnnData, scale: str) -> None:
    """scanpy's note that X is logged may be left from an X that the imputed one replaces."""
    if scale == "linear":
        data.uns.pop("log1p", None)


def save_annotated(data: anndata.AnnData, path: Path) -> None:
    if suffix_of(path) == ".h5ad":
        save_result(data, "Imputation", path, None)
    else:
        write(data, path)
