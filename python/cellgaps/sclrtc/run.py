"""One imputation, from the check of its options to the last block of cells."""

import logging
import warnings
from collections.abc import Callable
from dataclasses import asdict
from typing import Any
from uuid import uuid4

import numpy as np
import numpy.typing as npt
import pandas as pd
import polars as pl

from cellgaps import _native
from cellgaps.errors import ConvergenceWarning, InputError
from cellgaps.io.atomic import check_output
from cellgaps.io.files import FilePath
from cellgaps.io.inputs import Data, as_expression, to_native
from cellgaps.io.side.labels import CellValues, GeneSelection, cell_values, gene_mask
from cellgaps.options import resolve_seed, resolve_threads
from cellgaps.results.imputation import Imputation, cell_table
from cellgaps.running.checkpoint import Checkpoint, fingerprint
from cellgaps.running.progress import progress_bar
from cellgaps.running.tasks import Executor, Workers
from cellgaps.sclrtc.blocks import Block, Blocks, complete_cells
from cellgaps.sclrtc.journal import Journal, journal_path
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
        self._seed, self._threads, self._progress = resolve_seed(seed), resolve_threads(threads), progress
        self._workers = None if executor is None else Workers(executor, threads)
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

        self._store = self._stored = self._journal = None
        if checkpoint is not None:
            path, source = check_output(checkpoint, self.expression.source), self.expression.source
            inputs = {
                "data": fingerprint(np.array(matrix.shape), matrix.indptr, matrix.indices, matrix.data),
                "batches": fingerprint(codes),
                "genes": fingerprint(self._wanted),
            }
            self._store = Checkpoint(path, job="impute", data=inputs, options=self.options)
            self._stored = self._store.read()
            if self._stored and seed is not None and self._seed != self._stored["seed"]:
                raise InputError(f"{path} was made with seed={self._stored['seed']}, not {seed}")
            self._seed = int(self._stored["seed"]) if self._stored else self._seed
            self._journal = Journal(check_output(journal_path(path), source))
        self.options["seed"] = self._seed

    def impute(self, receive: Callable[[Block], None]) -> pl.DataFrame:
        """Hands every block to `receive`, in order, and returns the table of cells."""
        matrix = self.expression.matrix
        problem, run_name = self.problem()
        per_cell: list[tuple[npt.NDArray[Any], ...]] = []
        done = 0

        def deliver(block: Block) -> None:
            nonlocal done
            start, done = done, done + len(block.lengths)
            per_cell.append((block.marked(block.filled), block.steps, block.converged))
            receive(block.finished(matrix.data[matrix.indptr[start] : matrix.indptr[done]]))

        def keep(block: Block) -> None:  # locally, called from another thread, where no signal can cut it short
            if self._journal:
                self._journal.append(block)
            deliver(block)

        for block in self._journal.replay(run_name) if self._journal else ():
            deliver(block)
        with progress_bar(self._progress, "imputing", matrix.shape[0], "cell", done=done) as advance:

            def keep_and_count(block: Block) -> None:
                keep(block)
                advance(len(block.lengths))

            if self._workers:
                self._workers.map(complete_cells, problem.parts(done), keep_and_count)
            else:
                _native.impute_cells(_native.Job(self._threads, advance), problem, done, lambda *got: keep(Block(*got)))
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

    def problem(self) -> tuple[Problem, str]:
        """Also returns the name under which the journal keeps this problem's cells."""
        measured, settings, batches = to_native(self.expression.matrix), self._settings, self._batches
        logged, limits, sizes = to_logged(measured, batches, self._base, settings, self._threads)
        if not (state := self._stored):
            with progress_bar(self._progress, "neighbours", 2 * sum(map(len, batches)), "step") as advance:
                members, weights = find_all_members(logged, batches, settings, self._seed, self._threads, advance)
            state = {"members": members, "weights": weights, "seed": np.array(self._seed), "run": np.array(uuid4().hex)}
            if self._store:
                self._store.write(state)
        tensors = state["members"], state["weights"]
        problem = Problem(
            to_native(logged), limits, measured.values, sizes, *tensors, self._wanted, self._base, settings
        )
        return problem, str(state["run"])
