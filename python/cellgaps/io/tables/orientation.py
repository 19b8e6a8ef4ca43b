"""Tells from the names of a table's rows and columns which of them are the cells."""

import re
from typing import Literal

from cellgaps.data.names import Names
from cellgaps.io.options import Orientation

_BARCODE = re.compile(r"(?<![A-Za-z])[ACGTN]{10,}(?![A-Za-z])")
_GENE_ID = re.compile(r"(?<![A-Z])(ENS[A-Z]{0,6}[GT]\d{11}|FBgn\d{7}|WBGene\d{8}|AT[1-5CM]G\d{5})")
# Genes that nearly every vertebrate matrix holds, and that nobody names a cell after.
_COMMON_GENE = re.compile(r"RP[LS]\d{1,2}[AXL]?|MT-(CO|ND|ATP)\d|ACTB|GAPDH|B2M|MALAT1|EEF1A1|TMSB4X", re.IGNORECASE)


def orientation_by_names(rows: Names, columns: Names) -> Orientation | None:
    """Where the names plainly put the cells, if they do."""
    down, across = _kind(rows), _kind(columns)
    if down == across:
        return None
    return "rows" if down == "cell" or across == "gene" else "columns"


def _kind(names: Names) -> Literal["cell", "gene"] | None:
    sample = [str(name) for name in names[:: len(names) // 200 + 1]]
    if 2 * sum(bool(_GENE_ID.search(name)) for name in sample) > len(sample):
        return "gene"
    if 2 * sum(bool(_BARCODE.search(name)) for name in sample) > len(sample):
        return "cell"
    common = [name for name in map(str, names[:100_000]) if _COMMON_GENE.fullmatch(name)]
    return "gene" if len(common) >= 5 and len({name[:3].upper() for name in common}) >= 3 else None
