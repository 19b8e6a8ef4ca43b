"""Loom files, with their layers and attributes."""

import html
from collections.abc import Callable
from itertools import chain
from typing import Any

import anndata
import h5py
import numpy as np
import numpy.typing as npt
import pandas as pd

from cellgaps.data.annotated import annotate
from cellgaps.data.names import as_names, numbered
from cellgaps.data.sparse import to_csr
from cellgaps.errors import InputError
from cellgaps.io.formats.hdf5 import check_size
from cellgaps.io.tables.headers import names_cells, names_genes
from cellgaps.memory import check_shape

_GENE_NAMES = ("Gene", "var_names", "gene_name", "gene_symbols", "Accession", "rownames")
_CELL_NAMES = ("CellID", "obs_names", "cell_id", "cell_names", "Barcode", "colnames")


def read_loom(file: h5py.File) -> anndata.AnnData:
    if not all(name in file for name in ("matrix", "row_attrs", "col_attrs")):
        raise InputError("it is not Loom: it has no matrix, row_attrs or col_attrs")
    n_genes, n_cells = file["matrix"].shape
    check_shape(n_cells, n_genes)
    obs, obsm = _attributes(file["col_attrs"], _CELL_NAMES, names_cells, n_cells)
    var, varm = _attributes(file["row_attrs"], _GENE_NAMES, names_genes, n_genes)
    layers = {name: to_csr(layer).T.tocsr() for name, layer in file.get("layers", {}).items()}
    data = annotate(to_csr(file["matrix"]).T.tocsr(), obs, var, layers=layers)
    for target, names, tables in ((data.obsm, data.obs_names, obsm), (data.varm, data.var_names, varm)):
        for key, table in tables.items():
            target[key] = table.set_axis(names) if isinstance(table, pd.DataFrame) else table
    return data


def _attributes(
    group: h5py.Group, name_keys: tuple[str, ...], holds_names: Callable[[str], bool], count: int
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Returns the attributes that are one column, under their names, and those that are tables or matrices."""
    check_size(group)
    columns: dict[str, Any] = {}
    tables: dict[str, Any] = {}
    for key, array in group.items():
        if not isinstance(array, h5py.Dataset):
            continue
        if array.shape[:1] != (count,):
            raise InputError(f"{array.name} has the shape {array.shape}, and should have {count:,} entries")
        values = array[()]
        if values.dtype.names:  # pySCENIC and SCope store a table as one attribute
            tables[key] = pd.DataFrame({field: _decoded(values[field].ravel()) for field in values.dtype.names})
        elif values.ndim > 1:
            tables[key] = _decoded(values)
        else:
            columns[key] = _decoded(values)
    key = next(chain((key for key in name_keys if key in columns), filter(holds_names, columns)), None)
    names = numbered(count) if key is None else as_names(columns.pop(key))
    return pd.DataFrame(columns, index=names), tables


def _decoded(values: npt.NDArray[Any]) -> npt.NDArray[Any]:
    if values.dtype.kind not in "SO":
        return values
    texts = (bytes(value).decode() for value in values.flat)
    # Loom writes what is not ASCII as XML entities.
    return np.array([html.unescape(text) if "&#" in text else text for text in texts], object).reshape(values.shape)
