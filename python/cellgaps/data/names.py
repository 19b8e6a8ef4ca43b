"""Names of cells and genes: keeping them distinct, and matching them."""

import logging
import warnings
from collections.abc import Iterable
from itertools import islice, pairwise
from typing import Any, TypeAlias, cast

import numpy as np
import numpy.typing as npt
import pandas as pd
from anndata.utils import make_index_unique

from cellgaps.errors import InputError

log = logging.getLogger("cellgaps")

Names: TypeAlias = "pd.Index[Any]"


_STAND_INS = "numbered"


def as_names(names: Iterable[object]) -> Names:
    """As text. A number that has become a float, as 1001.0 has, is still the name 1001."""
    return pd.Index([str(int(n) if isinstance(n, float) and n.is_integer() else n) for n in names], dtype=object)


def numbered(count: int) -> Names:
    """Stand-ins for cells or genes that came without names. The index's own name tells them from names like "0"."""
    return as_names(range(count)).rename(_STAND_INS)


def are_stand_ins(names: Names) -> bool:
    return names.name == _STAND_INS and not are_real(names)


def are_real(names: Names) -> bool:
    """False for 0, 1, 2 and so on, which may say nothing but the position."""
    return any(str(name) != str(position) for position, name in enumerate(names))


def made_unique(names: Names, what: str) -> Names:
    """Repeats become NAME-1, NAME-2 and so on, as in scanpy, and are reported."""
    if names.is_unique:
        return names
    unique = _suffixed(names)
    repeats = unique[names.duplicated()]
    log.warning("%d repeated %s names were made unique: %s", len(repeats), what, some(repeats))
    return unique


def some(names: Iterable[object], count: int = 3) -> str:
    """The first few, for a message."""
    first = [repr(str(name)[:60]) for name in islice(names, count + 1)]
    return ", ".join(first[:count] + ["..."] * (len(first) > count)) or "none"


def are_numbers(names: Names) -> bool:
    return all(str(name).isdecimal() for name in names)


def positions(given: "Names | None", count: int, wanted: Names, what: str, kind: str) -> npt.NDArray[np.intp]:
    """Where each of the `wanted` cells or genes (`kind`) lies among the `count` that `what` holds.

    Whatever has names is matched by name, also if they are numbers. Position is for a side that has none.
    """
    if given is None or are_stand_ins(given):
        if count != len(wanted) and wanted.name == _STAND_INS and are_real(wanted):  # what a mask left of an array
            return positions(as_names(range(count)), count, wanted, what, kind)
        return _in_order(count, wanted, what, kind)
    names, keys = as_names(given), as_names(wanted)
    found = _by_name(names, keys, what, kind)
    if (found < 0).any():
        if _may_be_in_order(names, keys, found):
            return _in_order(count, wanted, what, kind)
        absent = wanted[found < 0]
        raise InputError(
            f"{what} lacks {len(absent):,} of the {len(wanted):,} {kind}s ({some(absent)}); it names {some(given)}"
        )
    has_row_numbers = isinstance(given, pd.RangeIndex) and not are_real(given)
    if (has_row_numbers or are_stand_ins(wanted)) and count == len(wanted) and (np.diff(found) < 0).any():
        raise InputError(
            f"{what} and the data number their {kind}s in different orders, and on one side the numbers may be only"
            " row numbers. Give both sides names to match by, or give plain values (.to_numpy()) in the data's order."
        )
    return found


def in_order_of(reference: Any, other: Any, what: str) -> Any:
    """`other` in the order of the cells of `reference`, if both are pandas objects."""
    if not all(isinstance(each, pd.Series | pd.DataFrame) for each in (reference, other)):
        return other
    if reference.index.equals(other.index):
        return other
    is_nameless = isinstance(reference.index, pd.RangeIndex) and not are_real(reference.index)
    cells = numbered(len(reference)) if is_nameless else reference.index
    return other.iloc[positions(other.index, len(other), cells, what, "cell")]


def _by_name(names: Names, wanted: Names, what: str, kind: str) -> npt.NDArray[np.intp]:
    """A repeated name is let through only where the data repeat it too, and both have one order."""
    if names.is_unique:
        return names.get_indexer(wanted)
    unique = _suffixed(names)
    found, repeats = unique.get_indexer(wanted), names.duplicated(keep=False) & names.isin(wanted)
    if repeats.any() and not (unique[repeats].isin(wanted).all() and (np.diff(found) > 0).all()):
        raise InputError(f"{what} has several rows for the {kind}s {some(names[repeats].unique())}: keep one for each")
    return found


def _may_be_in_order(names: Names, wanted: Names, found: npt.NDArray[np.intp]) -> bool:
    """Whether one side's names are only row numbers. Those that filtering left still rise; sorted ones do not."""
    if not are_real(names):
        return True
    if not are_numbers(names):
        return not are_real(wanted) and bool((found < 0).all())
    rise = all(int(first) < int(second) for first, second in pairwise(names))
    return are_stand_ins(wanted) or (rise and (not are_real(wanted) or bool((found < 0).all())))


def _in_order(count: int, wanted: Names, what: str, kind: str) -> npt.NDArray[np.intp]:
    if count != len(wanted):
        raise InputError(f"{what} has {count:,} {kind}s and the data has {len(wanted):,}, with no names to match by")
    return np.arange(count)


def _suffixed(names: Names) -> Names:
    with warnings.catch_warnings(action="ignore"):  # that a suffix was taken already
        return cast(Names, make_index_unique(names.astype(object)))
