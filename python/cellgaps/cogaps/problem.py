"""What a chain is fitted to: the data under a noise model, and any factor that is held fixed."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np
import numpy.typing as npt

from cellgaps import _native
from cellgaps.cogaps.posterior import Floats, Posterior
from cellgaps.cogaps.settings import Settings
from cellgaps.data.names import Names, are_real, positions
from cellgaps.data.sparse import Matrix
from cellgaps.errors import InputError
from cellgaps.io.side.numbers import number_table
from cellgaps.running.checkpoint import fingerprint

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


@dataclass(frozen=True)
class Problem(ABC):
    """Each noise model is a subclass, in `models`. Chains, diagnostics, residuals and the K sweep ask only this."""

    model: ClassVar[str]
    misfit_name: ClassVar[str]
    """What users know the model's misfit as, in the trace, in tables and in files."""
    trace_columns: ClassVar[tuple[str, ...]]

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

    def fingerprints(self) -> dict[str, str]:
        matrix, fixed = self.matrix, {"fixed_genes": self.fixed_genes, "fixed_cells": self.fixed_cells}
        layout = np.array(matrix.shape), matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False)
        return {"data": fingerprint(*layout) + self.origin} | {
            name: fingerprint(factor) for name, factor in fixed.items() if factor is not None
        }

    @abstractmethod
    def part(self, take: Callable[[np.ndarray], Matrix]) -> Self:
        """The problem of a subset. `take` lays out a value for each stored entry, and returns the subset's."""

    @abstractmethod
    def bytes_to_run(self, settings: Settings) -> int: ...

    @abstractmethod
    def start(self, settings: Settings, seed: int, job: _native.Job) -> _native.Chain:
        """A new chain in the Rust core. Every model's has the same methods."""

    @abstractmethod
    def finish(self, chain: _native.Chain, job: _native.Job) -> Arrays:
        """A finished chain's result. Plain arrays suit a checkpoint, and a forked worker, in which Polars may hang."""

    @abstractmethod
    def posterior(self, result: Arrays, seed: int) -> Posterior:
        """Reads what `finish` returned."""

    @abstractmethod
    def hold_out(self, seed: int) -> HeldOut: ...

    @abstractmethod
    def residuals(self, fit: Posterior, genes: np.ndarray) -> np.ndarray:
        """(data - fit) / SD for the genes at these columns, as a dense cells x genes array."""


def read_fixed(source: Any, names: Names, what: str, kind: str) -> tuple[Floats, list[str] | None]:
    """A factor with a row for each of the genes or cells in `names`, and its patterns' names if it has any."""
    table = number_table(source, what)
    values = table.to_numpy()[positions(table.index, len(table), names, what, kind)]
    bad = np.argwhere(~((values >= 0) & (values <= MAX_VALUE)))
    if bad.size:
        row, column = bad[0]
        raise InputError(
            f"{what} has {values[row, column]:g} for {kind} {names[int(row)]!r}, pattern {table.columns[column]!r}."
            f" Weights must lie between 0 and {MAX_VALUE:g}."
        )
    if not values.any():
        raise InputError(f"{what} is zero for every {kind} of the data")
    return values.astype(np.float32, order="C"), list(map(str, table.columns)) if are_real(table.columns) else None
