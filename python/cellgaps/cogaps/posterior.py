"""What one chain found."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import polars as pl

from cellgaps.cogaps.problem import Floats

_TRACE_SCHEMA = {"iteration": pl.Int64, "atoms_genes": pl.Int64, "atoms_cells": pl.Int64, "chi_square": pl.Float64}


class Snapshot(NamedTuple):
    """The two factors after `iteration` sweeps, counted through both phases."""

    iteration: int
    genes: Floats
    cells: Floats


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    gene_mean: Floats
    """Genes x patterns: the paper's A."""
    gene_sd: Floats
    cell_mean: Floats
    """Cells x patterns: the paper's P, transposed."""
    cell_sd: Floats
    top_share: Floats
    """Genes x patterns: the share of samples in which that pattern had the gene's largest weight."""
    chi_square: float
    """Of `cell_mean @ gene_mean.T` against the transformed data."""
    trace: pl.DataFrame
    """iteration, atoms_genes, atoms_cells and chi_square, at up to 250 points of each phase."""
    snapshots: tuple[Snapshot, ...]
    n_samples: int
    mean_queue_length: dict[str, float]
    """For "genes" and "cells", if the queue sampled them."""
    seed: int
    sweeps_per_turn: int

    @classmethod
    def from_native(cls, fields: dict[str, Any], seed: int, sweeps_per_turn: int) -> Self:
        lengths = zip(("genes", "cells"), fields["mean_queue_length"], strict=True)
        converted: dict[str, Any] = {
            "trace": pl.DataFrame(fields["trace"], _TRACE_SCHEMA, orient="row"),
            "snapshots": tuple(map(Snapshot._make, fields["snapshots"])),
            "mean_queue_length": {side: length for side, length in lengths if length is not None},
        }
        return cls(**fields | converted, seed=seed, sweeps_per_turn=sweeps_per_turn)
