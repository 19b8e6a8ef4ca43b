"""Cells that a fit is not shown, so that they can test it.

Each is weighed on half of the genes, and scored on the other half, and then the other way round. Holding out molecules
instead would reward a pattern for fitting one gene's bursts, since both halves of a burst are large.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import kl_div

from cellgaps import _native
from cellgaps.cogaps.counts.batches import Batches
from cellgaps.cogaps.counts.weights import Profiles, weigh_cells
from cellgaps.cogaps.posterior import Floats, Posterior
from cellgaps.data.sparse import Matrix, to_native
from cellgaps.errors import InputError
from cellgaps.memory import require_unless_slight

N_FOLDS = 5
MAX_CELLS = 2000
MIN_CELLS = 4
_BYTES_PER_ENTRY = 14
"""Several dense tables, each with half of the genes, are held at once."""


@dataclass(frozen=True)
class HeldOutCells:
    counts: Matrix
    influence: Floats
    codes: np.ndarray
    fold: int

    @staticmethod
    def split(counts: Matrix, fold: int) -> tuple[np.ndarray, np.ndarray]:
        """The cells to learn from, and those to test on. Every five folds test different cells."""
        cells = np.random.default_rng(fold // N_FOLDS).permutation(np.flatnonzero(np.diff(counts.indptr)))
        if (count := min(len(cells) // N_FOLDS, MAX_CELLS)) < MIN_CELLS or counts.shape[1] < 4:
            needed = f"{MIN_CELLS * N_FOLDS} cells and 4 genes with counts are needed"
            raise InputError(f"the data are too small to choose the number of patterns from: {needed}")
        cells = np.roll(cells, -count * (fold % N_FOLDS))
        return np.sort(cells[count:]), np.sort(cells[:count])

    def errors(self, fit: Posterior) -> np.ndarray:
        """Each cell's deviance on the genes that it was not weighed on."""
        return self._errors(Profiles.of(fit))

    def error_without_patterns(self, training: Matrix, batches: Batches) -> float:
        totals = np.asarray(training.sum(axis=1), np.float32)
        profiles = Profiles(*_native.fit_genes(_job(), to_native(training), totals, batches, None))
        return float(self._errors(profiles).mean())

    def _errors(self, profiles: Profiles) -> np.ndarray:
        n_genes = len(self.influence)
        require_unless_slight(_BYTES_PER_ENTRY * len(self.codes) * n_genes, "testing a fit on other cells")
        is_first, errors = np.random.default_rng(self.fold).permutation(n_genes) % 2 == 0, np.zeros(len(self.codes))
        for is_shown in is_first, ~is_first:
            shares = weigh_cells(profiles, self.influence * is_shown, (), _job(), self.counts, self.codes).cell_mean
            weights = self.influence[~is_shown]
            observed = self.counts[:, ~is_shown].toarray() * weights
            expected = shares @ profiles.gene_mean[~is_shown].T * profiles.batch_effects[~is_shown].T[self.codes]
            expected = (expected + 1e-6 * expected.mean()) * weights
            expected *= observed.sum(axis=1, keepdims=True) / expected.sum(axis=1, keepdims=True)
            errors += 2 * kl_div(observed, expected).sum(axis=1, dtype=np.float64)
        return errors


def _job() -> _native.Job:
    """The test cells are few, so one thread serves."""
    return _native.Job(1, lambda _done: None)
