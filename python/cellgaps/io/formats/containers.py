"""AnnData in HDF5 or Zarr, and Loom."""

import html
import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import anndata
import h5py
import numpy as np
import pandas as pd

from cellgaps.data.annotated import annotate
from cellgaps.data.names import as_names, numbered
from cellgaps.data.sparse import to_csr
from cellgaps.errors import InputError
from cellgaps.memory import check_shape, require_memory

_BLOCK_ENTRIES = 2**23
_LOOM_GENES = ("Gene", "var_names", "gene_name", "gene_symbols", "Accession", "rownames")
_LOOM_CELLS = ("CellID", "obs_names", "cell_id", "cell_names", "Barcode", "colnames")


def open_hdf5(path: Path) -> h5py.File:
    path.open("rb").close()  # h5py would not say that permission is denied
    if not h5py.is_hdf5(path):
        raise InputError("unzip it first" if path.suffix.lower() == ".gz" else "it is not an HDF5 file")
    try:
        return h5py.File(path, "r")
    except BlockingIOError as error:
        raise InputError("another program has it open for writing") from error


def check_size(group: Any, *, but: tuple[str, ...] = ()) -> None:
    """A small file can claim arrays of any size, so their sizes are added up before any is read."""
    arrays = [array for name, array in _arrays(group, "") if name not in but]
    require_memory(sum(math.prod(array.shape or ()) * array.dtype.itemsize for array in arrays), "reading its arrays")


def _arrays(group: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    for name in group:
        item = group[name]
        if hasattr(item, "shape"):
            yield prefix + name, item
        else:
            yield from _arrays(item, f"{prefix}{name}/")


def read_h5ad(file: h5py.File) -> anndata.AnnData:
    """A dense X is made sparse a block at a time."""
    _check_anndata(file)
    dense = tuple(name for name in ("X", "raw/X") if _suits_scipy(file.get(name)))
    check_size(file, but=dense)
    width = max((file[name].shape[1] for name in dense), default=1)
    with warnings.catch_warnings(action="ignore"):  # of old formats, and of repeated names, which we report ourselves
        return anndata.read_h5ad(file.filename, as_sparse=dense, chunk_size=max(_BLOCK_ENTRIES // width, 1))


def _suits_scipy(array: Any) -> bool:
    is_matrix = isinstance(array, h5py.Dataset) and array.ndim == 2 and array.size > 0
    return is_matrix and array.dtype.isnative and array.dtype.kind in "iuf" and array.dtype != np.float16


def read_zarr(path: Path) -> anndata.AnnData:
    import zarr

    with warnings.catch_warnings(action="ignore"):
        group = zarr.open_group(path, mode="r")
        _check_anndata(group)
        check_size(group)
        return anndata.read_zarr(group)


def _check_anndata(group: Any) -> None:
    if "mod" in group:
        raise InputError("it is MuData: save its RNA modality as AnnData, and give that")
    if "obs" not in group or "var" not in group:
        raise InputError("it is not AnnData: it has no obs or no var")
    if "X" in group:
        matrix = group["X"]
        shape = getattr(matrix, "shape", None) or matrix.attrs.get("shape", ())
        if len(shape) == 2:
            check_shape(*map(int, shape))


def read_loom(file: h5py.File) -> anndata.AnnData:
    if not all(name in file for name in ("matrix", "row_attrs", "col_attrs")):
        raise InputError("it is not Loom: it has no matrix, row_attrs or col_attrs")
    n_genes, n_cells = file["matrix"].shape
    check_shape(n_cells, n_genes)
    obs, obsm = _attributes(file["col_attrs"], _LOOM_CELLS, n_cells)
    var, varm = _attributes(file["row_attrs"], _LOOM_GENES, n_genes)
    layers = {name: to_csr(layer).T.tocsr() for name, layer in file.get("layers", {}).items()}
    return annotate(to_csr(file["matrix"]).T.tocsr(), obs, var, obsm=obsm, varm=varm, layers=layers)


def _attributes(group: h5py.Group, name_keys: tuple[str, ...], count: int) -> tuple[pd.DataFrame, dict[str, Any]]:
    check_size(group)
    columns, matrices = {}, {}
    for key, array in group.items():
        if not isinstance(array, h5py.Dataset):
            continue
        if array.shape[:1] != (count,):
            raise InputError(f"{array.name} has the shape {array.shape}, and should have {count:,} entries")
        if array.ndim > 1:
            matrices[key] = array[()]
        elif array.dtype.kind in "SO":  # Loom writes what is not ASCII as XML entities
            columns[key] = [html.unescape(text) if "&#" in text else text for text in read_strings(array)]
        else:
            columns[key] = array[()]
    key = next((key for key in name_keys if key in columns), None)
    names = numbered(count) if key is None else as_names(columns.pop(key))
    return pd.DataFrame(columns, index=names), matrices


def read_strings(array: h5py.Dataset) -> list[str]:
    return list(array.asstr("utf-8")[()]) if array.size else []
