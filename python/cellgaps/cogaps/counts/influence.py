"""Chooses the genes that decide the patterns, and how much each counts."""

import numpy as np

from cellgaps import _native
from cellgaps.cogaps.counts.batches import Batches
from cellgaps.cogaps.posterior import Floats
from cellgaps.data.sparse import Matrix, cell_totals, with_values

N_VARIABLE_GENES = 3000
_MIN_CELLS = 10
_EXCESS_POWER = 0.75
"""A gene's variance beyond the usual is partly signal, so it is discounted by a power under 1."""
_FAINT_MEAN, _FAINT_PENALTY = 0.05, 0.2
"""Genes with a lower mean look variable by chance, so they must vary more to be chosen."""


def gene_influence(counts: Matrix, batches: Batches, *, picks: bool, keeps_unseen: bool = False) -> Floats:
    """The power to which each gene's likelihood is raised. With `picks`, it is zero for all but the variable genes.

    It is about the inverse of the gene's dispersion, so that one burst of a gene counts as about one observation.
    A gene without counts has none, unless `keeps_unseen`: among fixed patterns, its absence is evidence too.
    """
    n_cells, squares = counts.shape[0], with_values(counts, np.square(counts.data))
    mean, fano = _moments(counts, squares, batches)
    n_seen = np.ones(n_cells, np.float32) @ with_values(counts, np.ones(counts.nnz, np.float32))
    is_seen = n_seen >= min(_MIN_CELLS, max(n_cells // 20, 1), n_seen.max())
    usual = _usual_fano(mean, fano, is_seen)

    sums, sums_of_squares = (batches.sums(values).sum(axis=0) + 1e-9 for values in (counts, squares))
    burst = np.maximum(sums_of_squares / sums, 1 + sums / n_cells)
    noise = usual.clip(1, burst)
    influence = (burst / noise) ** -_EXCESS_POWER / noise
    influence[n_seen == 0] *= keeps_unseen
    if picks:
        excess = np.log(fano / usual) + _FAINT_PENALTY * np.log(mean / (mean + _FAINT_MEAN))
        ranked = np.argsort(-np.where(is_seen, excess, -np.inf), kind="stable")
        influence[ranked[min(N_VARIABLE_GENES, is_seen.sum()) :]] = 0
    return np.asarray(influence, np.float32)


def _moments(counts: Matrix, squares: Matrix, batches: Batches) -> tuple[np.ndarray, np.ndarray]:
    """Each gene's mean and Fano factor in a cell of median size, less what bounded batch effects explain."""
    totals = cell_totals(counts)
    sizes = totals / np.median(totals[totals > 0])
    observed, exposure = batches.sums(counts), batches.sums(sizes)[:, None]
    mean = (observed.sum(axis=0) + 1e-9) / exposure.sum()
    bounds = np.exp(_native.MAX_BATCH_SPREADS * batches.spreads)[:, None]
    effects = ((observed + 1) / (exposure * mean + 1)).clip(1 / bounds, bounds)
    scatter = batches.sums(squares, 1 / np.where(sizes > 0, sizes, 1)) / effects
    scatter += mean * (mean * exposure * effects - 2 * observed)
    return mean, scatter.sum(axis=0).clip(min=1e-9) / len(sizes) / mean


def _usual_fano(mean: np.ndarray, fano: np.ndarray, is_seen: np.ndarray) -> np.ndarray:
    """The median Fano factor of genes with about each gene's mean. Past the last bin it grows almost with the mean."""
    order = np.flatnonzero(is_seen)[np.argsort(mean[is_seen], kind="stable")]
    bins = np.array_split(order, np.clip(len(order) // 100, 1, 30))
    means, fanos = (np.array([np.median(values[genes]) for genes in bins]) for values in (mean, fano))
    beyond = max(fanos[-1] - 1, 0) * ((mean / means[-1]).clip(min=1) ** 0.8 - 1)
    return np.asarray(np.exp(np.interp(np.log(mean), np.log(means), np.log(fanos))) + beyond)
