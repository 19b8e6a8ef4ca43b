"""One chain of the `blocks` sampler, whose cells live on Dask's workers.

Each shard of cells stays on a worker with its rows and its atoms. In a round, the genes' weights go out, and sums the
size of the genes come back, from which the caller updates the genes. The core defines these messages.

A shard is never changed: each round's task makes a new one from the last. So if a worker dies, Dask rebuilds its shards
by repeating their tasks elsewhere, to the same bits.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import numpy.typing as npt

from cellgaps import _native
from cellgaps.cogaps.models.normal import NormalProblem
from cellgaps.cogaps.posterior import Floats
from cellgaps.cogaps.settings import Settings
from cellgaps.data.sparse import Matrix, stacked, to_native
from cellgaps.running.tasks import Workers


class ShardedChain:
    """It is used as a `_native.Chain` is. `stored` is a chain to resume, wherever that ran."""

    def __init__(
        self,
        problem: NormalProblem,
        settings: Settings,
        seed: int,
        stored: npt.NDArray[np.uint8] | None,
        workers: Workers,
    ) -> None:
        shape = problem.matrix.shape
        self._workers = workers
        self._lead = lead = _native.Lead(shape, problem.fixed_for_core(), settings, seed, problem.n_shards)
        parts = zip(problem.for_workers([range(*span) for span in lead.spans]), lead.starts(stored), strict=True)
        self._shards = workers.keep_each(_load, [(*data, shape[1], start) for data, start in parts])
        lead.receive_totals(list(_in_order([workers.keep(_native.Shard.totals, shard) for shard in self._shards])))

    @property
    def units_done(self) -> int:
        return self._lead.units_done

    @property
    def is_finished(self) -> bool:
        return self._lead.is_finished

    def advance(self, job: _native.Job, seconds: float) -> None:
        end = time.monotonic() + seconds
        while not self.is_finished:
            order = self._workers.share(self._lead.order())
            self._shards = self._on_shards(_native.Shard.obeying, order)
            for report in _in_order(self._on_shards(_native.Shard.report, order)):
                self._lead.receive_report(report)
            self._lead.step(job)
            if time.monotonic() >= end:
                break

    def store(self) -> npt.NDArray[np.uint8]:
        return self._lead.store(self._ask(_native.Shard.progress))

    def fit(self, _job: _native.Job) -> dict[str, Any]:
        return self._lead.fit(self._ask(_native.Shard.fit))

    def _ask(self, method: Callable[..., bytes]) -> list[bytes]:
        return list(_in_order(self._on_shards(method, self._workers.share(self._lead.order()))))

    def _on_shards(self, method: Callable[..., object], order: object) -> list[Any]:
        return self._workers.keep_each(method, [(shard, order) for shard in self._shards])


def _in_order(futures: list[Any]) -> Iterator[bytes]:
    """Lets go of each result once it is fetched, so that the workers can too."""
    while futures:
        yield futures.pop(0).result()


def _load(
    blocks: Iterable[Matrix], weights: Floats | None, n_genes: int, start: bytes, job: _native.Job
) -> _native.Shard:
    weights = None if weights is None else weights.copy()  # Dask leaves an array unaligned, where it lay in a message.
    return _native.Shard.load(to_native(stacked(blocks, n_genes)), weights, start, job)
