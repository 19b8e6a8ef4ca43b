"""The matrix that every function works on, with its names and its scale."""

import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import cast

import anndata
import numpy as np

from cellgaps.data.annotated import fresh_copy
from cellgaps.data.judgement import judge
from cellgaps.data.names import Names
from cellgaps.data.rows import InMemory, RowBlocks
from cellgaps.data.scale import Scale, ScaleName, check_logarithm
from cellgaps.data.sparse import Matrix, with_values

log = logging.getLogger("cellgaps")


@dataclass(frozen=True)
class Expression:
    """A checked cells x genes matrix, with its annotations.

    The matrix is CSR with sorted, distinct columns and no stored zeros. Its values are finite and positive, and are
    float32 unless the caller's were wider. It may share memory with the caller's data, so it is never written to.
    """

    values: "Matrix | RowBlocks"
    """The matrix, or the way to read one that is not in memory."""
    annotations: anndata.AnnData
    """The input's obs, var, obsm and so on, under unique names. It may be the caller's object: do not use its X, and
    do not write to it."""
    source: Path | None = None
    """The file that the data came from, which no output may replace."""
    is_private: bool = False
    """Whether it was read here, so that no caller can change its layers and they need no copying."""
    layer: str | None = None
    stated_scale: ScaleName = "auto"

    @property
    def cell_names(self) -> Names:
        return cast(Names, self.annotations.obs_names)

    @property
    def gene_names(self) -> Names:
        return cast(Names, self.annotations.var_names)

    @property
    def rows(self) -> RowBlocks:
        return self.values if isinstance(self.values, RowBlocks) else RowBlocks.of(InMemory(self.values))

    @cached_property
    def matrix(self) -> Matrix:
        """All the values in memory. Work that must scale past that goes through `rows`."""
        return self.rows.whole()

    @cached_property
    def scale(self) -> Scale:
        """What the values are. It raises `InputError` where the evidence is mixed."""
        scale = judge(self.rows, self.stated_scale, self.annotations.uns, self.layer)
        log.info("taking the values as %s", scale)
        return scale

    @property
    def log_base(self) -> float | None:
        """The base if the values are logarithms, and otherwise None. An unknown base raises `InputError`."""
        if self.scale.kind != "log":
            return None
        base = self.scale.known_base()
        check_logarithm(max(block.data.max(initial=0) for block in self.rows), base)  # the sample may have missed it
        return self.scale.base

    @cached_property
    def counts(self) -> "Matrix | None":
        """The matrix if it holds counts, whole or not, or else any counts that plainly lie behind it."""
        if not self.scale.holds_counts:
            return None
        if self.scale.kind == "counts":
            return self.matrix
        return with_values(self.matrix, np.concatenate([self.scale.counts(block).data for block in self.rows]))

    def to_anndata(self, matrix: "Matrix | None" = None, *, layers: bool = False, load: bool = True) -> anndata.AnnData:
        """A new AnnData with `matrix` as X and copies of the annotations, and if asked of the layers and `.raw`."""
        return fresh_copy(self.annotations, matrix, layers=layers, share=self.is_private, load=load)
