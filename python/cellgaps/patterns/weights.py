"""The patterns' names, and plain views of their weights."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from cellgaps.cogaps.settings import Axis
from cellgaps.data.names import Names, some
from cellgaps.errors import InputError
from cellgaps.options import one_of
from cellgaps.patterns.fit import AnyFit, Fit

_SD_FOR_ZERO = 1e-6  # as in R CoGAPS
_ROUNDING = 1e-12  # a pattern's top cell is 1 in every sample, but for rounding


def rename(fit: AnyFit, names: Mapping[str, str] | Sequence[str]) -> AnyFit:
    """The same result with other pattern names: a list of them all, or a dict from old names to new."""
    if isinstance(names, Mapping):
        pattern_numbers(fit, list(names))
        names = [names.get(name, name) for name in fit.pattern_names]
    new = [names] if isinstance(names, str) else list(map(str, names))
    if len(new) != fit.n_patterns or len(set(new)) != len(new):
        raise InputError(f"{fit.n_patterns} patterns need as many different names, not {some(new, 30)}")
    return replace(fit, pattern_names=new)


def z_scores(fit: Fit, axis: Axis = "genes") -> np.ndarray:
    """Each weight's posterior mean over its SD, as genes (or cells) x patterns."""
    of_genes = one_of("axis", axis, ("genes", "cells")) == "genes"
    mean, sd = (fit.gene_mean, fit.gene_sd) if of_genes else (fit.cell_mean, fit.cell_sd)
    return np.asarray(mean / np.where(sd > _ROUNDING * mean, sd.astype(np.float64), _SD_FOR_ZERO))


def pattern_numbers(fit: Fit, names: str | Sequence[str] | None) -> list[int]:
    """The columns of the named patterns. None is all."""
    if names is None:
        return list(range(fit.n_patterns))
    wanted = list(names) if np.ndim(names) else [names]
    if not wanted or any(name not in fit.pattern_names for name in wanted):
        raise InputError(f"the patterns are {some(fit.pattern_names, 30)}, not {some(wanted, 30)}")
    return [fit.pattern_names.index(str(name)) for name in wanted]


def pattern_vector(fit: Fit, values: object, what: str, largest: float) -> np.ndarray:
    vector = np.asarray(values)
    is_numbers = vector.shape == (fit.n_patterns,) and vector.dtype.kind in "biuf"
    if not (is_numbers and vector.min() >= 0 and 0 < vector.max() <= largest):
        raise InputError(f"{what} must be {fit.n_patterns} numbers from 0 to {largest:g}, not all zero")
    return vector.astype(np.float64)


def alphabetical_order(names: Names) -> np.ndarray:
    return np.argsort(names.to_numpy(str))


def table_of(columns: Mapping[str, np.ndarray], order: np.ndarray | slice = slice(None)) -> pl.DataFrame:
    """The rows at `order`, with NaN as null. Tables are sorted in NumPy: a Polars query hangs in a forked child."""
    return pl.DataFrame(
        pl.Series(name, values[order].tolist(), pl.String)
        if values.dtype.kind in "OU"
        else pl.Series(name, values[order], nan_to_null=True)
        for name, values in columns.items()
    )
