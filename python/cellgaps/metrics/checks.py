"""Checks on the labels, numbers and coordinates that the scores take."""

from collections.abc import Sized
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import pandas as pd
import scipy.sparse as sp

from cellgaps.errors import InputError
from cellgaps.options import resolve_seed

Floats: TypeAlias = npt.NDArray[np.floating[Any]]
Codes: TypeAlias = npt.NDArray[np.intp]


def label_codes(labels: Any, name: str) -> Codes:
    """The labels as 0, 1, 2 and so on, in order of first appearance."""
    values = np.asarray(labels, dtype=object)
    if values.ndim != 1 or not values.size:
        raise InputError(f"{name} must be a list of labels, one for each cell")
    codes = pd.factorize(values)[0]
    if (missing := np.flatnonzero(codes < 0)).size:
        raise InputError(f"{name} has {missing.size:,} missing labels, the first at position {missing[0]}")
    return codes


def finite(values: Any, name: str, *, ndim: int = 1) -> Floats:
    try:
        numbers = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold only numbers: {error}") from error
    if numbers.ndim != ndim or not numbers.size:
        wanted = "a list of numbers" if ndim == 1 else "an array of cells x coordinates"
        raise InputError(f"{name} must be {wanted}, but its shape is {numbers.shape}")
    if (bad := np.argwhere(~np.isfinite(numbers))).size:
        raise InputError(f"{name} has {len(bad):,} missing or infinite values, the first at position {bad[0, 0]}")
    return numbers


def stage_numbers(stages: Any, name: str) -> Floats:
    """Numbers as they are, and ordered categories by their order. Text has no order that could be trusted."""
    if isinstance(kind := getattr(stages, "dtype", None), pd.CategoricalDtype) and kind.ordered:
        codes = pd.Categorical(stages).codes
        return finite(np.where(codes < 0, np.nan, codes), name)
    try:
        return finite(stages, name)
    except InputError as error:
        raise InputError(f"{error}. Give a number for each cell, or an ordered pandas Categorical") from error


def coordinates(points: Any, at_least: int = 1) -> Floats:
    if sp.issparse(points) or hasattr(points, "obs"):
        raise InputError("points must be coordinates, not expression: pass metrics.principal_components(data)")
    checked = finite(points, "points", ndim=2)
    if len(checked) < at_least:
        raise InputError(f"this needs at least {at_least:,} cells, and there are {len(checked):,}")
    return checked


def same_length(**named: Sized) -> None:
    if len({len(values) for values in named.values()}) > 1:
        lengths = " and ".join(f"{name} has {len(values):,}" for name, values in named.items())
        raise InputError(f"the lengths differ: {lengths}")


def generator(seed: int | None) -> np.random.Generator:
    return np.random.default_rng(resolve_seed(seed))


def random_state(rng: np.random.Generator) -> int:
    """A seed in the range that scikit-learn and scanpy take."""
    return int(rng.integers(2**31))


def sample(count: int, limit: int, rng: np.random.Generator) -> Codes:
    """All of `count` positions, or `limit` of them at random, in order."""
    return np.arange(count) if count <= limit else np.sort(rng.choice(count, limit, replace=False))
