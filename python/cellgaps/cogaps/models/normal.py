"""The published model: each value is normal around the factors' product, with an SD, σ, that is known."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import isqrt
from numbers import Real
from typing import Any, Self, cast

import numpy as np
import numpy.typing as npt
import polars as pl
import scipy.sparse as sp

from cellgaps import _native
from cellgaps.cogaps.posterior import Floats, Posterior, Snapshot
from cellgaps.cogaps.problem import MAX_VALUE, Arrays, HeldOut, Problem
from cellgaps.cogaps.settings import NormalSettings, Settings
from cellgaps.data.expression import Expression
from cellgaps.data.rows import InMemory
from cellgaps.data.sparse import Matrix, to_native, with_values
from cellgaps.errors import InputError
from cellgaps.io.side.numbers import aligned_matrix
from cellgaps.options import number
from cellgaps.running.checkpoint import fingerprint

MIN_SIGMA = 1e-8
"""Down to this, 1/σ² stays far inside single precision."""
_SIGMA_OF_ZERO = 0.1
_CELLS_PER_SQUARED_SHARD = 2048
_SNAPSHOT_FIELDS = ("snapshot_iterations", "snapshot_genes", "snapshot_cells")


def shard_count(n_cells: int) -> int:
    """How many runs of cells `blocks` sums apart, here or on workers. The shape alone decides, as bits depend on it.

    More shards can use more workers, but each sends the caller its sums, so they grow only as the root of the cells.
    """
    return 1 << max(isqrt(n_cells // _CELLS_PER_SQUARED_SHARD).bit_length() - 1, 0)


def sigma_of(values: Any, stated: Any = 0) -> np.ndarray:
    """σ is what the user stated, where that is not zero, and otherwise max(0.1 x value, 0.1)."""
    return np.asarray(np.where(stated > 0, stated, np.float32(_SIGMA_OF_ZERO) * np.maximum(values, 1)))


@dataclass(frozen=True)
class NormalProblem(Problem):
    model = "cogaps"
    misfit_name = "chi_square"
    trace_columns = ("iteration", "atoms_genes", "atoms_cells", misfit_name)
    settings_kind = NormalSettings

    weights: Floats | None = None
    """If σ was stated, this has 1/σ² for each stored entry of the matrix, which may then include zeros."""
    base_sigma: float | None = None
    """σ of the entries that are not stored, if one number was stated for all."""

    def __post_init__(self) -> None:
        largest = self._largest_value()
        if largest == 0:
            raise InputError("nothing is left to fit: every chosen gene is zero, or has infinite uncertainty")
        if largest > MAX_VALUE:
            raise InputError(
                f"the largest value, {largest:g}, is past the limit of {MAX_VALUE:g}: use transform='log1p'"
            )

    def _largest_value(self) -> float:
        return float(self.matrix.data.max(initial=0, where=True if self.weights is None else self.weights > 0))

    def with_one_sigma(self, sigma: float) -> Self:
        return replace(self, weights=np.full(self.matrix.nnz, sigma**-2, np.float32), base_sigma=sigma)

    @property
    def _stretch(self) -> np.float32:
        """The core takes σ of an entry that is not stored to be 0.1. For another σ, it is given the data times this
        squared, and each factor times this, which leaves the likelihood and the prior as they were."""
        return np.float32(np.sqrt(_SIGMA_OF_ZERO / (self.base_sigma or _SIGMA_OF_ZERO)))

    def with_uncertainty(self, sigma: Matrix) -> Self:
        """Takes σ from the stored entries of `sigma`. The others keep the default."""
        # As the imaginary part, σ joins the data in one sparse sum that keeps the entries of both.
        imaginary = sigma.astype(np.complex64)
        imaginary.data.real, imaginary.data.imag = 0, sigma.data
        both = self.matrix.astype(np.float32) + imaginary
        both.sort_indices()
        values = both.data.real.astype(np.float32)
        weights = np.square(1 / sigma_of(values, both.data.imag))
        return replace(self, matrix=sp.csr_matrix((values, both.indices, both.indptr), both.shape), weights=weights)

    def _stated_sigma(self) -> Matrix:
        if self.weights is None:
            return sp.csr_matrix(([], ([], [])), self.matrix.shape, np.float32)
        with np.errstate(divide="ignore"):
            return with_values(self.matrix, self.weights**-0.5)

    def is_counted(self) -> npt.NDArray[np.bool_]:
        return super().is_counted() if self.weights is None else self.weights > 0

    def fingerprints(self) -> dict[str, str]:
        return super().fingerprints() | ({} if self.weights is None else {"uncertainty": fingerprint(self.weights)})

    def part(self, take: Callable[[np.ndarray], Matrix]) -> Self:
        weights = None if self.weights is None else take(self.weights).data
        return replace(self, matrix=take(self.matrix.data), weights=weights)

    def bytes_to_run(self, settings: Settings) -> int:
        for_weights = sum(self.matrix.shape) * settings.n_patterns * (82 + 4 * settings.n_snapshots)
        for_queue = 6 * (isinstance(settings, NormalSettings) and settings.sampler == "queue")
        return self.matrix.nnz * ((16 if self.weights is None else 24) + for_queue) + for_weights

    @property
    def n_shards(self) -> int:
        return shard_count(self.matrix.shape[0])

    def start(self, settings: Settings, seed: int, job: _native.Job) -> _native.Chain:
        matrix, weights = self._data_for_core()
        return _native.Chain(job, to_native(matrix), weights, self.fixed_for_core(), settings, seed, self.n_shards)

    def for_workers(self, spans: Sequence[range]) -> Iterator[tuple[object, Floats | None]]:
        """For each run of cells, its blocks of rows as the argument of a task, and their weights."""
        matrix, weights = self._data_for_core()
        for cells in spans:
            entries = slice(matrix.indptr[cells.start], matrix.indptr[cells.stop])
            yield [InMemory(matrix).read(cells)], None if weights is None else weights[entries]

    def fixed_for_core(self) -> list[Floats | None]:
        fixed = self.fixed_genes, self.fixed_cells
        return [None if factor is None else factor.ravel() * self._stretch for factor in fixed]

    def _data_for_core(self) -> tuple[Matrix, Floats | None]:
        if not self.base_sigma or self.weights is None:
            return self.matrix, self.weights
        weights = np.where(self.weights > 0, np.float32(_SIGMA_OF_ZERO**-2), np.float32(0))
        return with_values(self.matrix, self.matrix.data * self._stretch**2), weights

    def finish(self, chain: Any, job: _native.Job) -> Arrays:
        fields: dict[str, Any] = chain.fit(job)
        for name in self._fixed_fields():  # The many parts of one problem would each return a copy.
            del fields[name]
        # A free fit's cell weights are scaled to a largest of 1, so its gene weights hold all of the stretch.
        genes, cells = (self._stretch**2, np.float32(1)) if self.is_free else (self._stretch, self._stretch)
        for name in fields.keys() & {"gene_mean", "gene_sd", "cell_mean", "cell_sd"}:
            fields[name] /= genes if name.startswith("gene") else cells
        snapshots = [(at, of_genes / genes, of_cells / cells) for at, of_genes, of_cells in fields.pop("snapshots")]
        fields |= {name: [at[place] for at in snapshots] for place, name in enumerate(_SNAPSHOT_FIELDS)}
        fields["mean_queue_length"] = np.array(fields["mean_queue_length"], np.float64)
        fields["trace"] = np.array(fields["trace"], "i8,i8,i8,f8")
        return {name: np.asarray(value) for name, value in fields.items()}

    def posterior(self, result: Arrays, seed: int) -> Posterior:
        fields: dict[str, Any] = {name: array if array.ndim else array.item() for name, array in result.items()}
        iterations, genes, cells = map(fields.pop, _SNAPSHOT_FIELDS)
        lengths = zip(("genes", "cells"), fields["mean_queue_length"].tolist(), strict=True)
        fields |= self._fixed_fields()
        fields |= {
            "misfit": fields.pop(self.misfit_name),
            "trace": pl.DataFrame(fields["trace"].tolist(), self.trace_columns, orient="row"),
            "snapshots": tuple(map(Snapshot, iterations.tolist(), genes, cells)),
            "mean_queue_length": {side: length for side, length in lengths if not np.isnan(length)},
        }
        return Posterior(**fields, model=self.model, seed=seed)

    def _fixed_fields(self) -> Arrays:
        for side, factor in (("gene", self.fixed_genes), ("cell", self.fixed_cells)):
            if factor is not None:
                return {f"{side}_mean": factor, f"{side}_sd": np.zeros(factor.shape, np.float32)}
        return {}

    def hold_out(self, seed: int, fold: int = 0) -> HeldOut:
        """Hides entries by an infinite σ. Their squared errors are weighted only if the user stated σ."""
        stated, (cells, genes) = self._stated_sigma(), held_out_entries(self.matrix.shape, seed)
        values, sigma = (np.ravel(each[cells, genes]).astype(np.float64) for each in (self.matrix, stated))
        weights = np.ones(len(values)) if self.weights is None or self.base_sigma else sigma_of(values, sigma) ** -2.0
        if not weights.any():
            raise InputError("nearly every entry has infinite uncertainty, so none could be held out")

        def errors(cell_weights: np.ndarray, gene_weights: np.ndarray) -> np.ndarray:
            chunks = np.array_split(np.arange(len(values)), 16)
            parts = [np.einsum("ik,ik->i", cell_weights[cells[at]], gene_weights[genes[at]]) for at in chunks]
            # Predictions are cut at the largest value, since a weight that rested on hidden entries can be anything.
            fitted = np.minimum(np.concatenate(parts), self.matrix.data.max(), dtype=np.float64)
            # The default σ makes every fit of counts run low. Surplus patterns lessen that bias without finding
            # anything, so the predictions pass through their best straight line, which takes that reward away.
            x, y = (each - np.average(each, weights=weights) for each in (fitted, values))
            slope = np.sum(weights * x * y) / (np.sum(weights * x * x) or 1)
            return np.asarray(weights * (y - max(slope, 0) * x) ** 2)

        infinite = sp.csr_matrix((np.full(len(values), np.inf, np.float32), (cells, genes)), self.matrix.shape)
        training = self.with_uncertainty(infinite + stated)
        seen = with_values(training.matrix, training.matrix.data * training.is_counted())
        by_cell, by_gene = (np.asarray(seen.sum(axis, np.float64)).reshape(-1, 1) for axis in (1, 0))
        without_patterns = float(errors(by_cell / by_cell.sum(), by_gene).mean())
        return HeldOut(training, lambda fit: errors(fit.cell_mean, fit.gene_mean), without_patterns)

    @classmethod
    def residuals(
        cls, fit: Posterior, values: Matrix, genes: np.ndarray, sigma: "Matrix | float | None" = None
    ) -> np.ndarray:
        dense = values.toarray().astype(np.float32, copy=False)
        return np.asarray(
            (dense - cls.fitted(fit, genes))
            / sigma_of(dense, sigma if isinstance(sigma, float) else 0 if sigma is None else sigma.toarray())
        )


def held_out_entries(shape: tuple[int, int], seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The cells and the genes of 5% of the entries, zeros included, and of at most a million."""
    if (size := shape[0] * shape[1]) < 200:
        raise InputError(f"{size} values are too few to choose from: 200 are needed")
    places = np.random.default_rng(seed).choice(size, min(int(0.05 * size), 10**6), replace=False)
    return np.divmod(np.sort(places), shape[1])


