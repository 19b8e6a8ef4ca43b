"""What `impute` and `impute_to_file` share: the checks of the input, and the run itself."""

import logging
import warnings
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
import numpy.typing as npt
import pandas as pd
import polars as pl

from cellgaps.data.scale import ScaleName
from cellgaps.data.sparse import with_values
from cellgaps.errors import ConvergenceWarning, InputError
from cellgaps.io.inputs import Data, as_expression
from cellgaps.io.ledger import ledger
from cellgaps.io.side.labels import cell_values, gene_mask
from cellgaps.options import RunOptions
from cellgaps.results.imputation import Imputation, cell_table
from cellgaps.running.checkpoint import fingerprint
from cellgaps.running.execution import Execution
from cellgaps.sclrtc.depths import Cells
from cellgaps.sclrtc.prepare import Learned, learn
from cellgaps.sclrtc.problem import Problem, complete
from cellgaps.sclrtc.rows import ImputedRows, RowBuffer
from cellgaps.sclrtc.settings import ImputeOptions, resolve_settings

log = logging.getLogger("cellgaps")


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
        matrix, obs = self.expression.matrix, self.expression.annotations.obs
        self._wanted = gene_mask(asked.genes, self.expression.annotations.var, "genes")
        labels = np.zeros(len(obs)) if asked.batch_key is None else cell_values(asked.batch_key, obs, "batch_key")
        codes, judged = pd.factorize(labels)[0], self.expression.scale
        self._batches = codes.astype(np.uint32)
        self.options: dict[str, Any] = {"preset": asked.preset, "scale": "linear" if judged.is_linear else judged.kind}
        self.options |= {"log_base": self.expression.log_base, "sd": asked.sd, **asdict(self._settings)}
        self.options["alpha"] = list(self._settings.alpha)

        def fingerprints() -> dict[str, str]:
            values = fingerprint(np.array(matrix.shape), matrix.indptr, matrix.indices, matrix.data)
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
        self._checkpoint = execution.resume("impute", binding, fingerprints, self.expression.source)
        self._is_version_1 = binding is not self.options
        self.options |= {"seed": execution.seed, "scale_kind": judged.kind}

    def problem(self) -> Problem:
        """Learns the neighbours, unless the checkpoint has them. Those in a version 1 checkpoint are out of date."""
        matrix, scale = self.expression.matrix, self.expression.scale
        if self._checkpoint.state and not self._is_version_1:
            learned = Learned(**self._checkpoint.state)
        else:
            learned = learn(matrix, scale, self._batches, self._settings, self._execution)
        if not self._checkpoint.state:
            self._checkpoint.save(learned._asdict())
        cells = Cells(matrix, scale, learned.sizes, learned.exposures)
        tables = learned.members, learned.weights, learned.amplified, learned.usable, learned.priors
        return Problem(cells, *tables, self._batches, self._wanted, self.options["sd"], self._settings)

    def impute(self, receive: Callable[[ImputedRows], None]) -> pl.DataFrame:
        """Hands every block of cells to `receive`, in order, and returns the table of cells."""
        matrix, done = self.expression.matrix, 0
        per_cell: list[tuple[npt.NDArray[Any], ...]] = []

        def deliver(rows: ImputedRows) -> None:
            nonlocal done
            start, done = done, done + len(rows.lengths)
            per_cell.append((rows.marked(rows.filled), rows.steps, rows.converged, rows.left_alone))
            receive(rows.finished(matrix.data[matrix.indptr[start] : matrix.indptr[done]]))

        complete(self.problem(), self._execution, self._checkpoint, deliver)
        return cell_table(self.expression.cell_names, *map(np.concatenate, zip(*per_cell, strict=True)))

    def in_memory(self) -> Imputation:
        buffer, expression = RowBuffer(), self.expression
        cells = self.impute(buffer.append)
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
