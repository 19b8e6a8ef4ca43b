"""Prepares all that the core needs in order to impute any range of cells."""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt
import scipy.sparse as sp

from cellgaps import _native
from cellgaps.inputs import Matrix, NativeCsr
from cellgaps.sclrtc.neighbors import Members, Weights, find_members
from cellgaps.sclrtc.settings import Settings

Batch: TypeAlias = npt.NDArray[np.intp]

RARE = 3
"""The paper sets aside the genes that are seen in this many cells or fewer."""
NEGLIGIBLE = 1e-6
"""Logged values under this, such as the 1e-45 of some FPKM tables, are kept but tell a tensor nothing."""


class Problem(NamedTuple):
    """The Rust `Imputer` describes each field."""

    logged: NativeCsr
    measured: npt.NDArray[np.float32]
    sizes: npt.NDArray[np.float32]
    members: Members
    weights: Weights
    wanted: npt.NDArray[np.bool_]
    log_base: float | None
    settings: Settings


def split_batches(matrix: Matrix, codes: npt.NDArray[np.intp]) -> list[Batch]:
    """The cells of each batch. An empty cell is in none: it has nothing to give, and resembles no other."""
    cells = np.flatnonzero(np.diff(matrix.indptr))
    cells = cells[np.argsort(codes[cells], kind="stable")]
    return np.split(cells, np.flatnonzero(np.diff(codes[cells])) + 1)


def to_logged(
    matrix: Matrix, batches: list[Batch], log_base: float | None, settings: Settings
) -> tuple[Matrix, npt.NDArray[np.float32]]:
    """ln(1 + x / size) for every entry, and each cell's size. Nothing here depends on another batch."""
    values = np.array(matrix.data, np.float32)
    if log_base is not None:
        np.expm1(np.multiply(values, math.log(log_base), out=values), out=values)
    logged = sp.csr_matrix((values, matrix.indices, matrix.indptr), shape=matrix.shape)
    sizes = np.ones(matrix.shape[0], np.float32)
    if settings.neighbors == "correlation":
        for cells in batches:
            entries = _entries(matrix, cells)
            genes = matrix.indices[entries]
            values[entries] *= (np.bincount(genes) > RARE)[genes]
    else:
        totals = np.asarray(logged @ np.ones(matrix.shape[1]))
        for cells in batches:
            sizes[cells] = np.clip(totals[cells] / max(np.median(totals[cells]), 1e-45), 1e-6, 1e6)
        with np.errstate(over="ignore"):
            np.minimum(values / np.repeat(sizes, np.diff(matrix.indptr)), np.finfo(np.float32).max, out=values)
    np.log1p(values, out=values)
    values[values < NEGLIGIBLE] = 0
    return logged, sizes


def find_all_members(
    job: _native.Job, logged: Matrix, batches: list[Batch], settings: Settings, seed: int
) -> tuple[Members, Weights]:
    members = np.full((logged.shape[0], settings.k * settings.p), _native.ABSENT, np.uint32)
    weights = np.zeros(members.shape, np.float32)
    for cells in batches:
        batch = logged if len(cells) == logged.shape[0] else logged[cells]
        within, weights[cells] = find_members(job, batch, settings, seed)
        members[cells] = np.append(cells, _native.ABSENT)[np.minimum(within, len(cells))]
    return members, weights


def _entries(matrix: Matrix, cells: Batch) -> npt.NDArray[Any]:
    """Where the entries of some cells lie in `matrix.data`."""
    starts, lengths = matrix.indptr[cells], matrix.indptr[cells + 1] - matrix.indptr[cells]
    return np.asarray(np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths))
