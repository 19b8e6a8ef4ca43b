"""What `impute` and `impute_to_file` share: the checks of the input, and the run itself."""

import logging
import shutil
import tempfile
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import copy_context
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import polars as pl

from cellgaps import _native
from cellgaps.data.scale import Scale, ScaleName, check_logarithm
from cellgaps.data.sparse import Matrix, with_values
from cellgaps.errors import ConvergenceWarning, InputError
from cellgaps.io.atomic import scratch_folder
from cellgaps.io.inputs import Data, as_expression
from cellgaps.io.ledger import ledger
from cellgaps.io.side.labels import cell_values, gene_mask
from cellgaps.memory import require_memory
from cellgaps.options import RunOptions
from cellgaps.results.imputation import Imputation, cell_table
from cellgaps.running.checkpoint import fingerprint
from cellgaps.running.crew import Crew
from cellgaps.running.execution import Execution
from cellgaps.sclrtc.completing import Finished, complete, kept_in
from cellgaps.sclrtc.depths import UNKNOWN_DEPTHS, AnyCells, Cells, Totals, UnreadCells, totals_of
from cellgaps.sclrtc.prepare import Learned, learn
from cellgaps.sclrtc.problem import Problem
from cellgaps.sclrtc.rows import RowBuffer, Summary
from cellgaps.sclrtc.settings import ImputeOptions, resolve_settings

log = logging.getLogger("cellgaps")

_BYTES_PER_ENTRY = 9
_SCRATCH_BYTES_PER_VALUE = 100
"""For the copies of a value, and the imputed entries that wait to be fetched."""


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
        log_base = judged.known_base() if judged.kind == "log" else None
        self.options |= {"log_base": log_base, "sd": asked.sd, **asdict(self._settings)}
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
        self.options |= {"seed": execution.seed, "scale_kind": judged.kind}

    def crew_at(self, scratch: Path | None) -> Crew | None:
        return Crew.at(self._execution.workers, scratch)

    def problem(self, scratch: Path | None = None, crew: Crew | None = None) -> Problem:
        """Learns the neighbours, unless the checkpoint has them. Those in a version 1 checkpoint are out of date.

        Rows that are not in memory, or that a `crew` is to read, are first copied into `scratch`.
        """
        rows, scale, execution = self.expression.rows, self.expression.scale, self._execution
        shards = execution.shards(rows, here=rows.is_in_memory or not crew)
        is_learned = self._checkpoint.state and not self._is_version_1
        totals = () if is_learned else shards.reduce(partial(_block_totals, scale), "adding up")[0]
        cells: AnyCells
        if scratch and (crew or not rows.is_in_memory):
            cells = UnreadCells.copied(shards, scale, scratch)
        else:
            cells = Cells(self.expression.matrix, scale, *UNKNOWN_DEPTHS)
        del shards  # so that workers let go of their rows
        if is_learned:
            learned = Learned(**self._checkpoint.state)
        else:
            learned = learn(cells, totals, self._batches, self._settings, execution, crew)
        if not self._checkpoint.state:
            self._checkpoint.save(learned._asdict())
        cells = cells._replace(sizes=learned.sizes, exposures=learned.exposures)
        tables = learned.members, learned.weights, learned.amplified, learned.usable, learned.priors
        return Problem(cells, *tables, self._batches, self._wanted, self.options["sd"], self._settings)

    def impute(
        self, receive: Callable[[Finished], None], scratch: Path | None = None, crew: Crew | None = None
    ) -> list[Summary]:
        """Hands every block of cells to `receive`, in order: first those that the checkpoint kept, then the rest."""
        problem, summaries, done = self.problem(scratch, crew), list[Summary](), 0

        def deliver(block: Finished) -> None:
            summaries.append(block.summary)
            receive(block)

        for block in kept_in(self._checkpoint):
            cells = range(done, done := done + len(block.summary.lengths))
            if self._is_version_1 and block.rows().values.dtype == np.float32:  # It kept blocks as the core gave them.
                block = Finished.of(block.rows().finished(problem.cells.rows_of(cells).data))
            deliver(block)
        complete(problem, done, self._execution, crew, self._checkpoint, deliver)
        return summaries

    def table(self, summaries: list[Summary]) -> pl.DataFrame:
        _, *columns = map(np.concatenate, zip(*summaries, strict=True))
        return cell_table(self.expression.cell_names, *columns)

    def in_memory(self) -> Imputation:
        buffer, expression = RowBuffer(), self.expression
        advice = "holding the imputed matrix (impute_to_file does not hold it)"
        lengths = expression.rows.source.lengths()
        n_values = expression.matrix.nnz if lengths is None else int(lengths.sum(dtype=np.int64))
        require_memory(_BYTES_PER_ENTRY * n_values, advice)
        context = copy_context()  # The core hands over its blocks on a thread that does not know this call's budget.

        def append(block: Finished) -> None:
            context.run(require_memory, _BYTES_PER_ENTRY * int(block.summary.lengths.sum()), advice)
            buffer.append(block.taken(scratch))

        with self._scratch(n_values) as scratch:
            cells = self.table(self.impute(append, scratch, self.crew_at(scratch)))
        whole, kept = buffer.joined(), expression.to_anndata(layers=True)
        matrix = whole.to_matrix(kept.n_vars)
        sd = with_values(matrix, whole.sds) if self.options["sd"] else None
        return Imputation(matrix, cells, self.options, sd, whole.filled, kept, tuple(ledger().inputs))

    def _scratch(self, n_values: int) -> AbstractContextManager[Path | None]:
        """A temporary folder for a Dask cluster on this machine. Sending it rows would repeat each some 30 times."""
        client, folder = self._execution.workers and self._execution.workers.client, Path(tempfile.gettempdir())
        is_here = client and urlsplit(client.scheduler.address).hostname in ("127.0.0.1", "localhost", "::1")
        has_room = is_here and shutil.disk_usage(folder).free > _SCRATCH_BYTES_PER_VALUE * n_values
        return scratch_folder(folder / "rows") if has_room else nullcontext()

    def report(self, cells: pl.DataFrame) -> None:
        if alone := np.count_nonzero(cells["left_alone"].to_numpy()):
            log.info("left %s of %s cells as they were, since no others resemble them", f"{alone:,}", f"{len(cells):,}")
        if unsettled := np.count_nonzero(~cells["converged"].to_numpy()):
            problem = f"{unsettled:,} of {len(cells):,} cells did not converge in {self._settings.max_steps:,} steps"
            warnings.warn(f"{problem}: raise max_steps, or see `cells`", ConvergenceWarning, stacklevel=3)


def _block_totals(scale: Scale, _job: _native.Job, block: Matrix) -> tuple[tuple[Totals, Totals], tuple[()]]:
    if scale.kind == "log":  # The sample that the scale was told from may have missed the largest value.
        check_logarithm(block.data.max(initial=0), scale.known_base())
    return totals_of(scale, block), ()