def read_uncertainty(source: Any, expression: Expression) -> Matrix:
    """σ for the cells and genes of `expression`, stored wherever it may differ from the default."""
    cells, genes = expression.cell_names, expression.gene_names
    sigma: Matrix
    if sp.issparse(source):
        sigma = sp.csr_matrix(cast(Matrix, source), dtype=np.float32, copy=True)
        if sigma.shape != expression.matrix.shape:
            raise InputError(f"uncertainty has the shape {sigma.shape}, and the data {expression.matrix.shape}")
        sigma.sum_duplicates()
        sigma.eliminate_zeros()
    else:
        dense = aligned_matrix(source, cells, genes, "uncertainty")
        listed = dense != sigma_of(np.float32(0))
        listed[expression.matrix.nonzero()] = True
        sigma = sp.csr_matrix(listed, dtype=np.float32)
        sigma.data = dense[listed]
    bad = np.flatnonzero(~(sigma.data >= MIN_SIGMA))
    if bad.size:
        cell, gene = cells[int(np.searchsorted(sigma.indptr, bad[0], "right")) - 1], genes[int(sigma.indices[bad[0]])]
        raise InputError(
            f"the uncertainty for cell {cell!r}, gene {gene!r} is {sigma.data[bad[0]]:g}."
            f" It must be at least {MIN_SIGMA:g}, or infinite to ignore the entry."
        )
    return sigma


def as_one_sigma(source: Any) -> float | None:
    """The `uncertainty`, if it is one number. The command line gives that as text."""
    if isinstance(source, str):
        with suppress(ValueError):
            source = float(source)
    return number("uncertainty", source, MIN_SIGMA, MAX_VALUE) if isinstance(source, Real) else None
