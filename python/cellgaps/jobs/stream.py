"""Writes an imputation to .h5ad or .zarr as its blocks come, so that it need not fit in memory."""

from pathlib import Path

import numpy as np
import polars as pl

from cellgaps.data.sparse import with_values
from cellgaps.io.atomic import atomic_output
from cellgaps.io.stores import append_rows, overwrite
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


def stream(job: ImputeJob, path: Path) -> pl.DataFrame:
    """Writes what `Imputation.save` would, and returns the table of cells."""
    data = job.expression.to_anndata(layers=True, load=False)
    for stale in ("filled", "sd"):
        data.layers.pop(f"{KEY}_{stale}", None)
    drop_stale_log_note(data, job.options["scale"])
    blank = cell_table(data.obs_names, *np.zeros((len(CELL_COLUMNS), data.n_obs), np.int64))
    record_cells(data, KEY, blank, job.options)
    with atomic_output(path) as draft:
        save_annotated(data, draft)
        writer = _Writer(draft, data.n_vars, job.options["sd"])
        cells = job.impute(writer.append)
        writer.flush()
        overwrite(draft, {f"obs/{KEY}_{name}": cells[name].to_numpy() for name in CELL_COLUMNS})
    return cells


class _Writer:
    def __init__(self, draft: Path, n_genes: int, with_sds: bool) -> None:
        self._draft, self._n_genes, self._with_sds, self._waiting = draft, n_genes, with_sds, RowBuffer()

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
        sd = {f"layers/{KEY}_sd": with_values(matrix, block.sds)} if self._with_sds else {}
        append_rows(self._draft, {"X": matrix, f"layers/{KEY}_filled": filled, **sd})
