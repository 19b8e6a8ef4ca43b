"""Cell Ranger's folders and .h5 files, and Matrix Market files with their names beside them."""

import logging
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import anndata
import h5py
import numpy as np
import pandas as pd
import polars as pl
import scipy.sparse as sp

from cellgaps.data.annotated import annotate, named
from cellgaps.data.names import Side, as_names, some
from cellgaps.data.sparse import to_csr
from cellgaps.errors import InputError
from cellgaps.io.files import reading
from cellgaps.io.formats import parts
from cellgaps.io.formats.containers import check_size, read_strings
from cellgaps.io.formats.market import read_entries, read_header
from cellgaps.io.tables.grid import Grid
from cellgaps.io.tables.headers import names_rows
from cellgaps.io.tables.text import read_blocks, read_records, splits, trimmed
from cellgaps.io.tables.write import unescaped

log = logging.getLogger("cellgaps")

GENE_EXPRESSION = "Gene Expression"
_OTHER_TYPES = (
    "Antibody Capture",
    "CRISPR Guide Capture",
    "Multiplexing Capture",
    "Antigen Capture",
    "Peaks",
    "Custom",
)


def find_matrix(folder: Path, genome: str | None) -> tuple[Path, str | None]:
    """The matrix in a folder, and the genome that is still to be chosen: Cell Ranger 2 has a folder for each."""
    matrices = parts.matrices_in(folder)
    standard = [path for path in matrices if path.name.lower().startswith("matrix.mtx")]
    if len(standard or matrices) == 1:
        return (standard or matrices)[0], genome
    if matrices:
        raise InputError(f"it holds several matrices: give the path of one of {some((m.name for m in matrices), 10)}")
    below = [path.name for path in sorted(folder.iterdir()) if path.is_dir() and parts.matrices_in(path)]
    if not below:
        raise InputError("this folder is no Zarr store, and holds no matrix.mtx or matrix.mtx.gz")
    if genome in below:
        return find_matrix(folder / str(genome), None)
    if len(below) > 1:
        raise InputError(f"it holds several samples or genomes: give the path of one of {some(below, 10)}")
    return find_matrix(folder / below[0], genome)


def read_market(path: Path, cells: Side | None = None, *, any_value: bool = False) -> Grid:
    """With cells in rows, as that spares turning the matrix round. With `any_value` and no names, as it is laid out."""
    with reading(path):
        header = read_header(path)
        side = cells or ("rows" if any_value else "columns")
        n_cells, n_genes = header.shape[:: 1 if side == "rows" else -1]
        obs, var, side = _names_beside(path, header.shape, cells) or (named(None, n_cells), named(None, n_genes), side)
        entries = read_entries(path, header, any_value=any_value)
    return Grid(to_csr(entries if side == "rows" else entries.T), obs, var, "rows")


def _names_beside(
    matrix: Path, shape: tuple[int, int], cells: Side | None
) -> tuple[pd.DataFrame, pd.DataFrame, Side] | None:
    n_rows, n_columns = shape
    sizes: dict[Side, tuple[int, int]] = {"columns": (n_columns, n_rows), "rows": (n_rows, n_columns)}
    if cells:
        sizes = {cells: sizes[cells]}
    # Bare names, as STARsolo gives them, are this matrix's only if they fit it.
    for beginnings in (parts.prefixes(matrix), [""]):
        files = [parts.companion(matrix, words, beginnings) for words in (parts.CELLS, parts.GENES)]
        barcodes, features = (None if file is None else _read_names(file, shape) for file in files)
        if barcodes is not None and features is not None:
            for side, size in sizes.items():
                if (len(barcodes), len(features)) == size:
                    return named(as_names(barcodes[0])), _features(features), side
        if any(files) and beginnings != [""]:
            raise InputError(_disagreement(files, [barcodes, features], shape))
    return None


def _disagreement(files: list[Path | None], names: list[pd.DataFrame | None], shape: tuple[int, int]) -> str:
    barcodes, features = (
        f"{file.name} lists {len(table):,}" if file and table is not None else f"{usual}.tsv is missing"
        for file, table, usual in zip(files, names, ("barcodes", "features"), strict=True)
    )
    return f"the parts disagree: the matrix has {shape[0]:,} rows and {shape[1]:,} columns, {features}, and {barcodes}"


def _read_names(path: Path, shape: tuple[int, int]) -> pd.DataFrame:
    with reading(path):
        top = [line for block in islice(read_blocks(path, 2**12), 1) for _, line in block.lines() if line.strip()]
        fitting = (mark for mark, rows in splits(top) if mark != " " and min(map(len, rows), default=0) > 1)
        separator = next(fitting, "\t")
        rows = [trimmed(record.fields) for record in read_records(path, separator)]
    if len(rows) - 1 in shape and (names_rows(rows[0][0]) or rows[0] == ["x"]):  # a header, R's among them
        del rows[0]
    columns = [pl.Series(column, dtype=pl.String) for column in zip_longest(*rows, fillvalue="")]
    if len(columns) > 1 and columns[0].to_list() == [str(number + 1) for number in range(len(rows))]:
        del columns[0]  # R's row numbers
    return pd.DataFrame({place: unescaped(column).to_list() for place, column in enumerate(columns)}, dtype=object)


def _features(table: pd.DataFrame) -> pd.DataFrame:
    """Genes go by their symbols, as in scanpy."""
    if table.shape[1] == 1:
        return named(as_names(table[0]))
    ids, symbols = as_names(table[0]), as_names(table[1])
    var = pd.DataFrame(
        {"gene_ids": ids}, index=as_names(symbol or id_ for symbol, id_ in zip(symbols, ids, strict=True))
    )
    if table.shape[1] > 2:
        known = {name.lower(): name for name in (GENE_EXPRESSION, *_OTHER_TYPES)}
        spelt = {text: known.get(" ".join(text.lower().split()), text) for text in table[2].unique()}
        if set(spelt.values()) & set(known.values()):
            if "" in spelt:
                raise InputError(f"its list of features gives no type for {some(var.index[table[2] == ''])}")
            var["feature_types"] = table[2].map(spelt).to_numpy()
    # With several genomes, Cell Ranger puts the name of one before each ID.
    genomes = ids.str.extract(r"^(.+?)_+(?:ENS[A-Z]*G|FBgn|WBGene)\d", expand=False).fillna("")
    if len(set(genomes) - {""}) > 1:
        var["genome"] = genomes
    return var


def read_h5(file: h5py.File, genome: str | None) -> tuple[Grid, str | None]:
    """The data, and the genome that is still to be chosen: Cell Ranger 2 has a group for each."""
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


def select_features(grid: Grid, genome: str | None, feature_type: str | None) -> anndata.AnnData:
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
