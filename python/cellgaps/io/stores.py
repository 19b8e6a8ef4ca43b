"""Writes the draft of an AnnData store, in HDF5 or Zarr, at once or a block of rows at a time."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import anndata
import numpy as np
import numpy.typing as npt
import scipy.sparse as sp

from cellgaps.data.sparse import Matrix
from cellgaps.io.hdf5 import writing_hdf5
from cellgaps.io.storable import storable

CHUNK = 2**18
"""The entries in one stored chunk of a sparse matrix."""
MAX_NARROW_INDEX = 2**31 - 1


def write_anndata(data: anndata.AnnData, path: Path) -> None:
    """Writes .h5ad, or Zarr if the name ends in .zarr. `data` is left as it is."""
    with warnings.catch_warnings(action="ignore"):
        data = storable(data)
    with _opened(path) as root:
        root.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
        for name in ("X", "obs", "var", "obsm", "varm", "obsp", "varp", "layers", "uns", "raw"):
            if isinstance(part := getattr(data, name), Mapping):
                part = {key: value for key, value in part.items() if key is not None}  # anndata 0.13 lists X as None
            if part is not None:
                anndata.io.write_elem(root, name, part)


def append_rows(path: Path, blocks: Mapping[str, Matrix]) -> None:
    """Starts or extends sparse matrices in a store. The keys are their places, such as "X" or "layers/truth"."""
    with _opened(path) as root:
        for name, rows in blocks.items():
            if name not in root:
                empty = sp.csr_matrix((0, rows.shape[1]), dtype=rows.dtype)
                group, _, key = name.rpartition("/")
                anndata.io.write_elem(root[group] if group else root, key, empty, dataset_kwargs={"chunks": (CHUNK,)})
            _append(root[name], rows)


def overwrite(path: Path, arrays: Mapping[str, npt.NDArray[Any]]) -> None:
    """Gives new values to arrays that the store has, such as "obs/steps"."""
    with _opened(path) as root:
        for name, values in arrays.items():
            root[name][:] = values


def _append(matrix: Any, rows: Matrix) -> None:
    """SciPy and scanpy need `indices` and `indptr` of one type, so both are widened once the entries demand it."""
    n_entries = matrix["data"].shape[0]
    if n_entries <= MAX_NARROW_INDEX < n_entries + rows.nnz:
        _widen(matrix, "indices")
        _widen(matrix, "indptr")
    _extend(matrix["data"], rows.data)
    _extend(matrix["indices"], rows.indices)
    _extend(matrix["indptr"], rows.indptr[1:] + np.int64(n_entries))
    matrix.attrs["shape"] = [int(matrix.attrs["shape"][0]) + rows.shape[0], rows.shape[1]]


def _extend(array: Any, values: npt.NDArray[Any]) -> None:
    start = array.shape[0]
    array.resize((start + len(values),))
    array[start:] = values.astype(array.dtype, copy=False)


def _widen(matrix: Any, name: str) -> None:
    """Zarr cannot rename an array, so it is copied twice."""
    resizable = {"maxshape": (None,)} if hasattr(matrix, "file") else {}
    for source, target in ((name, "wide"), ("wide", name)):
        anndata.io.write_elem(matrix, target, np.empty(0, np.int64), dataset_kwargs={"chunks": (CHUNK,), **resizable})
        for start in range(0, matrix[source].shape[0], 16 * CHUNK):
            _extend(matrix[target], matrix[source][start : start + 16 * CHUNK])
        del matrix[source]


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with warnings.catch_warnings(action="ignore"):  # notes on the future of the formats are nothing to our users
        if path.suffix.lower() != ".zarr":
            with writing_hdf5(path) as file:
                yield file
            return
        import zarr

        version = None if path.exists() else anndata.settings.zarr_write_format
        with zarr.config.set({"array.write_empty_chunks": True}):  # to readers, a missing chunk is a half-made copy
            yield zarr.open_group(path, mode="a", use_consolidated=False, zarr_format=version)
        zarr.consolidate_metadata(path)
