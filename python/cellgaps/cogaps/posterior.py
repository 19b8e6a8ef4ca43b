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
    """The name of the noise model. "cogaps" is the published one."""
    gene_mean: Floats
    """Genes x patterns: the paper's A."""
    gene_sd: Floats
    cell_mean: Floats
    """Cells x patterns: the paper's P, transposed."""
    cell_sd: Floats
    top_share: Floats
    """Genes x patterns: the share of samples in which that pattern had the gene's largest weight."""
    misfit: float
    """How badly the mean weights fit the data, by the model's own measure. Lower is better."""
    trace: pl.DataFrame
    """The iteration, the misfit under the model's name for it, and any atom counts, at up to 250 points a phase."""
    seed: int
    n_samples: int
    snapshots: tuple[Snapshot, ...] = ()
    mean_queue_length: dict[str, float] = field(default_factory=dict)
    """The mean length of the queues of the "genes" and the "cells", if the queue sampler drew them."""
    sweeps_per_turn: int = 1
