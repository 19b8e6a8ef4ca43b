"""A Matrix Market file with the names of its genes and cells beside it, as Cell Ranger and its peers write it."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import anndata
import pandas as pd

from cellgaps.data.annotated import annotate, named
from cellgaps.data.names import some
from cellgaps.data.sparse import to_csr
from cellgaps.errors import InputError
from cellgaps.io.companions import Companions, companions, matrices_in
from cellgaps.io.files import reading, suffix_of
from cellgaps.io.formats.market import read_entries
from cellgaps.io.formats.market_header import read_header
from cellgaps.io.formats.name_lists import as_obs, as_var, below_header, read_list, seems_to_list_names
from cellgaps.io.formats.tenx import select_features
from cellgaps.io.options import Orientation, ReadOptions
from cellgaps.io.pipelines import ALEVIN_LAYERS
from cellgaps.io.tables.grid import Grid
from cellgaps.io.tables.orientation import orientation_by_shape

log = logging.getLogger("cellgaps")

_DEEPEST_FOLDER = 3


class _Names(NamedTuple):
    obs: pd.DataFrame
    var: pd.DataFrame
    cells: Orientation


def read_market_data(path: Path, options: ReadOptions) -> anndata.AnnData:
    """`path` is the matrix, or a folder in or below which there is one."""
    matrix, genome = _find_matrix(path, options.genome) if path.is_dir() else (path, options.genome)
    with reading(matrix):
        header = read_header(matrix)
        names = _names_beside(matrix, header.shape, options.cells)
        if names is None:
            _refuse_unknown_lists(matrix, header.shape, is_whole_folder=path.is_dir())
            cells = options.cells or orientation_by_shape(header.shape, header.n_entries)
            n_cells, n_genes = header.shape if cells == "rows" else header.shape[::-1]
            names = _Names(named(None, n_cells), named(None, n_genes), cells)
        entries = read_entries(matrix, header)
    grid = Grid(to_csr(entries if names.cells == "rows" else entries.T), names.obs, names.var)
    data = select_features(grid, genome, options.feature_type)
    return _summed_by_gene(data) if "quants_mat" in matrix.name else data


def read_market(path: Path) -> Grid:
    """Reads numbers of any kind, such as uncertainties. With names the cells are rows; without, it stays as it lies."""
    header = read_header(path)
    n_rows, n_columns = header.shape
    names = _names_beside(path, header.shape, None) or _Names(named(None, n_rows), named(None, n_columns), "rows")
    entries = read_entries(path, header, any_value=True)
    return Grid(to_csr(entries if names.cells == "rows" else entries.T), names.obs, names.var, "rows")


def _find_matrix(folder: Path, genome: str | None) -> tuple[Path, str | None]:
    """Returns the matrix, and the genome that is still to be chosen: Cell Ranger 2 has a folder for each."""
    matrices = matrices_in(folder)
    standard = [path for path in matrices if path.name.lower().startswith("matrix.mtx")]
    if len(standard or matrices) == 1:
        return (standard or matrices)[0], genome
    if matrices:
        raise InputError(f"it holds several matrices: give the path of one of {some((m.name for m in matrices), 10)}")
    below = [path.name for path in _with_matrices(folder, _DEEPEST_FOLDER)]
    if not below:
        raise InputError("this folder is no Zarr store, and holds no .mtx or .mtx.gz file")
    if genome in below:
        return _find_matrix(folder / str(genome), None)
    if len(below) > 1:
        raise InputError(f"it holds several samples or genomes: give the path of one of {some(below, 10)}")
    return _find_matrix(folder / below[0], genome)


def _with_matrices(folder: Path, depth: int) -> Iterator[Path]:
    for path in sorted(folder.iterdir()) if depth else ():
        with suppress(PermissionError):
            if path.is_dir() and (matrices_in(path) or any(_with_matrices(path, depth - 1))):
                yield path


def _names_beside(matrix: Path, shape: tuple[int, int], cells: Orientation | None) -> _Names | None:
    found = list(companions(matrix, filter(Path.is_file, matrix.parent.iterdir())))
    # A whole pair of lists goes before half of one.
    for files in sorted(found, key=lambda files: not (files.cells and files.genes)):
        if names := _fitted(files, shape, cells):
            return names
        if files.are_its_own:
            raise InputError(_disagreement(files, shape, cells))
    return None


def _disagreement(files: Companions, shape: tuple[int, int], cells: Orientation | None) -> str:
    genes, barcodes = (
        f"{path.name} lists {len(read_list(path)):,}" if path else f"the list of {kind} is missing"
        for path, kind in ((files.genes, "genes"), (files.cells, "cells"))
    )
    matrix = f"{shape[0]:,} rows and {shape[1]:,} columns" + (f" (read with cells={cells!r})" if cells else "")
    return f"the parts disagree: the matrix has {matrix}, {genes}, and {barcodes}"


def _fitted(files: Companions, shape: tuple[int, int], cells: Orientation | None) -> _Names | None:
    """The names, if the lists are as long as the sides of the matrix."""
    if not files.cells or not files.genes:
        return None
    layout, cell_rows, gene_rows = files.layout, read_list(files.cells), read_list(files.genes)
    fits = {}
    for orientation in [cells] if cells else ("rows", "columns"):
        n_cells, n_genes = shape if orientation == "rows" else shape[::-1]
        tables = below_header(cell_rows, n_cells, layout), below_header(gene_rows, n_genes, layout)
        if tables[0] is not None and tables[1] is not None:
            fits[orientation] = tables[0], tables[1]
    if not fits:
        return None
    chosen = next(iter(fits)) if len(fits) == 1 else layout.cells or orientation_by_shape(shape, 0)
    barcodes, features = fits[chosen]
    symbols = read_list(files.symbols) if files.symbols else []
    if features.shape[1] == 1 and len(symbols) == len(features):
        features[1] = [fields[0] for fields in symbols]
    return _Names(as_obs(barcodes), as_var(features), chosen)


def _refuse_unknown_lists(matrix: Path, shape: tuple[int, int], *, is_whole_folder: bool) -> None:
    """Reading on without the names would lose them, and might turn the matrix the wrong way."""
    others = [path for path in sorted(matrix.parent.iterdir()) if path.is_file() and suffix_of(path) != ".mtx"]
    others = [path for path in others if path.name[0] != "." and (is_whole_folder or seems_to_list_names(path, shape))]
    if others:
        stem = matrix.name[: matrix.name.lower().rindex(".mtx")]
        raise InputError(
            f"{some((path.name for path in others), 5)} may hold its names, but in no layout that is known. Call the"
            f" lists {stem}_barcodes.tsv and {stem}_features.tsv. To do without names, move the matrix away from them."
        )


def _summed_by_gene(data: anndata.AnnData) -> anndata.AnnData:
    """Adds up the spliced, unspliced and ambiguous counts of alevin-fry's USA mode, and keeps each as a layer."""
    n_genes = data.n_vars // len(ALEVIN_LAYERS)
    expected = [gene + ending for ending in ALEVIN_LAYERS.values() for gene in data.var_names[:n_genes]]
    if not n_genes or expected != list(data.var_names):
        return data
    layers = {name: data.X[:, at * n_genes : (at + 1) * n_genes] for at, name in enumerate(ALEVIN_LAYERS)}
    log.info("added up the layers %s; layer= (--layer) takes one of them", some(layers))
    return annotate(to_csr(sum(layers.values())), data.obs, data.var[:n_genes], layers=layers)
