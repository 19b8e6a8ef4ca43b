"""The published model for a matrix that only Dask's workers read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from cellgaps.cogaps.models.normal import NormalProblem
from cellgaps.data.sparse import Matrix, cell_totals
from cellgaps.running.checkpoint import InPieces
from cellgaps.running.shards import Arrays, Shards


@dataclass(frozen=True, kw_only=True)
class UnreadProblem(NormalProblem):
    """Only a sharded chain can fit it, since its `matrix` has the data's shape but none of the values."""

    shards: Shards
    lengths: np.ndarray
    """How many values each cell has."""
    largest: float
    sum_of_values: float

    @classmethod
    def of(cls, shards: Shards, origin: str) -> Self:
        (lengths, largest, totals), _ = shards.reduce(_describe, "checking")
        empty = sp.csr_matrix(([], ([], [])), shards.rows.shape, np.float32)
        found: dict[str, Any] = {"largest": float(largest.max()), "sum_of_values": float(totals.sum())}
        shards.release()
        return cls(empty, origin=origin, shards=shards, lengths=lengths, **found)

    def total(self) -> float:
        return self.sum_of_values

    def for_workers(self, spans: Sequence[range]) -> Iterator[tuple[object, None]]:
        return ((self.shards.on_worker(cells), None) for cells in spans)

    def _largest_value(self) -> float:
        return self.largest

    def _layout(self) -> tuple[np.ndarray, InPieces]:
        offsets = np.concatenate([[0], self.lengths.cumsum(dtype=np.int64)])
        columns = (block.indices.astype(np.int32, copy=False) for block in self.shards.rows.with_progress("checking"))
        return offsets, InPieces((int(offsets[-1]),), columns)


def _describe(_job: object, block: Matrix) -> tuple[Arrays, Arrays]:
    return [np.diff(block.indptr).astype(np.int32), block.max(axis=1).toarray().ravel(), cell_totals(block)], ()
