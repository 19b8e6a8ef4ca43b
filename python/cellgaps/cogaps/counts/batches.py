"""Whether batches differ at all, and how far. The Rust core then learns each gene's effects within those bounds."""

from typing import NamedTuple, Self

import numpy as np
import numpy.typing as npt
import scipy.sparse as sp
from scipy.special import chdtrc

from cellgaps.cogaps.posterior import Floats
from cellgaps.data.sparse import Matrix, cell_totals

MAX_BATCHES = 1000
_SIGNIFICANCE = 1e-4
_TESTED_GENES, _TESTED_CELLS = 500, 5000
_WELL_MEASURED = 20
"""The counts that a batch must expect of a gene for their ratio to say something of its effect."""
_MAX_SPREAD = 1.5


class Batches(NamedTuple):
    codes: npt.NDArray[np.uint32]
    """The batch of each cell, counted from zero."""
    spreads: Floats
    """For each batch, the SD over genes of the logarithm of its effects. Zero means that it has none."""

    @classmethod
    def without_effects(cls, codes: npt.NDArray[np.integer], count: int = 1) -> Self:
        return cls(codes.astype(np.uint32), np.zeros(count, np.float32))

    def of_cells(self, cells: np.ndarray | slice) -> Self:
        return self._replace(codes=np.ascontiguousarray(self.codes[cells]))

    def in_effect(self) -> Self:
        """Batches without effects as one, so that their labels change no bit of a fit."""
        return self if self.spreads.any() else self.without_effects(np.zeros_like(self.codes))

    def sums(self, values: "Matrix | np.ndarray", weights: np.ndarray | float = 1) -> np.ndarray:
        """The weighted sum of each batch's rows of `values`."""
        n_cells = len(self.codes)
        entries = np.broadcast_to(weights, n_cells).astype(values.dtype), (self.codes, np.arange(n_cells))
        total = sp.csr_matrix(entries, (len(self.spreads), n_cells)) @ values
        return np.asarray(total.toarray() if sp.issparse(total) else total, np.float64)

    def measured(self, counts: Matrix) -> Self:
        """With the spreads that the batches show against their common mean, or with none if chance explains them."""
        if len(self.spreads) == 1 or not self._differ(counts):
            return self
        observed = self.sums(counts)
        return self.measured_against(observed, np.outer(observed.sum(axis=1), observed.sum(axis=0) / observed.sum()))

    def measured_against(self, observed: np.ndarray, expected: np.ndarray) -> Self:
        """Both are batches x genes. The median ignores the few genes that a type or a condition changes greatly."""
        spreads = np.zeros(len(observed), np.float32)
        for batch, (seen, due) in enumerate(zip(observed, expected, strict=True)):
            if (usable := due >= _WELL_MEASURED).sum() >= 10:
                ratios = np.log((seen[usable] + 0.5) / (due[usable] + 0.5))
                variance = (1.48 * np.median(np.abs(ratios - np.median(ratios)))) ** 2 - np.median(1 / due[usable])
                spreads[batch] = min(np.sqrt(max(variance, 0)), _MAX_SPREAD)
        return self._replace(spreads=spreads)

    def _differ(self, counts: Matrix) -> bool:
        """An analysis of variance, summed over abundant genes, with fewer degrees of freedom as they are correlated."""
        totals, genes = cell_totals(counts), np.argsort(-np.ravel(counts.sum(axis=0)), kind="stable")[:_TESTED_GENES]
        cells = np.flatnonzero(totals)
        cells = cells[np.random.default_rng(0).permutation(len(cells))[:_TESTED_CELLS]]
        values = np.sqrt(counts[cells][:, genes].toarray() / totals[cells, None]).astype(np.float32)
        values = (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-12)
        tested = self.of_cells(cells)
        sizes = np.bincount(tested.codes, minlength=len(self.spreads))
        between = (np.square(tested.sums(values)).sum(axis=1) / sizes.clip(min=1)).sum()
        correlations = values.T @ values / len(cells)
        if (n_varying := np.trace(correlations)) < 0.5 or (n_batches := np.count_nonzero(sizes)) < 2:
            return False
        # The strongest axis, such as lymphoid against myeloid, decides the far tail, so it is the unit of the test.
        unit = np.linalg.eigvalsh(correlations)[-1]
        return bool(chdtrc((n_batches - 1) * n_varying / unit, between / unit) < _SIGNIFICANCE)
