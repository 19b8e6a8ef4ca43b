"""What `impute` and `impute_to_file` share: the checks of the input, and the run itself."""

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
from cellgaps.errors import ConvergenceWarning
from cellgaps.io.inputs import Data, as_expression
from cellgaps.io.ledger import ledger
from cellgaps.io.side.labels import cell_values, gene_mask
from cellgaps.options import RunOptions
from cellgaps.results.imputation import Imputation, cell_table
from cellgaps.running.checkpoint import fingerprint
from cellgaps.running.execution import Execution
from cellgaps.sclrtc.problem import Problem, complete, prepare
from cellgaps.sclrtc.rows import ImputedRows, RowBuffer
from cellgaps.sclrtc.settings import ImputeOptions, resolve_settings


class ImputeJob:
    """Takes the options of `cellgaps.impute`. Making one reads and checks the input, but does no long work."""

    def __init__(
        self, execution: Execution, data: Data, *, scale: ScaleName = "auto", layer: str | None = None, **options: Any
    ) -> None:
        asked, elsewhere = ImputeOptions.of(options), ImputeOptions.among(options) | RunOptions.among(options)
        self._settings = resolve_settings(asked.preset, **{name: options[name] for name in options.keys() - elsewhere})
        self._execution, self.expression = execution, as_expression(data, layer=layer, scale=scale)
        matrix, obs = self.expression.matrix, self.expression.annotations.obs
        self._wanted = gene_mask(asked.genes, self.expression.annotations.var, "genes")
        labels = np.zeros(len(obs)) if asked.batch_key is None else cell_values(asked.batch_key, obs, "batch_key")
        self._batches = pd.factorize(labels)[0]
        judged, self._base = self.expression.scale, self.expression.log_base
        # The core undoes logarithms itself. Roots are undone here, and the root of a square gives back the same bits.
        self._matrix = with_values(matrix, np.square(matrix.data)) if judged.kind == "sqrt" else matrix
        self.options: dict[str, Any] = {"preset": asked.preset, "scale": "linear" if judged.is_linear else judged.kind}
        self.options |= {"log_base": self._base, **asdict(self._settings), "alpha": list(self._settings.alpha)}

        def fingerprints() -> dict[str, str]:
            values = fingerprint(np.array(matrix.shape), matrix.indptr, matrix.indices, matrix.data)
            return {"data": values, "batches": fingerprint(self._batches), "genes": fingerprint(self._wanted)}

        self._checkpoint = execution.resume("impute", self.options, fingerprints, self.expression.source)
        self.options |= {"seed": execution.seed, "scale_kind": judged.kind}

    def problem(self) -> Problem:
        inputs = self._matrix, self._batches, self._wanted, self._base
        return prepare(*inputs, self._settings, self._execution, self._checkpoint)

    def impute(self, receive: Callable[[ImputedRows], None]) -> pl.DataFrame:
        """Hands every block of cells to `receive`, in order, and returns the table of cells."""
        matrix, done = self._matrix, 0
        per_cell: list[tuple[npt.NDArray[Any], ...]] = []

        def deliver(rows: ImputedRows) -> None:
            nonlocal done
            start, done = done, done + len(rows.lengths)
            per_cell.append((rows.marked(rows.filled), rows.steps, rows.converged))
            rows = rows.finished(matrix.data[matrix.indptr[start] : matrix.indptr[done]])
            receive(rows._replace(values=np.sqrt(rows.values)) if self.options["scale"] == "sqrt" else rows)

        complete(self.problem(), self._execution, self._checkpoint, deliver)
        return cell_table(self.expression.cell_names, *map(np.concatenate, zip(*per_cell, strict=True)))

    def in_memory(self) -> Imputation:
        buffer, expression = RowBuffer(), self.expression
        cells = self.impute(buffer.append)
        whole, kept = buffer.joined(), expression.to_anndata(layers=True)
        return Imputation(whole.to_matrix(kept.n_vars), cells, self.options, whole.filled, kept, tuple(ledger().inputs))

    def warn_of_unsettled(self, cells: pl.DataFrame) -> None:
        if unsettled := np.count_nonzero(~cells["converged"].to_numpy()):
            problem = f"{unsettled:,} of {len(cells):,} cells did not converge in {self._settings.max_steps:,} steps"
            warnings.warn(f"{problem}: raise max_steps, or see `cells`", ConvergenceWarning, stacklevel=3)
