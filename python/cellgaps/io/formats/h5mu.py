"""MuData's .h5mu files, of which one modality is read."""

import warnings

import anndata
import h5py

from cellgaps.data.names import some
from cellgaps.errors import InputError
from cellgaps.io.formats.h5ad import check_anndata
from cellgaps.io.formats.hdf5 import check_size

_RNA = ("rna", "gex", "gene expression")


def read_h5mu(file: h5py.File, assay: str | None) -> anndata.AnnData:
    """The modality also gets the annotations and embeddings of the cells that all modalities share."""
    names = list(file["mod"])
    assay = assay or next((name for name in names if name.lower() in _RNA or len(names) == 1), None)
    if assay is None or assay not in names:
        raise InputError(f"it has no modality {assay or 'rna'!r}: choose an assay (--assay) from {some(names, 20)}")
    check_anndata(file["mod"][assay])
    for group in (file["mod"][assay], file["obs"], file.get("obsm", {})):
        check_size(group)
    with warnings.catch_warnings(action="ignore"):  # of repeated names, which we report ourselves
        group = file["mod"][assay]
        data = anndata.AnnData(**{part: anndata.io.read_elem(group[part]) for part in group})
        obs = anndata.io.read_elem(file["obs"])
    if obs.index.is_unique and data.obs_names.isin(obs.index).all():
        rows = obs.index.get_indexer(data.obs_names)
        # MuData copies each modality's own columns here, as "rna:leiden", and marks its cells in obsm.
        for key in obs.columns.difference(data.obs.columns, sort=False):
            if not key.startswith(f"{assay}:"):
                data.obs[key] = obs[key].iloc[rows].array
        for key, array in file.get("obsm", {}).items():
            if key not in names and key not in data.obsm and isinstance(array, h5py.Dataset):
                data.obsm[key] = array[()][rows]
    return data
