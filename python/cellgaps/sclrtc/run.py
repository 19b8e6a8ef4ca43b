"""One imputation, from the check of its options to the last block of cells."""

import logging
import warnings
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
import numpy.typing as npt
import pandas as pd
import polars as pl

from cellgaps import _native
from cellgaps.errors import ConvergenceWarning
from cellgaps.io.files import FilePath
from cellgaps.io.inputs import Data, as_expression, to_native
from cellgaps.io.side.labels import CellValues, GeneSelection, cell_values, gene_mask
from cellgaps.results.imputation import Imputation, cell_table
from cellgaps.running.checkpoint import fingerprint
from cellgaps.running.execution import Execution
from cellgaps.running.tasks import Executor
from cellgaps.sclrtc.blocks import Block, Blocks, complete_cells
from cellgaps.sclrtc.problem import Problem, find_all_members, split_batches, to_logged
from cellgaps.sclrtc.scale import Scale, log_base
from cellgaps.sclrtc.settings import Preset, resolve_settings

log = logging.getLogger("cellgaps")


class Run:
    """Takes the options of `cellgaps.impute`. Making one reads and checks the input, but does no long work."""

    def __init__(
        self,
        data: Data,
        *,
        preset: Preset = "default",
        scale: Scale = "auto",
        layer: str | None = None,
        batch_key: "CellValues | None" = None,
        genes: "GeneSelection | None" = None,
        checkpoint: FilePath | None = None,
        executor: "Executor | None" = None,
        seed: int | None = None,
        threads: int | None = None,
        progress: bool | None = None,
        **method: Any,
    ) -> None:
        self._settings = resolve_settings(preset, **method)
        self._execution = execution = Execution.of(locals())
        self.expression = as_expression(data, layer=layer)
        matrix, annotations = self.expression.matrix, self.expression.annotations
        self._wanted = gene_mask(genes, annotations.var, "genes")
        labels = (
            np.zeros(len(annotations)) if batch_key is None else cell_values(batch_key, annotations.obs, "batch_key")
        )
        codes = pd.factorize(labels)[0]
        self._batches = split_batches(matrix, codes)
        self._base = log_base(self.expression, scale)
        if scale == "auto":
            log.info("taking the values as %s", "linear" if self._base is None else "logarithms (scale overrides this)")
        self.options: dict[str, Any] = {
            "preset": preset,
            "scale": "linear" if self._base is None else "log",
            "log_base": self._base,
        }
        self.options |= asdict(self._settings) | {"alpha": list(self._settings.alpha)}

        def fingerprints() -> dict[str, str]:
            values = fingerprint(np.array(matrix.shape), matrix.indptr, matrix.indices, matrix.data)
            return {"data": values, "batches": fingerprint(codes), "genes": fingerprint(self._wanted)}

        self._checkpoint = execution.resume("impute", self.options, fingerprints, self.expression.source)
        self.options["seed"] = execution.seed

    def impute(self, receive: Callable[[Block], None]) -> pl.DataFrame:
        """Hands every block to `receive`, in order, and returns the table of cells."""
        matrix = self.expression.matrix
        problem, execution = self.problem(), self._execution
        per_cell: list[tuple[npt.NDArray[Any], ...]] = []
        done = 0

        def deliver(block: Block) -> None:
            nonlocal done
            start, done = done, done + len(block.lengths)
            per_cell.append((block.marked(block.filled), block.steps, block.converged))
            receive(block.finished(matrix.data[matrix.indptr[start] : matrix.indptr[done]]))

        def keep(block: Block) -> None:  # locally, called from another thread, where no signal can cut it short
            self._checkpoint.append(range(done, done + len(block.lengths)), block._asdict())
            deliver(block)

        for arrays in self._checkpoint.replay():
            deliver(Block(**arrays))
        with execution, execution.bar("imputing", matrix.shape[0], "cell", done=done) as advance:

            def keep_and_count(block: Block) -> None:
                keep(block)
                advance(len(block.lengths))

            if execution.workers:
                execution.workers.map(complete_cells, problem.parts(done), keep_and_count)
            else:
                _native.impute_cells(execution.job(advance), problem, done, lambda *got: keep(Block(*got)))
        return cell_table(self.expression.cell_names, *map(np.concatenate, zip(*per_cell, strict=True)))

    def in_memory(self) -> Imputation:
        blocks, expression = Blocks(), self.expression
        cells = self.impute(blocks.append)
        whole, kept = blocks.joined(), expression.to_anndata(layers=True)
        return Imputation(whole.to_matrix(kept.n_vars), cells, self.options, whole.filled, kept, expression.source)

    def warn_of_unsettled(self, cells: pl.DataFrame) -> None:
        if unsettled := np.count_nonzero(~cells["converged"].to_numpy()):
            problem = f"{unsettled:,} of {len(cells):,} cells did not converge in {self._settings.max_steps:,} steps"
            warnings.warn(f"{problem}: raise max_steps, or see `cells`", ConvergenceWarning, stacklevel=3)

    def problem(self) -> Problem:
        seed, threads = self._execution.seed, self._execution.threads
        measured, settings, batches = to_native(self.expression.matrix), self._settings, self._batches
        logged, limits, sizes = to_logged(measured, batches, self._base, settings, threads)
        if not (state := self._checkpoint.state):
            with self._execution.bar("neighbours", 2 * sum(map(len, batches)), "step") as advance:
                members, weights = find_all_members(logged, batches, settings, seed, threads, advance)
            state = {"members": members, "weights": weights}
            self._checkpoint.save(state)
        tensors = state["members"], state["weights"]
        return Problem(to_native(logged), limits, measured.values, sizes, *tensors, self._wanted, self._base, settings)
