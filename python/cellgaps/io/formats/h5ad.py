"""AnnData's .h5ad files."""

import warnings
from typing import Any

import anndata
import h5py
import numpy as np

from cellgaps.errors import InputError
from cellgaps.io.formats.hdf5 import check_size
from cellgaps.memory import check_shape

_BLOCK_ENTRIES = 2**23


def read_h5ad(file: h5py.File) -> anndata.AnnData:
    """A dense X is made sparse a block at a time."""
    check_anndata(file)
    dense = tuple(name for name in ("X", "raw/X") if _suits_scipy(file.get(name)))
    check_size(file, but=dense)
    width = max((file[name].shape[1] for name in dense), default=1)
    with warnings.catch_warnings(action="ignore"):  # of old formats, and of repeated names, which we report ourselves
        return anndata.read_h5ad(file.id.reopen(), as_sparse=dense, chunk_size=max(_BLOCK_ENTRIES // width, 1))


def _suits_scipy(array: Any) -> bool:
    is_matrix = isinstance(array, h5py.Dataset) and array.ndim == 2 and array.size > 0
    return is_matrix and array.dtype.isnative and array.dtype.kind in "iuf" and array.dtype != np.float16


def check_anndata(group: Any) -> None:
    if "mod" in group:
        raise InputError("it is MuData: save it as .h5mu, or its RNA modality as AnnData")
    if "obs" not in group or "var" not in group:
        raise InputError("it is not AnnData: it has no obs or no var")
    if "X" in group:
        matrix = group["X"]
        shape = getattr(matrix, "shape", None) or matrix.attrs.get("shape", ())
        if len(shape) == 2:
            check_shape(*map(int, shape))
