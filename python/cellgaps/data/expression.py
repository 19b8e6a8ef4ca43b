"""The matrix that every function works on, with its names and its scale."""

from dataclasses import dataclass
from pathlib import Path
from typing import cast

import anndata
import numpy as np

from cellgaps.data.annotated import fresh_copy, layers_of
from cellgaps.data.names import Names
from cellgaps.data.sparse import Matrix, is_whole, to_csr


@dataclass(frozen=True)
class Expression:
    """A checked cells x genes matrix, with its annotations.

    `matrix` is CSR with sorted, distinct columns and no stored zeros. Its values are finite and positive, and are
    float32 unless the caller's were wider. It may share memory with the caller's data, so it is never written to.
    """

    matrix: Matrix
    annotations: anndata.AnnData
    """The input's obs, var, obsm and so on, under unique names. It may be the caller's object: do not use its X, and
    do not write to it."""
    source: Path | None = None
    """The file that the data came from, which no output may replace."""
    is_private: bool = False
    """Whether it was read here, so that no caller can change its layers and they need no copying."""

    @property
    def cell_names(self) -> Names:
        return cast(Names, self.annotations.obs_names)

    @property
    def gene_names(self) -> Names:
        return cast(Names, self.annotations.var_names)

    @property
    def holds_imputed_counts(self) -> bool:
        """Whether the values are whole numbers, but for those that a layer of `impute` marks as filled."""
        layers = self.annotations.layers
        marks = (layers[name] for name in layers_of(self.annotations) if name.endswith("_filled"))
        observed = (self.matrix - self.matrix.multiply(to_csr(filled)) for filled in marks if filled.dtype == np.bool_)
        return any(values.nnz and is_whole(values) for values in observed)

    def to_anndata(self, matrix: "Matrix | None" = None, *, layers: bool = False) -> anndata.AnnData:
        """A new AnnData with `matrix` as X and copies of the annotations, and if asked of the layers and `.raw`."""
        return fresh_copy(self.annotations, matrix, layers=layers, share=self.is_private)
