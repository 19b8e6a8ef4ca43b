"""What a chain is fitted to: the data under a noise model, and any factor that is held fixed."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np
import numpy.typing as npt
import pandas as pd

from cellgaps import _native
from cellgaps.cogaps.posterior import Floats, Posterior
from cellgaps.cogaps.settings import Settings
from cellgaps.data.names import Names, are_real, positions
from cellgaps.data.sparse import Matrix, cell_totals
from cellgaps.errors import InputError
from cellgaps.io.side.numbers import number_table
from cellgaps.running.checkpoint import InPieces, fingerprint

Arrays: TypeAlias = dict[str, npt.NDArray[Any]]

MAX_VALUE = 1e12
"""Up to this, squares stay far inside single precision."""


class HeldOut(NamedTuple):
    """A test of fits, on a part of the data that `training` lacks."""

    training: "Problem"
    errors: Callable[[Posterior], np.ndarray]
    """Gives a fit's error on each independent piece of that part. The pieces are the same for every fit."""
    error_without_patterns: float
    """The mean error of a fit that knows of no programmes."""
    cells: np.ndarray | None = None
    """The rows that `training` has, if it lacks whole cells."""


@dataclass(frozen=True)
class Problem(ABC):
    """Each noise model is a subclass, in `models`. Chains, diagnostics, residuals and the K sweep ask only this."""

    model: ClassVar[str]
    misfit_name: ClassVar[str]
    """What users know the model's misfit as, in the trace, in tables and in files."""
    trace_columns: ClassVar[tuple[str, ...]]
    n_folds: ClassVar[int] = 1
    """How many parts of the data `hold_out` can take in turn."""
    settings_kind: ClassVar[type[Settings]]

    matrix: Matrix
    """Cells x genes."""
    fixed_genes: Floats | None = None
    fixed_cells: Floats | None = None
    origin: str = ""
    """Identifies the values before their transform. A logarithm's last bit differs between CPUs, and a checkpoint must
    still resume on another node."""

    @property
    def is_free(self) -> bool:
        return self.fixed_genes is None and self.fixed_cells is None

    def is_counted(self) -> npt.NDArray[np.bool_]:
        """Whether each stored entry of the matrix enters the likelihood."""
        return np.ones(self.matrix.nnz, np.bool_)

    def total(self) -> float:
        return float(cell_totals(self.matrix).sum())

    def fingerprints(self) -> dict[str, str]:
        fixed = {"fixed_genes": self.fixed_genes, "fixed_cells": self.fixed_cells}
        return {"data": fingerprint(np.array(self.matrix.shape), *self._layout()) + self.origin} | {
            name: fingerprint(factor) for name, factor in fixed.items() if factor is not None
        }

    def _layout(self) -> tuple[np.ndarray, np.ndarray | InPieces]:
        """Where the values are stored: each cell's offset, and the genes."""
        return self.matrix.indptr.astype(np.int64), self.matrix.indices.astype(np.int32, copy=False)

    def part(self, take: Callable[[np.ndarray], Matrix]) -> Self:
        """The problem of a subset. `take` lays out a value for each stored entry, and returns the subset's."""
        return replace(self, matrix=take(self.matrix.data))

    def completed(self, fit: Posterior) -> Posterior:
        """The kept chain's posterior for all the data, where the chains saw only a part."""
        return fit

    @abstractmethod
    def bytes_to_run(self, settings: Settings) -> int: ...

    @abstractmethod
    def start(self, settings: Settings, seed: int, job: _native.Job) -> _native.AnyChain:
        """A new chain in the Rust core."""

    @abstractmethod
    def finish(self, chain: Any, job: _native.Job) -> Arrays:
        """A finished chain's result. Plain arrays suit a checkpoint, and a forked worker, in which Polars may hang."""

    @abstractmethod
    def posterior(self, result: Arrays, seed: int) -> Posterior:
        """Reads what `finish` returned."""

    @abstractmethod
    def hold_out(self, seed: int, fold: int = 0) -> HeldOut: ...

    @classmethod
    def fitted(cls, fit: Posterior, genes: np.ndarray) -> np.ndarray:
        """What the fit expects of the genes in these rows, as a dense cells x genes array."""
        return np.asarray(fit.cell_mean @ fit.gene_mean[genes].T)

    @classmethod
    @abstractmethod
    def residuals(
        cls, fit: Posterior, values: Matrix, genes: np.ndarray, sigma: "Matrix | float | None" = None
    ) -> np.ndarray:
        """(values - fitted) / SD for those genes. `sigma` has any SDs that the user stated."""


class FixedFactor(NamedTuple):
    option: str
    values: Floats
    pattern_names: list[str] | None
    is_of_count_model: bool
    """Whether the table is scaled as that model's are: each pattern's genes have one sum, or each cell's sum is 1."""

    @classmethod
    def read(cls, source: Any, names: Names, kind: str) -> Self:
        """Takes a row for each of `names`, which are of a "gene" or a "cell"."""
        what = f"fixed_{kind}s"
        # Under names that are in the index, every column of floats is a pattern, even one called "batch" or "total".
        is_plain = isinstance(source, pd.DataFrame) and source.index.inferred_type == "string"
        table = source if is_plain and all(each.kind == "f" for each in source.dtypes) else number_table(source, what)
        values = table.to_numpy(np.float64)[positions(table.index, len(table), names, what, kind)]
        bad = np.argwhere(~((values >= 0) & (values <= MAX_VALUE)))
        if bad.size:
            row, column = bad[0]
            raise InputError(
                f"{what} has {values[row, column]:g} for {kind} {names[int(row)]!r}, pattern"
                f" {table.columns[column]!r}. Weights must lie between 0 and {MAX_VALUE:g}."
            )
        if not values.any():
            raise InputError(f"{what} is zero for every {kind} of the data")
        sums = np.nansum(table.to_numpy(np.float64), axis=int(kind == "cell"))
        is_scaled = len(sums) > 1 and np.allclose(sums, 1 if kind == "cell" else sums.mean(), rtol=1e-3, atol=0)
        pattern_names = list(map(str, table.columns)) if are_real(table.columns) else None
        return cls(what, values.astype(np.float32, order="C"), pattern_names, bool(is_scaled))
