"""Approximate nearest neighbours for large batches, by Faiss's inverted-file index.

k-means splits the points into lists, and a query scans only the lists nearest to it. A cap on the points that it scans
keeps the search linear. Every call into Faiss has one thread and a fixed share of the work, so the result does not
depend on the number of threads.
"""

import math
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

import faiss
import numpy as np
import numpy.typing as npt
from faiss.contrib.ivf_tools import add_preassigned
from threadpoolctl import threadpool_limits

from cellgaps import _native
from cellgaps.running.progress import Advance

SCANNED = 10_000
"""The most points that a query scans, if the lists are of even length. It stops at twice that."""
SCANNED_PART = 1 / 16
"""The most of the lists that it scans."""
SHARE = 2048
"""Points in one call."""

Floats = npt.NDArray[np.float32]


def approximate_nearest(
    points: Floats, count: int, seed: int, threads: int, advance: Advance
) -> tuple[Floats, npt.NDArray[np.uint32]]:
    """Like `_native.nearest`: each point's squared distances and neighbours, itself first."""
    squares, members = np.empty((len(points), count), np.float32), np.empty((len(points), count), np.uint32)

    def search(queries: npt.NDArray[np.intp]) -> int:
        distances, found = index.search(points[queries], count)
        distances[found < 0], found[found < 0] = np.inf, _native.ABSENT
        is_other = found != queries[:, None]
        is_other[is_other.all(axis=1), -1] = False  # twins may have crowded the point itself out
        squares[queries, 0], squares[queries, 1:] = -np.inf, distances[is_other].reshape(len(queries), -1)
        members[queries, 0], members[queries, 1:] = queries, found[is_other].reshape(len(queries), -1)
        return len(queries)

    pool = ThreadPoolExecutor(threads, initializer=faiss.omp_set_num_threads, initargs=(1,))
    with threadpool_limits(1, "blas"):
        try:
            index, lists = _build(points, seed, pool)
            # Queries from one list scan much the same lists, which then stay in the cache.
            for done in pool.map(search, _shares(np.argsort(lists, kind="stable"))):
                advance(done)
        finally:
            pool.shutdown(cancel_futures=True)
    return squares, members


def _build(points: Floats, seed: int, pool: Executor) -> tuple[Any, npt.NDArray[np.int64]]:
    """The index, and the list that each point is in."""
    n_lists = math.isqrt(len(points))
    index: Any = faiss.index_factory(points.shape[1], f"IVF{n_lists},SQfp16")
    index.cp.seed, index.cp.min_points_per_centroid, index.cp.max_points_per_centroid = seed % 2**31, 1, 64
    index.nprobe, index.max_codes = math.ceil(n_lists * min(SCANNED / len(points), SCANNED_PART)), 2 * SCANNED
    pool.submit(index.train, points).result()
    lists = list(pool.map(lambda share: index.quantizer.assign(share, 1).ravel(), _shares(points)))
    for share, their_lists in zip(_shares(points), lists, strict=True):
        pool.submit(add_preassigned, index, share, their_lists).result()
    return index, np.concatenate(lists)


def _shares(array: npt.NDArray[Any]) -> list[npt.NDArray[Any]]:
    return [array[start : start + SHARE] for start in range(0, len(array), SHARE)]
