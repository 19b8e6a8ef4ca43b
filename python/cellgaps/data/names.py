"""Names of cells and genes: keeping them distinct, and matching them."""

import logging
import warnings
from collections.abc import Iterable
from itertools import islice
from typing import Any, TypeAlias, cast

import numpy as np
import numpy.typing as npt
import pandas as pd
from anndata.utils import make_index_unique

from cellgaps.errors import InputError

log = logging.getLogger("cellgaps")

Names: TypeAlias = "pd.Index[Any]"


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
