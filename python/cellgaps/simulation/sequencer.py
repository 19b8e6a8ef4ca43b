"""The measurement of a simulated population: biological variation, Poisson counts and dropout, a block at a time."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import scipy.sparse as sp

from cellgaps.data.sparse import Matrix
from cellgaps.errors import InputError
from cellgaps.simulation.design import DEFAULT_DROPOUT
from cellgaps.simulation.population import Population

BLOCK_ENTRIES = 2**19
CALIBRATION_ENTRIES = 2**18


Floats = npt.NDArray[np.float32]


class Counts(NamedTuple):
    observed: Matrix
    truth: "Matrix | None"


class Sequencer:
    """Each block of cells has its own random stream, so the counts do not depend on the number of threads."""

    def __init__(self, population: Population, seed: int) -> None:
        self.population, self.design, self.seed = population, population.design, seed
        self.midpoint = self._calibrate()

    def blocks(self, threads: int, truth: bool) -> Iterator[Counts]:
        rows = max(1, BLOCK_ENTRIES // self.design.n_genes)
        slices = [slice(start, start + rows) for start in range(0, self.design.n_cells, rows)]
        ahead = 4 * threads  # bounds the memory when the consumer is slower
        with ThreadPoolExecutor(threads) as pool:
            for first in range(0, len(slices), ahead):
                yield from pool.map(lambda cells: self._block(cells, truth), slices[first : first + ahead])

    def _gammas(self, cells: slice) -> tuple[Floats, Floats]:
        """The shape and scale of the distribution of each entry's Poisson rate."""
        means = np.maximum(self.population.expected(cells), np.float32(1e-20))
        bcv = (float(self.design.bcv) + 1 / np.sqrt(means)) * self.population.dispersion_scale.astype(np.float32)
        variance = np.square(bcv).ravel()
        return np.reciprocal(variance), means.ravel() * variance

    def _drop_chance(self, rates: Floats, midpoint: float) -> Floats:
        logit = float(self.design.dropout_shape) * (np.log(np.maximum(rates, np.float32(1e-30))) - midpoint)
        return np.asarray(0.5 + 0.5 * np.tanh(logit / 2))

    def _block(self, cells: slice, truth: bool) -> Counts:
        rng = np.random.default_rng([self.seed, 2, cells.start])
        shape, scale = self._gammas(cells)
        # Gamma and Poisson draws are slow, so zeros get none. Let molecules arrive over a unit of time: the first comes
        # after t with chance (1 + scale t)^-shape, and given t the rate is Gamma(shape + 1, scale / that base).
        waits = rng.standard_exponential(len(shape), dtype=np.float32) / shape
        seen = np.flatnonzero(waits < np.log1p(scale))
        shape, scale, base = shape[seen], scale[seen], np.exp(waits[seen])
        rates = rng.standard_gamma(shape + 1, dtype=np.float32) * scale / base
        later = rates * np.maximum(1 - (base - 1) / scale, 0)
        dropped = rng.random(len(seen), dtype=np.float32) < self._drop_chance(rates, self.midpoint)
        kept, size = np.flatnonzero(~dropped), (len(waits) // self.design.n_genes, self.design.n_genes)
        counts = np.ones_like(rates)
        counts[kept] += rng.poisson(later[kept])
        if truth:  # drawn last, so that the observed counts are the same without it
            counts[dropped] += rng.poisson(later[dropped])
        return Counts(_sparse(seen[kept], counts[kept], size), _sparse(seen, counts, size) if truth else None)

    def _calibrate(self) -> float:
        """The midpoint of the logistic dropout curve that loses the share of entries asked for."""
        design = self.design
        if design.dropout == 0:
            return -np.inf
        sample = slice(0, max(100, CALIBRATION_ENTRIES // design.n_genes))
        shape, scale = self._gammas(sample)
        rates = np.random.default_rng([self.seed, 1]).standard_gamma(shape, dtype=np.float32) * scale
        size, rates = rates.size, rates[rates > 1e-6]
        seen = -np.expm1(-rates)
        if design.zeros is None:
            lost = seen.sum() * (DEFAULT_DROPOUT if design.dropout is None else design.dropout)
        elif (lost := seen.sum() - (1 - design.zeros) * size) < 0:
            raise InputError(
                f"zeros={design.zeros:g} is out of reach: {1 - seen.sum() / size:.1%} of the counts are zero before "
                "any dropout. Raise library_size"
            )
        low, high = -100.0, 100.0
        while high - low > 1e-3:
            middle = (low + high) / 2
            low, high = (middle, high) if (seen * self._drop_chance(rates, middle)).sum() < lost else (low, middle)
        return low


def _sparse(positions: npt.NDArray[np.intp], values: Floats, shape: tuple[int, int]) -> Matrix:
    rows, columns = shape
    offsets = np.searchsorted(positions, np.arange(rows + 1) * columns).astype(np.int32)
    return sp.csr_matrix((values, positions.astype(np.int32) % columns, offsets), shape=(rows, columns))
