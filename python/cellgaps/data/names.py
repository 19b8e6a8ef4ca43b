"""Names of cells and genes: keeping them distinct, telling which is which, and matching them."""

import logging
import re
import warnings
from collections.abc import Iterable
from itertools import islice
from typing import Any, Literal, TypeAlias, cast

import numpy as np
import numpy.typing as npt
import pandas as pd
from anndata.utils import make_index_unique

from cellgaps.errors import InputError

log = logging.getLogger("cellgaps")

Names: TypeAlias = "pd.Index[Any]"
Side: TypeAlias = Literal["rows", "columns"]

_BARCODE = re.compile(r"(?<![A-Za-z])[ACGTN]{10,}(?![A-Za-z])")
_GENE_ID = re.compile(r"(?<![A-Z])(ENS[A-Z]{0,6}[GT]\d{11}|FBgn\d{7}|WBGene\d{8}|AT[1-5CM]G\d{5})")
# Genes that nearly every vertebrate matrix holds, and that nobody names a cell after.
_COMMON_GENE = re.compile(r"RP[LS]\d{1,2}[AXL]?|MT-(CO|ND|ATP)\d|ACTB|GAPDH|B2M|MALAT1|EEF1A1|TMSB4X", re.IGNORECASE)


def as_names(names: Iterable[object]) -> Names:
    return pd.Index([str(name) for name in names], dtype=object)


def numbered(count: int) -> Names:
    """The stand-ins that AnnData gives to nameless cells and genes."""
    return as_names(range(count))


def are_real(names: Names) -> bool:
    """False for the stand-ins 0, 1, 2 and so on, which say nothing but the position."""
    return any(str(name) != str(position) for position, name in enumerate(names))


def made_unique(names: Names, what: str) -> Names:
    """Repeats become NAME-1, NAME-2 and so on, as in scanpy, and are reported."""
    if names.is_unique:
        return names
    with warnings.catch_warnings(action="ignore"):  # that a suffix was taken already
        unique = make_index_unique(names.astype(object))
    repeats = unique[names.duplicated()]
    log.warning("%d repeated %s names were made unique: %s", len(repeats), what, some(repeats))
    return cast(Names, unique)


def some(names: Iterable[object], count: int = 3) -> str:
    """The first few, for a message."""
    first = [repr(str(name)[:60]) for name in islice(names, count + 1)]
    return ", ".join(first[:count] + ["..."] * (len(first) > count)) or "none"


def positions(given: "Names | None", count: int, wanted: Names, what: str, kind: str) -> npt.NDArray[np.intp]:
    """Where each of the `wanted` cells or genes (`kind`) lies among the `count` that `what` holds.

    They are matched by name if both sides have names, and otherwise by position.
    """
    if given is not None and are_real(given):
        found = made_unique(as_names(given), kind).get_indexer(wanted)
        if (found >= 0).all():
            return found
        if are_real(wanted):
            absent = wanted[found < 0]
            raise InputError(
                f"{what} lacks {len(absent):,} of the {len(wanted):,} {kind}s ({some(absent)}); it names {some(given)}"
            )
    if count != len(wanted):
        raise InputError(f"{what} has {count:,} {kind}s and the data has {len(wanted):,}, with no names to match by")
    return np.arange(count)


def side_of_cells(rows: Names, columns: Names) -> Side | None:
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
