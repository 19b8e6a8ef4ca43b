"""Writes an imputation to .h5ad or .zarr as its blocks come, so that it need not fit in memory."""

import shutil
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
from cellgaps.memory import require_unless_slight
from cellgaps.results.imputation import (
    CELL_COLUMNS,
    KEY,
    cell_table,
    drop_stale_log_note,
    filled_matrix,
    record_cells,
    save_annotated,
)
from cellgaps.running.parts import Part, join_parts
from cellgaps.sclrtc.completing import Finished, read_rows
from cellgaps.sclrtc.rows import ImputedRows, RowBuffer

BUFFER_BYTES = 2**25
_BYTES_PER_CELL = 130
_FILLED, _SD = f"layers/{KEY}_filled", f"layers/{KEY}_sd"

_Matrices: TypeAlias = Callable[[ImputedRows], dict[str, Matrix]]


def stream(job: ImputeJob, path: Path) -> pl.DataFrame:
    """Writes what `Imputation.save` would, and returns the table of cells."""
    data = job.expression.to_anndata(layers=True, load=False)
    for stale in ("filled", "sd"):
        data.layers.pop(f"{KEY}_{stale}", None)
    drop_stale_log_note(data, job.options["scale"])
    require_unless_slight(_BYTES_PER_CELL * data.n_obs, f"the table of {data.n_obs:,} cells")
    blank = cell_table(data.obs_names, *np.zeros((len(CELL_COLUMNS), data.n_obs), np.int64))
    record_cells(data, KEY, blank, job.options)
    with atomic_output(path) as draft:
        save_annotated(data, draft)
        matrices, scratch = partial(_matrices, data.n_vars, job.options["sd"]), draft.parent / "scratch"
        del data, blank
        scratch.mkdir()
        if (crew := job.crew_at(scratch)) and suffix_of(path) == ".zarr":
            parts = list[Part]()
            summaries = job.impute(lambda block: parts.append(_part(block.filed(scratch))), scratch, crew)
            join_parts(draft, parts, partial(_load, matrices), crew.workers)
        else:
            writer = _Writer(draft, matrices)
            summaries = job.impute(lambda block: writer.append(block.taken(scratch)), scratch, crew)
            writer.flush()
        shutil.rmtree(scratch, ignore_errors=True)
        cells = job.table(summaries)
        overwrite(draft, {f"obs/{KEY}_{name}": cells[name].to_numpy() for name in CELL_COLUMNS})
    return cells


def _matrices(n_genes: int, with_sds: bool, block: ImputedRows) -> dict[str, Matrix]:
    matrix = block.to_matrix(n_genes)
    sd = {_SD: with_values(matrix, block.sds)} if with_sds else {}
    return {"X": matrix, _FILLED: filled_matrix(matrix, block.filled, block.marked(block.filled)), **sd}


def _part(block: Finished) -> Part:
    assert block.file
    return Part(block.file, {"X": block.summary.lengths, _SD: block.summary.lengths, _FILLED: block.summary.n_filled})


def _load(matrices: _Matrices, file: Path) -> dict[str, Matrix]:
    return matrices(read_rows(file))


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
