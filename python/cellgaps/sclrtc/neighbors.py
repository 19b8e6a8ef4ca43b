"""Chooses the cells of every tensor, within one batch."""

from typing import TypeAlias

import numpy as np
import numpy.typing as npt

from cellgaps import _native
from cellgaps.inputs import Matrix, to_native
from cellgaps.sclrtc.settings import Settings

Members: TypeAlias = npt.NDArray[np.uint32]
Weights: TypeAlias = npt.NDArray[np.float32]


def find_members(job: _native.Job, logged: Matrix, settings: Settings, seed: int) -> tuple[Members, Weights]:
    """The K x P cells of each cell's tensor, itself first, and their weights in detection rates.

    The job counts every cell twice.
    """
    if settings.neighbors == "correlation":
        members = _native.paper_members(job, to_native(logged), settings.k, settings.p)
    else:
        points = _native.principal_components(job, to_native(logged), 20, seed).reshape(logged.shape[0], -1)
        members = _native.nearest(job, points, settings.k * settings.p)
    members = members.reshape(logged.shape[0], -1)
    weights = (members != _native.ABSENT).astype(np.float32)
    return members, weights / weights.sum(axis=1, keepdims=True)
