"""Loom files, with their layers and attributes."""

import html
from typing import Any

import anndata
import h5py
import pandas as pd

from cellgaps.data.annotated import annotate
from cellgaps.data.names import as_names, numbered
from cellgaps.data.sparse import to_csr
from cellgaps.errors import InputError
from cellgaps.io.formats.hdf5 import check_size, read_strings
from cellgaps.memory import check_shape

_GENE_NAMES = ("Gene", "var_names", "gene_name", "gene_symbols", "Accession", "rownames")
_CELL_NAMES = ("CellID", "obs_names", "cell_id", "cell_names", "Barcode", "colnames")


def read_loom(file: h5py.File) -> anndata.AnnData:
    if not all(name in file for name in ("matrix", "row_attrs", "col_attrs")):
        raise InputError("it is not Loom: it has no matrix, row_attrs or col_attrs")
    n_genes, n_cells = file["matrix"].shape
    check_shape(n_cells, n_genes)
    obs, obsm = _attributes(file["col_attrs"], _CELL_NAMES, n_cells)
    var, varm = _attributes(file["row_attrs"], _GENE_NAMES, n_genes)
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
