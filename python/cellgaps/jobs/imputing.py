"""What `impute` and `impute_to_file` share: the checks of the input, and the run itself."""

import logging
import warnings
from collections.abc import Callable
from contextvars import copy_context
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
import numpy.typing as npt
import pandas as pd
import polars as pl

from cellgaps import _native
from cellgaps.data.scale import Scale, ScaleName
from cellgaps.data.sparse import Matrix, with_values
from cellgaps.errors import ConvergenceWarning, InputError
from cellgaps.io.inputs import Data, as_expression
from cellgaps.io.ledger import ledger
from cellgaps.io.side.labels import cell_values, gene_mask
from cellgaps.memory import require_memory
from cellgaps.options import RunOptions
from cellgaps.results.imputation import Imputation, cell_table
from cellgaps.running.checkpoint import fingerprint
from cellgaps.running.execution import Execution
from cellgaps.running.row_file import RowFile
from cellgaps.running.tasks import Call, Workers
from cellgaps.sclrtc.depths import Totals, cells_of, totals_of
from cellgaps.sclrtc.prepare import Learned, learn
from cellgaps.sclrtc.problem import BYTES_PER_TASK, Problem, complete, complete_cells
from cellgaps.sclrtc.rows import ImputedRows, RowBuffer
from cellgaps.sclrtc.settings import ImputeOptions, resolve_settings

log = logging.getLogger("cellgaps")

PerCell: TypeAlias = tuple[npt.NDArray[Any], ...]
Left = TypeVar("Left")

_BYTES_TO_SEARCH = 280
_BYTES_PER_ENTRY = 9


