"""What makes cells alike, within one batch: their places on principal axes, or the paper's correlations."""

from typing import NamedTuple, Self, TypeAlias

import numpy as np
import numpy.typing as npt

from cellgaps import _native
from cellgaps.data.sparse import to_native, with_values
from cellgaps.sclrtc.depths import Cells, Floats, NativeCells

Members: TypeAlias = npt.NDArray[np.uint32]

RARE = 3
"""The paper sets aside the genes that are seen in this many cells or fewer."""


class Axes(NamedTuple):
    """Principal axes of scaled genes. They are learned from a sample, and place any cell of its batch."""

    scalings: Floats
    loadings: Floats
    centre: Floats

    @classmethod
    def learn(cls, sample: NativeCells, seed: int, job: _native.Job) -> Self:
        scalings, loadings, centre, variances = _native.learn_axes(job, sample, seed)
        # An axis counts by its excess over the weakest, which is mostly noise. The strong ones are then damped, so that
        # they do not drown the axis of a rare type.
        excess, variances = variances - variances[-1], np.maximum(variances, np.finfo(np.float32).tiny)
        weights = np.sqrt(excess / variances) / variances**0.375
        return cls(scalings, loadings.reshape(-1, len(weights)) * weights, centre * weights)

    def place(self, cells: NativeCells, job: _native.Job) -> Floats:
        """The cells as directions. How far a cell lies from the centre says more of its depth than of its type."""
        points = _native.project_on_axes(job, cells, self.scalings, self.loadings).reshape(-1, len(self.centre))
        points -= self.centre
        points /= np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-30)
        return points


def usable_genes(cells: Cells) -> npt.NDArray[np.bool_]:
    return np.bincount(cells.measured.indices, minlength=cells.measured.shape[1]) > RARE


def most_correlated(cells: Cells, k: int, p: int, job: _native.Job) -> tuple[Members, Floats]:
    """The paper's tensors, in which every cell has full weight. The job advances by two a cell."""
    linear = with_values(cells.measured, cells.scale.to_linear(cells.measured.data))
    seen = np.unique(linear.indices[linear.data >= _native.NEGLIGIBLE])
    # Genes that are set aside would count in the correlations.
    members = _native.paper_members(job, to_native(linear[:, seen[usable_genes(cells)[seen]]]), k, p).reshape(-1, k * p)
    return members, (members != _native.ABSENT).astype(np.float32)
