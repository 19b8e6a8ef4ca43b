"""What one chain found."""

from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt
import polars as pl

Floats: TypeAlias = npt.NDArray[np.float32]

MATRICES = {"cells": ("cell_mean", "cell_sd"), "genes": ("gene_mean", "gene_sd", "top_share")}
"""A posterior's matrices, under what their rows are. Each has a column for every pattern."""


class Snapshot(NamedTuple):
    """The two factors after `iteration` sweeps, counted through both phases."""

    iteration: int
    genes: Floats
    cells: Floats


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Posterior:
    model: str
    """The name of the noise model. "cogaps" is the published one, and "counts" suits counts."""
    gene_mean: Floats
    """Genes x patterns: the paper's A."""
    gene_sd: Floats
    """The standard deviation of each gene weight."""
    cell_mean: Floats
    """Cells x patterns: the paper's P, transposed."""
    cell_sd: Floats
    """The standard deviation of each cell weight."""
    top_share: Floats
    """Genes x patterns: the share of samples in which that pattern had the gene's largest weight."""
    misfit: float
    """How badly the mean weights fit the data, by the model's own measure. Lower is better."""
    trace: pl.DataFrame
    """The iteration, the misfit under the model's name for it, and any atom counts, at up to 250 points a phase."""
    seed: int
    """The seed that was given or drawn."""
    n_samples: int
    """How many samples the chain kept or, for the count model, how many refits of resampled cells it made."""
    snapshots: tuple[Snapshot, ...] = ()
    """Both factors at evenly spaced moments, if `n_snapshots` asked for them."""
    mean_queue_length: dict[str, float] = field(default_factory=dict)
    """The mean length of the queues of the "genes" and the "cells", if the queue sampler drew them."""
    sweeps_per_turn: int = 1
    """How often the sampler swept one factor before it turned to the other."""

    # Only the count model has the rest.
    settled: bool | None = None
    """Whether the cells' weights had stopped moving when the fit ended."""
    margins: Floats | None = None
    """What the fit would lose with each pattern, over what it lost with the best pattern that the search dropped."""
    cell_sizes: Floats | None = None
    """A cell's expected counts are its size, times its batch's effects, times `cell_mean @ gene_mean.T`."""
    gene_influence: Floats | None = None
    """The power to which each gene's likelihood was raised. It is zero for all but the variable genes."""
    gene_dispersion: Floats | None = None
    """The variance of each gene's residuals over its mean, which is 1 for Poisson counts."""
    batch_effects: Floats | None = None
    """Genes x batches: the factor by which a batch multiplies a gene's expression."""
    batch_codes: npt.NDArray[np.uint32] | None = None
    """The column of `batch_effects` that each cell has."""
    batch_names: tuple[str, ...] = ()
    """The names of those columns. Without a `batch_key` there are none, and all cells are in one batch."""
    refit_maps: Floats | None = None
    """For each refit of resampled cells, the matrix that turns the gene weights into its own. They are not saved."""
