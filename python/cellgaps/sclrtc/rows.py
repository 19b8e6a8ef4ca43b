"""Collects imputed cells as the core hands them over, block by block."""

from typing import Any

import numpy as np
import numpy.typing as npt
import scipy.sparse as sp

from cellgaps.checkpoint import State
from cellgaps.inputs import Matrix

# In the order in which the core gives them: three with a value for each cell, and three with one for each entry.
FIELDS: dict[str, type[np.generic]] = {
    "lengths": np.uint32,
    "steps": np.uint32,
    "converged": np.bool_,
    "columns": np.int32,
    "values": np.float32,
    "filled": np.bool_,
}


class Rows:
    """The cells done so far. A bytearray grows in place, where joining blocks at the end would double the memory."""

    def __init__(self, stored: State | None = None) -> None:
        self._buffers = {name: bytearray(stored[name].data) if stored else bytearray() for name in FIELDS}

    def __len__(self) -> int:
        return len(self._buffers["converged"])

    def __getitem__(self, name: str) -> npt.NDArray[Any]:
        return np.frombuffer(self._buffers[name], FIELDS[name])

    def append(self, *block: npt.NDArray[Any]) -> None:
        for buffer, array in zip(self._buffers.values(), block, strict=True):
            buffer += array.data

    def state(self) -> dict[str, npt.NDArray[Any]]:
        return {name: self[name] for name in FIELDS}

    def to_matrix(self, measured: Matrix, rounded: npt.NDArray[np.float32]) -> Matrix:
        """The result in the type of `measured`, whose values the core knew only as `rounded`."""
        values = self["values"].astype(measured.dtype, copy=False)
        if measured.dtype != np.float32:
            observed = ~self["filled"]
            returned = values[observed]
            values[observed] = np.where(returned == rounded, measured.data, returned)
        offsets = np.concatenate([[0], np.cumsum(self["lengths"], dtype=np.int64)])
        return sp.csr_matrix((values, self["columns"], offsets), shape=measured.shape)
