"""Matrices that stay in their .h5ad file or Zarr store, and are read a block of rows at a time."""

from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.sparse as sp

from cellgaps.data.rows import WORKING_BYTES, Cells
from cellgaps.data.sparse import Matrix, to_csr
from cellgaps.errors import InputError
from cellgaps.io.files import reading
from cellgaps.io.formats.hdf5 import open_hdf5
from cellgaps.memory import require_unless_slight


class OnDisk:
    """A dense array or a CSR group, in HDF5 or Zarr. It travels to a worker as a path, which the worker opens."""

    def __init__(self, stored: Any) -> None:
        self._stored, self._key = stored, stored.name
        n_cells, n_genes = stored.shape if hasattr(stored, "shape") else stored.attrs["shape"]
        self.shape = int(n_cells), int(n_genes)
        place = stored.file.filename if isinstance(stored, h5py.HLObject) else getattr(stored.store, "root", None)
        self._path = Path(place).absolute() if place and Path(place).exists() else None
        self._stamp = self._current_stamp()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_stored"}

    @cached_property
    def _stored(self) -> Any:
        if not self._path or self._current_stamp() != self._stamp:
            raise InputError(f"{self._path} has changed during the run, or is not the same file on every worker")
        if not self._path.is_dir():
            return open_hdf5(self._path)[self._key]
        import zarr

        return zarr.open(self._path, mode="r", path=self._key)

    def is_reachable(self) -> bool:
        """Whether this process can open the very file that the caller did."""
        try:
            return self._stored is not None
        except (OSError, InputError):
            return False

    def read(self, cells: range) -> Matrix:
        with reading(self._path or Path()):
            stored = self._stored
            if hasattr(stored, "shape"):
                return to_csr(_Band(stored, cells))
            offsets = stored["indptr"][cells.start : cells.stop + 1].astype(np.int64)
            entries = slice(int(offsets[0]), int(offsets[-1]))
            values, columns = stored["data"], stored["indices"]
            each = values.dtype.itemsize + columns.dtype.itemsize + WORKING_BYTES
            require_unless_slight(each * (entries.stop - entries.start), f"working on {len(cells):,} cells at a time")
            arrays = values[entries], columns[entries], offsets - offsets[0]
            return to_csr(sp.csr_matrix(arrays, shape=(len(cells), self.shape[1])))

    def lengths(self) -> Cells | None:
        return None if hasattr(self._stored, "shape") else np.diff(self._stored["indptr"][:]).astype(np.int64)

    def _current_stamp(self) -> tuple[int, int] | None:
        if not self._path:
            return None
        status = (self._path / self._key.lstrip("/") if self._path.is_dir() else self._path).stat()
        return status.st_size, int(status.st_mtime)


class _Band:
    """Some rows of a dense array, which `to_csr` can make sparse a few at a time."""

    def __init__(self, array: Any, cells: range) -> None:
        self._array, self._start = array, cells.start
        self.shape, self.dtype, self.chunks = (len(cells), array.shape[1]), array.dtype, array.chunks

    def __getitem__(self, rows: slice) -> Any:
        return self._array[self._start + rows.start : self._start + rows.stop]
