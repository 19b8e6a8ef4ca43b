"""From the patterns that a chain found among the variable genes to the weights of every gene and cell."""

from collections.abc import Collection
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from cellgaps import _native
from cellgaps.cogaps.counts.batches import Batches
from cellgaps.cogaps.posterior import Floats, Posterior
from cellgaps.data.sparse import Matrix, cell_totals, to_native


class Profiles(NamedTuple):
    """What the model holds for each gene."""

    gene_mean: Floats
    gene_sd: Floats
    batch_effects: Floats
    gene_dispersion: Floats

    @classmethod
    def of(cls, fit: Posterior) -> Self:
        return cls(*(getattr(fit, name) for name in cls._fields))

    @classmethod
    def known(cls, genes: Floats, effects: Floats | None, n_batches: int) -> Self:
        ones = np.ones((len(genes), n_batches), np.float32)
        return cls(genes, 0 * genes, ones if effects is None else effects, ones[:, 0])

    def sizes(self, counts: Matrix, shares: Floats, codes: np.ndarray) -> Floats:
        """The factor by which each cell's mix of profiles reaches its total."""
        by_batch = np.einsum("gb,gk->bk", self.batch_effects, self.gene_mean, dtype=np.float64)
        expected = (shares * by_batch[codes]).sum(axis=1)
        return np.asarray(cell_totals(counts) / np.where(expected > 0, expected, np.inf), np.float32)


class CellWeights(NamedTuple):
    cell_mean: Floats
    cell_sd: Floats
    cell_sizes: Floats
    deviances: np.ndarray


def learn_profiles(
    counts: Matrix, loadings: Floats, maps: Floats, batches: Batches, job: _native.Job
) -> tuple[Profiles, Floats]:
    """Fits every gene to a chain's `loadings`, and scales each pattern to the median library size.

    The chain's `maps` from its patterns to those of its refits are returned for this scale, and widen the SDs.
    """
    totals = cell_totals(counts).astype(np.float32)
    # The chain saw only the variable genes, which make up more of some patterns than of others.
    as_one_gene = to_native(sp.csr_matrix(totals[:, None]))
    [molecules] = _native.fit_genes(job, as_one_gene, loadings, Batches.without_effects(0 * batches.codes), None)[0]
    found = Profiles(
        *_native.fit_genes(
            job, to_native(counts), by_library_size(loadings * molecules, totals, batches), batches, None
        )
    )
    scales = np.median(totals[totals > 0]) / found.gene_mean.sum(axis=0, dtype=np.float64)
    means, to_final = found.gene_mean * scales, scales / molecules
    maps = maps * to_final / to_final[:, None]
    maps = maps / maps.sum(axis=1, keepdims=True)
    shared = sum(np.square(means @ each - means) for each in maps) / max(len(maps), 1)
    sds = np.sqrt(np.square(found.gene_sd * scales) + shared)
    return found._replace(gene_mean=means.astype(np.float32), gene_sd=sds.astype(np.float32)), maps.astype(np.float32)


def by_library_size(loadings: Floats, totals: np.ndarray, batches: Batches) -> Floats:
    """Scales each cell to its total, which is surer than its sum of loadings. A batch keeps its overall level."""
    sums = loadings.sum(axis=1)
    levels = batches.sums(sums) / batches.sums(totals).clip(min=1e-30)
    return np.asarray(loadings * (totals * levels[batches.codes] / sums.clip(min=1e-30))[:, None], np.float32)


def weigh_cells(
    profiles: Profiles, influence: Floats, maps: Collection[Floats], job: _native.Job, counts: Matrix, codes: np.ndarray
) -> CellWeights:
    """Any block of cells gives the bits that it would have among others. `codes` are their batches."""
    genes, effects = profiles.gene_mean, profiles.batch_effects
    batches = Batches.without_effects(codes, effects.shape[1])
    shares, sds, deviances = _native.weigh_cells(job, to_native(counts), influence, genes, effects, batches)
    variances = np.square(sds)
    for each in maps:  # Where the patterns move by a map, the shares that keep a cell in place move by its inverse.
        variances += np.square(np.einsum("ck,jk->cj", shares, np.linalg.pinv(each)) - shares) / len(maps)
    return CellWeights(shares, np.sqrt(variances).clip(max=0.5), profiles.sizes(counts, shares, codes), deviances)


def top_shares(means: Floats, sds: Floats) -> Floats:
    """The share of normal draws in which each pattern has the gene's largest weight."""
    shares, n_draws, genes = np.zeros_like(means), 64, np.flatnonzero(means.any(axis=1))
    means, sds = means[genes], sds[genes]
    for draw in np.random.default_rng(0).standard_normal((n_draws, means.shape[1]), np.float32):
        shares[genes, (means + sds * draw).argmax(axis=1)] += 1 / n_draws
    return shares
