"""Chooses the cells of every tensor, within one batch."""

import math
from typing import TypeAlias

import numpy as np
import numpy.typing as npt

from cellgaps import _native
from cellgaps.data.sparse import Matrix, to_native
from cellgaps.running.progress import Advance
from cellgaps.sclrtc.settings import Settings

Members: TypeAlias = npt.NDArray[np.uint32]
Floats: TypeAlias = npt.NDArray[np.float32]

LARGEST_EXACT_SEARCH = 50_000
"""Cells in a batch. The exact search is quadratic, but up to here it is faster than an index."""
CLOSE = 4
"""This many neighbours have full weight. So a type of one cell more than that is filled mainly from its own."""


def find_members(
    logged: Matrix, settings: Settings, seed: int, threads: int, advance: Advance
) -> tuple[Members, Floats]:
    """The K x P cells of each cell's tensor, itself first, and their weights. Advances twice for every cell."""
    job, shape = _native.Job(threads, advance), (logged.shape[0], settings.k * settings.p)
    if settings.neighbors == "correlation":
        # Genes that were set aside would count in the correlations, and the paper's distances are in base 2.
        kept = logged[:, np.unique(logged.indices[logged.data > 0])] * np.float32(1 / math.log(2))
        members = _native.paper_members(job, to_native(kept), settings.k, settings.p).reshape(shape)
        return members, (members != _native.ABSENT).astype(np.float32)
    points = _native.principal_components(job, to_native(logged), seed).reshape(shape[0], -1)
    if len(points) <= LARGEST_EXACT_SEARCH:
        squares, members = _native.nearest(job, points, shape[1])
    else:
        from cellgaps.sclrtc.approximate import approximate_nearest

        squares, members = approximate_nearest(points, shape[1], seed, threads, advance)
    return members.reshape(shape), _weights(squares.reshape(shape))


def _weights(squares: Floats) -> Floats:
    """A Gaussian kernel, as wide as each cell's surroundings are sparse. The squared distances are overwritten."""
    close = squares[:, : CLOSE + 1]
    width = close.max(axis=1, keepdims=True, where=close < np.inf, initial=np.finfo(np.float32).tiny)
    with np.errstate(over="ignore", under="ignore"):
        squares /= width
        np.minimum(np.subtract(1, squares, out=squares), 0, out=squares)
        return np.exp(squares, out=squares)
