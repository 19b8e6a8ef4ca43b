"""The lists of cells and of genes that lie beside a Matrix Market file."""

import re
from contextlib import suppress
from itertools import islice, zip_longest
from pathlib import Path

import pandas as pd

from cellgaps.data.names import some
from cellgaps.errors import InputError
from cellgaps.io.files import reading, suffix_of
from cellgaps.io.formats.tenx import FEATURE_TYPES
from cellgaps.io.pipelines import MarketLayout
from cellgaps.io.tables.decimals import is_number
from cellgaps.io.tables.grid import Label, annotated_rows
from cellgaps.io.tables.headers import names_genes, names_rows
from cellgaps.io.tables.text import read_blocks, small_table, trimmed

_GENOME_BEFORE_ID = re.compile(r"(.+?)_+(?:ENS[A-Z]*G|FBgn|WBGene)\d")
_DEFAULT_HEADERS = ("x", "V1", "0")  # of R and of pandas
_NOT_TEXT = (".h5", ".h5ad", ".loom", ".rds", ".bam", ".bus", ".parquet", ".xlsx", ".png", ".pdf", ".html")
_MOST_BYTES_PER_NAME = 500
_MOST_BLOCKS = 16


def read_list(path: Path) -> list[list[str]]:
    with reading(path):
        return [record.fields for record in small_table(read_blocks(path))]


def below_header(rows: list[list[str]], count: int, layout: MarketLayout) -> pd.DataFrame | None:
    """The `count` rows as a table, or None if there are not as many. Columns without a header are numbered."""
    first = rows[0][0]
    has_header = len(rows) == count + 1 and (layout.has_headers or names_rows(first) or first in _DEFAULT_HEADERS)
    # R gives the row names no header.
    has_header = has_header or (len(rows) == count + 1 > 1 and len(trimmed(rows[0])) == len(trimmed(rows[1])) - 1)
    if len(rows) != count + has_header or (layout.has_headers and not has_header) or not count:
        return None
    columns = list(zip_longest(*rows[has_header:], fillvalue=""))
    headers = [""] * (len(columns) - len(rows[0])) + rows[0] if has_header else []
    table = {(headers[at] if headers else "") or at: column for at, column in enumerate(columns) if any(column)}
    frame = pd.DataFrame(table, dtype=object)
    starts = (0, 1) if has_header else (1,)  # pandas counts rows from 0, and R from 1
    is_numbered = any(all(field == str(n) for n, field in enumerate(frame.iloc[:, 0], start)) for start in starts)
    return frame.iloc[:, 1:] if is_numbered and len(table) > 1 and _feature_types(frame) is None else frame


def as_obs(table: pd.DataFrame) -> pd.DataFrame:
    """The first column names the cells, and those that have a header annotate them."""
    notes = [Label(header, column) for header, column in table.iloc[:, 1:].items() if isinstance(header, str)]
    return annotated_rows([Label("", table.iloc[:, 0]), *notes], quietly=True)


def as_var(table: pd.DataFrame) -> pd.DataFrame:
    """Genes go by their symbols, as in scanpy. Those follow the IDs, and the types of features follow them."""
    ids, types = table.iloc[:, 0], _feature_types(table)
    if types is None and not _holds_symbols(table):
        var = as_obs(table)
    else:
        rest = table.iloc[:, 1:].copy()
        rest.iloc[:, 0] = rest.iloc[:, 0].where(rest.iloc[:, 0] != "", ids)
        var = as_obs(rest).assign(gene_ids=ids.to_numpy())
    if types is not None:
        if "" in set(types):
            raise InputError(f"its list of features gives no type for {some(var.index[types == ''])}")
        var["feature_types"] = types.to_numpy()
    # With several genomes, Cell Ranger puts the name of one before each ID.
    genomes = [match[1] if "_" in id_ and (match := _GENOME_BEFORE_ID.match(id_)) else "" for id_ in ids]
    if len(set(genomes) - {""}) > 1:
        var["genome"] = genomes
    return var


def _feature_types(table: pd.DataFrame) -> "pd.Series[str] | None":
    known = {name.lower(): name for name in FEATURE_TYPES}
    texts = table.iloc[:, 2].unique() if table.shape[1] > 2 else []
    spelt = {text: known.get(" ".join(text.lower().split()), text) for text in texts}
    return table.iloc[:, 2].map(spelt) if set(spelt.values()) & set(known.values()) else None


def _holds_symbols(table: pd.DataFrame) -> bool:
    """Whether the second column does, and not some annotation such as a length or a biotype."""
    if table.shape[1] < 2:
        return False
    first, second = table.columns[:2]
    if isinstance(second, str):
        return names_genes(second) and "id" not in second.lower() and (isinstance(first, int) or "id" in first.lower())
    symbols = table[second][table[second] != ""]
    return 2 * symbols.nunique() > len(symbols) and not all(map(is_number, symbols))


def seems_to_list_names(path: Path, shape: tuple[int, int]) -> bool:
    """Whether a file begins its lines with distinct names, one for each row or for each column of a matrix."""
    if suffix_of(path) in _NOT_TEXT or not 0 < path.stat().st_size <= _MOST_BYTES_PER_NAME * max(shape):
        return False
    with suppress(InputError, OSError):
        rows = [record.fields for record in small_table(islice(read_blocks(path), _MOST_BLOCKS))]
        is_matrix = sum(map(is_number, rows[-1])) >= min(shape)
        has_names = any(2 * len(set(column)) > len(rows) + 1 for column in islice(zip_longest(*rows), 2))
        return (len(rows) in shape or len(rows) - 1 in shape) and has_names and not is_matrix
    return False
