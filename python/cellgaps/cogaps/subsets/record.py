"""What a factorization in subsets keeps of its first pass."""

from dataclasses import dataclass

import polars as pl

from cellgaps.cogaps.posterior import Floats
from cellgaps.cogaps.settings import Axis
from cellgaps.cogaps.subsets.split import Members


@dataclass(frozen=True, eq=False, repr=False)
class Subsets:
    """Subsets, patterns and clusters are counted from 0."""

    split: Axis
    sets: list[Members]
    """The positions, among the result's cells or genes, of each subset's members."""
    first_pass: Floats
    """The side that was not split, with a column for each pattern of each subset."""
    matches: pl.DataFrame
    """For each column of `first_pass`: its `subset`, its `pattern` there, its `cluster`, its `correlation` with the
    cluster's mean, and whether it was `empty`. Cluster i became the result's pattern i, and those past the last pattern
    were dropped. An empty pattern is in cluster −1."""
    consensus: Floats
    """The clusters' weighted means, which the second pass held fixed, in the order of the result's patterns."""

    def __repr__(self) -> str:
        return f"Subsets({len(self.sets)} of the {self.split})"
