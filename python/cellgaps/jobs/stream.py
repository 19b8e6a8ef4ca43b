"""Writes an imputation to .h5ad or .zarr as its blocks come, so that it need not fit in memory."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeAlias

import numpy as np
import polars as pl

from cellgaps.data.sparse import Matrix, with_values
from cellgaps.io.atomic import atomic_output
from cellgaps.io.files import suffix_of
from cellgaps.io.stores import append_rows, overwrite
from cellgaps.jobs.imputing import ImputeJob
from cellgaps.memory import require_memory
from cellgaps.results.imputation import (
    CELL_COLUMNS,
    KEY,
    cell_table,
    drop_stale_log_note,
    filled_matrix,
    record_cells,
    save_annotated,
)
from cellgaps.running.parts import Part, join_parts, leave_parts
from cellgaps.sclrtc.rows import ImputedRows, RowBuffer

BUFFER_BYTES = 2**25

_Matrices: TypeAlias = Callable[[ImputedRows], dict[str, Matrix]]


def stream(job: ImputeJob, path: Path) -> pl.DataFrame:
    """Writes what `Imputation.save` would, and returns the table of cells."""
    data = job.expression.to_anndata(layers=True, load=False)
    for stale in ("filled", "sd"):
        data.layers.pop(f"{KEY}_{stale}", None)
    drop_stale_log_note(data, job.options["scale"])
    blank = cell_table(data.obs_names, *np.zeros((len(CELL_COLUMNS), data.n_obs), np.int64))
    record_cells(data, KEY, blank, job.options)
    require_memory(3 * BUFFER_BYTES, "writing the output")
    with atomic_output(path) as draft:
        save_annotated(data, draft)
        matrices, scratch = partial(_matrices, data.n_vars, job.options["sd"]), draft.parent / "scratch"
        scratch.mkdir()
        if suffix_of(path) == ".zarr" and not job.has_checkpoint and (workers := job.workers_that_see(scratch)):
            left: list[dict[str, Part]] = []
            cells = job.impute_on(workers, scratch, partial(_leave, scratch, matrices), left.append)
            for name in left[0]:
                join_parts(draft, name, [parts[name] for parts in left], workers)
        else:
            writer = _Writer(draft, matrices)
            cells = job.impute(writer.append, scratch)
            writer.flush()
        overwrite(draft, {f"obs/{KEY}_{name}": cells[name].to_numpy() for name in CELL_COLUMNS})
    return cells


def _matrices(n_genes: int, with_sds: bool, block: ImputedRows) -> dict[str, Matrix]:
    matrix = block.to_matrix(n_genes)
    sd = {f"layers/{KEY}_sd": with_values(matrix, block.sds)} if with_sds else {}
    return {"X": matrix, f"layers/{KEY}_filled": filled_matrix(matrix, block.filled, block.marked(block.filled)), **sd}


def _leave(folder: Path, matrices: _Matrices, block: ImputedRows) -> dict[str, Part]:
    return leave_parts(folder, matrices(block))


class _Writer:
    def __init__(self, draft: Path, matrices: _Matrices) -> None:
        self._draft, self._matrices, self._waiting = draft, matrices, RowBuffer()

    def append(self, block: ImputedRows) -> None:
        self._waiting.append(block)
        if self._waiting.n_bytes >= BUFFER_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._waiting.n_bytes:
            block, self._waiting = self._waiting.joined(), RowBuffer()
            append_rows(self._draft, self._matrices(block))