class ImputeJob:
    """Takes the options of `cellgaps.impute`. Making one reads and checks the input, but does no long work."""

    def __init__(
        self, execution: Execution, data: Data, *, scale: ScaleName = "auto", layer: str | None = None, **options: Any
    ) -> None:
        asked, elsewhere = ImputeOptions.of(options), ImputeOptions.among(options) | RunOptions.among(options)
        self._settings = resolve_settings(asked.preset, **{name: options[name] for name in options.keys() - elsewhere})
        if asked.sd and not self._settings.replace_observed:
            raise InputError("sd needs preset='denoise': the other presets do not estimate a cell's true expression")
        self._execution, self.expression = execution, as_expression(data, layer=layer, scale=scale)
        rows, obs = self.expression.rows, self.expression.annotations.obs
        self._wanted = gene_mask(asked.genes, self.expression.annotations.var, "genes")
        labels = np.zeros(len(obs)) if asked.batch_key is None else cell_values(asked.batch_key, obs, "batch_key")
        codes, judged = pd.factorize(labels)[0], self.expression.scale
        self._batches = codes.astype(np.uint32)
        self.options: dict[str, Any] = {"preset": asked.preset, "scale": "linear" if judged.is_linear else judged.kind}
        self.options |= {"log_base": self.expression.log_base, "sd": asked.sd, **asdict(self._settings)}
        self.options["alpha"] = list(self._settings.alpha)

        def fingerprints() -> dict[str, str]:
            if self._is_version_1:
                matrix = self.expression.matrix
                values = fingerprint(np.array(matrix.shape), matrix.indptr, matrix.indices, matrix.data)
            else:
                values = execution.shards(rows, here=rows.is_in_memory).fingerprint()
            return {"data": values, "batches": fingerprint(codes), "genes": fingerprint(self._wanted)}

        stored, binding = execution.stored(), self.options
        if stored and stored.job == "impute" and "shrinkage" in stored.options:
            # Version 1 had other defaults, so only what the caller chose has to agree with it.
            chosen = {name for name, value in options.items() if value is not None} & stored.options.keys()
            binding = {name: self.options[name] for name in {"preset", "scale", "log_base", *chosen}}
            if asked.sd:
                raise InputError(f"{execution.asked.checkpoint} was made without SDs. Give another checkpoint path.")
            if asked.preset != "paper":
                problem = "the checkpoint's finished cells are kept, but cellgaps 0.1 filled them by an older method"
                warnings.warn(f"{problem}. Delete it to have all cells imputed alike.", stacklevel=3)
        self._is_version_1 = binding is not self.options
        self._checkpoint = execution.resume("impute", binding, fingerprints, self.expression.source)
        self.has_checkpoint = self._checkpoint.path is not None
        self.options |= {"seed": execution.seed, "scale_kind": judged.kind}

    def problem(self, scratch: Path | None = None) -> Problem:
        """Learns the neighbours, unless the checkpoint has them. Those in a version 1 checkpoint are out of date.

        Rows that are not in memory, or that workers could read for themselves, are first copied into `scratch`.
        """
        rows, scale, execution = self.expression.rows, self.expression.scale, self._execution
        workers = self.workers_that_see(scratch)
        shards = execution.shards(rows, here=rows.is_in_memory or not workers)
        is_copied = workers or not rows.is_in_memory
        measured = RowFile.write(shards, scratch / "rows") if scratch and is_copied else self.expression.matrix
        require_memory(self._bytes_to_learn(), f"finding the neighbours of {rows.shape[0]:,} cells")
        if self._checkpoint.state and not self._is_version_1:
            learned = Learned(**self._checkpoint.state)
        else:
            totals, _ = shards.reduce(partial(_block_totals, scale), "adding up")
            learned = learn(measured, scale, totals, self._batches, self._settings, execution, workers)
        if not self._checkpoint.state:
            self._checkpoint.save(learned._asdict())
        cells = cells_of(measured, scale, learned.sizes, learned.exposures)
        tables = learned.members, learned.weights, learned.amplified, learned.usable, learned.priors
        return Problem(cells, *tables, self._batches, self._wanted, self.options["sd"], self._settings)

    def _bytes_to_learn(self) -> int:
        """The table of neighbours, and during the search a second one and two copies of the largest batch's points."""
        table, largest = 8 * self._settings.n_members, int(np.bincount(self._batches).max())
        return 0 if self._checkpoint.state else table * len(self._batches) + max(table, _BYTES_TO_SEARCH) * largest

    def workers_that_see(self, scratch: Path | None) -> Workers | None:
        workers = self._execution.workers
        return workers if workers and scratch and workers.ask(scratch.is_dir) else None

    def impute(self, receive: Callable[[ImputedRows], None], scratch: Path | None = None) -> pl.DataFrame:
        """Hands every block of cells to `receive`, in order: first those that the checkpoint kept, then the rest."""
        problem, done = self.problem(scratch), 0
        per_cell: list[PerCell] = []

        def deliver(rows: ImputedRows) -> None:
            nonlocal done
            done += len(rows.lengths)
            per_cell.append(_per_cell(rows))
            receive(rows)

        def keep(rows: ImputedRows) -> None:
            self._checkpoint.append(range(done, done + len(rows.lengths)), rows._asdict())
            deliver(rows)

        for rows in map(ImputedRows.from_journal, self._checkpoint.replay()):
            if self._is_version_1 and rows.values.dtype == np.float32:  # It kept the blocks as the core gave them.
                rows = rows.finished(self.expression.matrix[done : done + len(rows.lengths)].data)
            deliver(rows)
        complete(problem, done, self._execution, keep, is_shared=bool(self.workers_that_see(scratch)))
        return self._table(per_cell)

    def impute_on(
        self, workers: Workers, scratch: Path, leave: Callable[[ImputedRows], Left], receive: Callable[[Left], None]
    ) -> pl.DataFrame:
        """Like `impute`, but without a checkpoint, and each block stays with its worker, which calls `leave` on it."""
        problem, per_cell = self.problem(scratch), list[PerCell]()
        with self._execution.bar("imputing", len(problem.members), "cell") as advance:

            def deliver(outcome: tuple[PerCell, Left]) -> None:
                per_cell.append(outcome[0])
                receive(outcome[1])
                advance(len(outcome[0][0]))

            calls = (Call(partial(_complete_and, leave), part) for part in problem.tasks(0))
            workers.call(calls, deliver, n_bytes=BYTES_PER_TASK)
        return self._table(per_cell)

    def _table(self, per_cell: list[PerCell]) -> pl.DataFrame:
        return cell_table(self.expression.cell_names, *map(np.concatenate, zip(*per_cell, strict=True)))

    def in_memory(self) -> Imputation:
        buffer, expression = RowBuffer(), self.expression
        advice = "holding the imputed matrix (impute_to_file does not hold it)"
        require_memory(_BYTES_PER_ENTRY * expression.matrix.nnz, advice)
        context = copy_context()  # The core hands over its blocks on a thread that does not know this call's budget.

        def append(rows: ImputedRows) -> None:
            context.run(require_memory, _BYTES_PER_ENTRY * len(rows.values), advice)
            buffer.append(rows)

        cells = self.impute(append)
        whole, kept = buffer.joined(), expression.to_anndata(layers=True)
        matrix = whole.to_matrix(kept.n_vars)
        sd = with_values(matrix, whole.sds) if self.options["sd"] else None
        return Imputation(matrix, cells, self.options, sd, whole.filled, kept, tuple(ledger().inputs))

    def report(self, cells: pl.DataFrame) -> None:
        if alone := np.count_nonzero(cells["left_alone"].to_numpy()):
            log.info("left %s of %s cells as they were, since no others resemble them", f"{alone:,}", f"{len(cells):,}")
        if unsettled := np.count_nonzero(~cells["converged"].to_numpy()):
            problem = f"{unsettled:,} of {len(cells):,} cells did not converge in {self._settings.max_steps:,} steps"
            warnings.warn(f"{problem}: raise max_steps, or see `cells`", ConvergenceWarning, stacklevel=3)


def _block_totals(scale: Scale, _job: _native.Job, block: Matrix) -> tuple[tuple[Totals, Totals], tuple[()]]:
    return totals_of(scale, block), ()


def _per_cell(rows: ImputedRows) -> PerCell:
    return rows.marked(rows.filled), rows.steps, rows.converged, rows.left_alone


def _complete_and(leave: Callable[[ImputedRows], Left], problem: Problem, job: _native.Job) -> tuple[PerCell, Left]:
    rows = complete_cells(problem, job)
    return _per_cell(rows), leave(rows)
