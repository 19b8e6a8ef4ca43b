"""Writes the draft of an AnnData store, in HDF5 or Zarr, at once or a block of rows at a time."""

import asyncio
import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import anndata
import numpy as np
import numpy.typing as npt
import scipy.sparse as sp

from cellgaps.data.annotated import ALIGNED, is_on_disk, layers_of
from cellgaps.data.sparse import Matrix
from cellgaps.io.formats.zarr import EVERY_CHUNK
from cellgaps.io.hdf5 import writing_hdf5
from cellgaps.io.storable import storable
from cellgaps.memory import require_unless_slight
from cellgaps.progress import progress_bar

CHUNK = 2**18
"""The entries in one stored chunk of a sparse matrix."""
MAX_NARROW_INDEX = 2**31 - 1
BYTES_PER_WRITTEN_NAME = 140


def write_anndata(data: anndata.AnnData, path: Path) -> None:
    """Writes .h5ad, or Zarr if the name ends in .zarr. `data` is left as it is."""
    require_unless_slight(BYTES_PER_WRITTEN_NAME * data.n_obs, f"writing the names of {data.n_obs:,} cells")
    with warnings.catch_warnings(action="ignore"):
        data = storable(data)
    matrices = {"X": data.X} | {f"layers/{name}": data.layers[name] for name in layers_of(data)}
    parts: dict[str, Any] = {"layers": {}} | {name: dict(getattr(data, name)) for name in (*ALIGNED, "uns")}
    parts |= {"obs": data.obs, "var": data.var}
    with _opened(path) as root:
        _describe(root, "anndata")
        if data.raw is not None:
            _describe(root.create_group("raw"), "raw")
            parts |= {"raw/var": data.raw.var, "raw/varm": dict(data.raw.varm)}
            matrices["raw/X"] = data.raw.X
        for name, part in (parts | matrices).items():
            if part is not None and not is_on_disk(part):
                _write(root, name, part)
        for name in ("obs", "var") if path.suffix.lower() == ".zarr" else ():
            root[name].attrs[EVERY_CHUNK] = True
    for name, matrix in matrices.items():
        if is_on_disk(matrix):
            _copy(getattr(matrix, "group", matrix), path, name)


def append_rows(path: Path, blocks: Mapping[str, Matrix]) -> None:
    """Starts or extends sparse matrices in a store. The keys are their places, such as "X" or "layers/truth"."""
    with _opened(path) as root:
        for name, rows in blocks.items():
            if name not in root:
                empty = sp.csr_matrix((0, rows.shape[1]), dtype=rows.dtype)
                _write(root, name, empty, chunks=(CHUNK,))
            _append(root[name], rows)


def allocate_rows(path: Path, name: str, lengths: npt.NDArray[Any], like: Matrix) -> int:
    """Makes a sparse matrix in a Zarr store for `write_entries` to fill. Returns the entries in each stored file."""
    append_rows(path, {name: like[:0]})
    offsets = np.cumsum(lengths, dtype=np.int64)
    with _opened(path) as root:
        if offsets[-1] > MAX_NARROW_INDEX:
            _widen(root[name])
        _extend(root[name]["indptr"], offsets)
        root[name].attrs["shape"] = [len(lengths), like.shape[1]]
        arrays = root[name]["data"], root[name]["indices"]
        for array in arrays:
            array.resize((int(offsets[-1]),))
        return math.lcm(*((array.shards or array.chunks)[0] for array in arrays))


def write_entries(path: Path, name: str, start: int, values: npt.NDArray[Any]) -> None:
    """Several processes may call this at once on a Zarr store, if no two of them write to one stored file."""
    import zarr

    found: Any = zarr.open_array(path, mode="r+", path=name)  # Zarr's global settings are not safe among threads.
    array = zarr.Array(zarr.AsyncArray(found.metadata, found.store_path, {"write_empty_chunks": True}))
    array[start : start + len(values)] = values.astype(array.dtype, copy=False)


