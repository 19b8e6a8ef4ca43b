"""Cell Ranger's .h5 files, and the choice among the genomes and feature types of 10x data."""

import logging
from dataclasses import replace
from typing import Any

import anndata
import h5py
import numpy as np
import pandas as pd
import scipy.sparse as sp

from cellgaps.data.annotated import annotate, named
from cellgaps.data.names import as_names, some
from cellgaps.data.sparse import to_csr
from cellgaps.errors import InputError
from cellgaps.io.formats.hdf5 import check_size, read_strings
from cellgaps.io.pipelines import OTHER_FEATURES
from cellgaps.io.tables.grid import Grid

log = logging.getLogger("cellgaps")

GENE_EXPRESSION = "Gene Expression"
_CAPTURES = (f"{kind} Capture" for kind in ("Antibody", "CRISPR Guide", "Multiplexing", "Antigen"))
FEATURE_TYPES = (GENE_EXPRESSION, *_CAPTURES, "Peaks", "Custom", *OTHER_FEATURES)


def read_h5(file: h5py.File, genome: str | None) -> tuple[Grid, str | None]:
    """Returns the data, and the genome that is still to be chosen: Cell Ranger 2 has a group for each."""
    groups = [name for name, item in file.items() if isinstance(item, h5py.Group) and "indptr" in item]
    if not groups:
        raise InputError(f"it is HDF5, but not Cell Ranger's, AnnData or Loom: it holds {some(file, 10)}")
    if "matrix" in groups and "features" in file["matrix"]:
        group = file["matrix"]
        columns = {"gene_ids": "features/id", "feature_types": "features/feature_type", "genome": "features/genome"}
        symbols = "features/name"
    else:
        group, genome = file[_chosen_genome(groups, genome)], None
        columns, symbols = {"gene_ids": "genes"}, "gene_names"
    check_size(group)
    var = pd.DataFrame(
        {name: read_strings(group[key]) for name, key in columns.items() if key in group},
        index=as_names(read_strings(group[symbols])),
    )
    obs = named(as_names(read_strings(group["barcodes"])))
    if (len(var), len(obs)) != tuple(group["shape"]):
        raise InputError(f"it names {len(var):,} genes and {len(obs):,} cells, but its shape is {group['shape'][()]}")
    arrays: Any = tuple(group[key][()] for key in ("data", "indices", "indptr"))
    return Grid(to_csr(sp.csr_matrix(arrays, shape=(len(obs), len(var)))), obs, var, "rows"), genome


def _chosen_genome(genomes: list[str], genome: str | None) -> str:
    if genome is None and len(genomes) > 1:
        raise InputError(f"it holds several genomes: choose a genome (--genome) from {some(genomes, 20)}")
    if genome is not None and genome not in genomes:
        raise InputError(f"there is no genome {genome!r}; the genomes are: {some(genomes, 20)}")
    return genome or genomes[0]


def typed_by_name(grid: Grid) -> Grid:
    """Gives a cells x genes table its `feature_types`, where some names are those of antibodies or controls."""
    names = grid.columns.index
    found = {kind: names.str.fullmatch(pattern) for kind, pattern in OTHER_FEATURES.items()}
    if grid.is_literal or not any(mask.any() for mask in found.values()):
        return grid
    types = np.select(list(found.values()), list(found), GENE_EXPRESSION)
    return replace(grid, columns=grid.columns.assign(feature_types=types))


def select_features(grid: Grid, genome: str | None, feature_type: str | None) -> anndata.AnnData:
    """Takes the features of one type and one genome from a cells x genes table."""
    var = grid.columns
    keep = np.ones(len(var), np.bool_)
    if feature_type != "all" and (feature_type or "feature_types" in var):
        types = var.get("feature_types", pd.Series(GENE_EXPRESSION, var.index))
        keep &= (types == (feature_type or GENE_EXPRESSION)).to_numpy()
        if not keep.any():
            raise InputError(
                f"it has no {feature_type or GENE_EXPRESSION!r} rows: choose a feature_type (--feature-type) from"
                f" {some(types.unique(), 10)}"
            )
        for kind, count in types[~keep].value_counts().items():
            log.warning("left out %d %s rows; feature_type='all' (--feature-type all) keeps them", count, kind)
    genomes = sorted(set(var["genome"][keep]) - {""}) if "genome" in var else []
    if genome != "all" and (genome is not None or len(genomes) > 1):
        chosen = _chosen_genome([*genomes, "all"] if len(genomes) > 1 else genomes, genome)
        keep &= var["genome"].isin([chosen, ""]).to_numpy()
    return annotate(grid.values if keep.all() else grid.values[:, keep], grid.rows, var[keep])
