"""A Matrix Market file with the names of its genes and cells beside it, as in Cell Ranger's folders."""

import re
from itertools import zip_longest
from pathlib import Path

import pandas as pd

from cellgaps.data.annotated import named
from cellgaps.data.names import as_names, some
from cellgaps.data.sparse import to_csr
from cellgaps.errors import InputError
from cellgaps.io.files import reading
from cellgaps.io.formats import parts
from cellgaps.io.formats.market import read_entries, read_header
from cellgaps.io.formats.tenx import FEATURE_TYPES
from cellgaps.io.options import Orientation
from cellgaps.io.tables.grid import Grid
from cellgaps.io.tables.headers import names_rows
from cellgaps.io.tables.text import read_blocks, small_table, trimmed

_GENOME_BEFORE_ID = re.compile(r"(.+?)_+(?:ENS[A-Z]*G|FBgn|WBGene)\d")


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


def read_market(path: Path, cells: Orientation | None = None, *, any_value: bool = False) -> Grid:
    """Returns the cells as rows. A file of `any_value` that has no names is not expression, and stays as it lies."""
    with reading(path):
        header = read_header(path)
        side = cells or ("rows" if any_value else "columns")
        n_cells, n_genes = header.shape[:: 1 if side == "rows" else -1]
        obs, var, side = _names_beside(path, header.shape, cells) or (named(None, n_cells), named(None, n_genes), side)
        entries = read_entries(path, header, any_value=any_value)
    return Grid(to_csr(entries if side == "rows" else entries.T), obs, var, "rows")


def _names_beside(
    matrix: Path, shape: tuple[int, int], cells: Orientation | None
) -> tuple[pd.DataFrame, pd.DataFrame, Orientation] | None:
    n_rows, n_columns = shape
    sizes: dict[Orientation, tuple[int, int]] = {"columns": (n_columns, n_rows), "rows": (n_rows, n_columns)}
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
            lists = " and ".join(f"{f.name} lists {len(_read_names(f, shape)):,}" for f in files if f)
            lack = "" if all(files) else f", but {'features' if files[0] else 'barcodes'}.tsv is missing"
            raise InputError(f"the parts disagree: the matrix has the shape {shape}, and {lists}{lack}")
    return None


def _read_names(path: Path, shape: tuple[int, int]) -> pd.DataFrame:
    with reading(path):
        rows = [record.fields for record in small_table(read_blocks(path))]
    if len(rows) - 1 in shape and (names_rows(rows[0][0]) or trimmed(rows[0]) == ["x"]):  # a header, R's among them
        del rows[0]
    columns = [column for column in zip_longest(*rows, fillvalue="") if any(column)]
    if len(columns) > 1 and all(field == str(number) for number, field in enumerate(columns[0], 1)):
        del columns[0]  # R's row numbers
    return pd.DataFrame(dict(enumerate(columns)), dtype=object)


def _features(table: pd.DataFrame) -> pd.DataFrame:
    """Genes go by their symbols, as in scanpy."""
    if table.shape[1] == 1:
        return named(as_names(table[0]))
    ids, symbols = as_names(table[0]), as_names(table[1])
    var = pd.DataFrame(
        {"gene_ids": ids}, index=as_names(symbol or id_ for symbol, id_ in zip(symbols, ids, strict=True))
    )
    if table.shape[1] > 2:
        known = {name.lower(): name for name in FEATURE_TYPES}
        spelt = {text: known.get(" ".join(text.lower().split()), text) for text in table[2].unique()}
        if set(spelt.values()) & set(known.values()):
            if "" in spelt:
                raise InputError(f"its list of features gives no type for {some(var.index[table[2] == ''])}")
            var["feature_types"] = table[2].map(spelt).to_numpy()
    # With several genomes, Cell Ranger puts the name of one before each ID.
    genomes = [match[1] if "_" in id_ and (match := _GENOME_BEFORE_ID.match(id_)) else "" for id_ in ids]
    if len(set(genomes) - {""}) > 1:
        var["genome"] = genomes
    return var