def overwrite(path: Path, arrays: Mapping[str, npt.NDArray[Any]]) -> None:
    """Gives new values to arrays that the store has, such as "obs/steps"."""
    with _opened(path) as root:
        for name, values in arrays.items():
            root[name][:] = values


def _describe(group: Any, kind: str) -> None:
    group.attrs.update({"encoding-type": kind, "encoding-version": "0.1.0"})


def _write(root: Any, name: str, value: Any, **layout: Any) -> None:
    group, _, key = name.rpartition("/")
    anndata.io.write_elem(root[group] if group else root, key, value, dataset_kwargs=layout)


def _start_array(root: Any, name: str, empty: npt.NDArray[Any]) -> None:
    """Makes an array that `_extend` can lengthen."""
    width = empty.shape[1:]
    resizable = {"maxshape": (None, *width)} if hasattr(root, "file") else {}
    _write(root, name, empty, chunks=(max(CHUNK // math.prod(width), 1), *width), **resizable)


def _copy(stored: Any, path: Path, name: str) -> None:
    """Copies an array, or a sparse matrix's group of arrays, from another store a slice at a time."""
    if not hasattr(stored, "shape"):
        with _opened(path) as root:
            root.create_group(name).attrs.update({key: np.asarray(each).tolist() for key, each in stored.attrs.items()})
        for key in stored:
            _copy(stored[key], path, f"{name}/{key}")
        return
    with _opened(path) as root:
        _start_array(root, name, stored[:0])
    step = max(32 * CHUNK // math.prod(stored.shape[1:]), 1)
    with progress_bar(f"copying {name}", stored.shape[0], "row" if stored.shape[1:] else "value") as advance:
        for start in range(0, stored.shape[0], step):
            with _opened(path) as root:
                _extend(root[name], values := stored[start : start + step])
            advance(len(values))


def _append(matrix: Any, rows: Matrix) -> None:
    """SciPy and scanpy need `indices` and `indptr` of one type, so both are widened once the entries demand it."""
    n_entries = matrix["data"].shape[0]
    if n_entries <= MAX_NARROW_INDEX < n_entries + rows.nnz:
        _widen(matrix)
    _extend(matrix["data"], rows.data)
    _extend(matrix["indices"], rows.indices)
    _extend(matrix["indptr"], rows.indptr[1:] + np.int64(n_entries))
    matrix.attrs["shape"] = [int(matrix.attrs["shape"][0]) + rows.shape[0], rows.shape[1]]


def _extend(array: Any, values: npt.NDArray[Any]) -> None:
    start = array.shape[0]
    array.resize((start + len(values), *array.shape[1:]))
    array[start:] = values.astype(array.dtype, copy=False)


def _widen(matrix: Any) -> None:
    def move(source: str, target: str) -> None:
        _start_array(matrix, target, np.empty(0, np.int64))
        for start in range(0, matrix[source].shape[0], 16 * CHUNK):
            _extend(matrix[target], matrix[source][start : start + 16 * CHUNK])
        del matrix[source]

    rename = matrix.move if hasattr(matrix, "file") else move  # Zarr cannot rename an array.
    for name in ("indices", "indptr"):
        move(name, "wide")
        rename("wide", name)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with warnings.catch_warnings(action="ignore"):  # notes on the future of the formats are nothing to our users
        if path.suffix.lower() != ".zarr":
            with writing_hdf5(path) as file:
                yield file
            return
        import zarr
        from zarr.core.sync import sync

        version = None if path.exists() else anndata.settings.zarr_write_format
        with zarr.config.set({"array.write_empty_chunks": True}):  # to readers, a missing chunk is a half-made copy
            try:
                yield zarr.open_group(path, mode="a", use_consolidated=False, zarr_format=version)
            except BaseException:
                sync(_other_writes())
                raise
        zarr.consolidate_metadata(path)


async def _other_writes() -> None:
    """After an error Zarr goes on writing the other chunks, which would bring back a draft that we had removed."""
    await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)
