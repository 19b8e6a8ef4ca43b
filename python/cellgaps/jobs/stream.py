"""Writes an imputation to .h5ad or .zarr as its blocks come, so that it need not fit in memory."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import polars as pl

from cellgaps.io.atomic import atomic_output
from cellgaps.io.storable import append_rows
from cellgaps.jobs.imputing import ImputeJob
from cellgaps.results.imputation import (
    CELL_COLUMNS,
    KEY,
    cell_table,
    drop_stale_log_note,
    filled_matrix,
    record_cells,
    save_annotated,
)
from cellgaps.sclrtc.rows import ImputedRows, RowBuffer

BUFFER_BYTES = 2**25
CHUNK = 2**18


def stream(job: ImputeJob, path: Path) -> pl.DataFrame:
    """Writes what `Imputation.save` would, and returns the table of cells."""
    data = job.expression.to_anndata(layers=True)
    data.layers.pop(f"{KEY}_filled", None)
    drop_stale_log_note(data, job.options["scale"])
    blank = cell_table(data.obs_names, *np.zeros((len(CELL_COLUMNS), data.n_obs), np.int64))
    record_cells(data, KEY, blank, job.options)
    with atomic_output(path) as draft:
        save_annotated(data, draft)
        with _reopened(draft) as root:
            writer = _Writer(root, data.n_vars)
            cells = job.impute(writer.append)
            writer.flush()
            for name in CELL_COLUMNS:
                root["obs"][f"{KEY}_{name}"][:] = cells[name].to_numpy()
    return cells


@contextmanager
def _reopened(path: Path) -> Iterator[Any]:
    if path.suffix.lower() != ".zarr":
        with h5py.File(path, "r+") as file:
            yield file
        return
    import zarr

    yield zarr.open_group(path, mode="r+", use_consolidated=False)
    with warnings.catch_warnings(action="ignore"):  # that this is not yet in the specification of Zarr 3
        zarr.consolidate_metadata(path)


class _Writer:
    def __init__(self, root: Any, n_genes: int) -> None:
        self._root, self._n_genes, self._waiting = root, n_genes, RowBuffer()

    def append(self, block: ImputedRows) -> None:
        self._waiting.append(block)
        if self._waiting.n_bytes >= BUFFER_BYTES:
            self.flush()

    def flush(self) -> None:
        if not self._waiting.n_bytes:
            return
        block, self._waiting = self._waiting.joined(), RowBuffer()
        matrix = block.to_matrix(self._n_genes)
        filled = filled_matrix(matrix, block.filled, block.marked(block.filled))
        append_rows(self._root, "X", matrix, CHUNK)
        append_rows(self._root["layers"], f"{KEY}_filled", filled, CHUNK)
