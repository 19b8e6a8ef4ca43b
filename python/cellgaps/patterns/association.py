"""Which covariates the patterns go with."""

from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import scipy
import scipy.sparse as sp

from cellgaps.errors import InputError
from cellgaps.io.side.labels import CellValues, cell_table, cell_values
from cellgaps.patterns.fit import Fit
from cellgaps.patterns.weights import table_of

MAX_LEVELS = 2000
_ROUNDING = 1e-10


def associate(fit: Fit, covariates: "CellValues | list[str]", *, donor: "CellValues | None" = None) -> pl.DataFrame:
    """How much of each pattern's cell weights each covariate explains, by analysis of variance.

    Numbers are fitted by a line, and anything else as groups. Cells without a value are left out of that test.
    Several covariates are also tested together, in rows such as "age + sex": that is R CoGAPS's MANOVA.

    Args:
        covariates: One or a list of the columns of obs; or a table, a file, or a value for each cell.
        donor: Cells of one donor are not independent, so tests on cells overstate the evidence. With this column,
            the cells of each donor and group are averaged first. Groups that occur within donors are compared there.

    Returns:
        By covariate, strongest first: `pattern`, `covariate`, `effect` (the share of variance explained: η², or
        Pillai's trace), `highest` (the group with the largest mean weight, or "high" or "low" for numbers), `n` (cells
        or averages), `f`, `p_value` and `q_value` (Benjamini-Hochberg, over the table).
    """
    obs = fit.annotations.obs
    if isinstance(covariates, list | tuple) and 0 < len(covariates) != len(obs):
        table = pd.concat([cell_table(each, obs, "covariates") for each in covariates], axis=1)
    else:
        table = cell_table(covariates, obs, "covariates")
    table = table.rename(columns=str).replace([np.inf, -np.inf], np.nan)
    if table.columns.has_duplicates or table.columns.empty:
        raise InputError(f"covariates must be one or more different columns, not {list(table.columns)}")
    donors = None if donor is None else pd.factorize(cell_values(donor, obs, "donor"))[0]
    tests = [[name] for name in table.columns] + [list(table.columns)] * (table.shape[1] > 1)
    found = [_test(fit, table[names], donors) for names in tests]
    columns = {name: np.concatenate([each[name] for each in found]) for name in found[0]}
    return table_of(columns | {"q_value": scipy.stats.false_discovery_control(columns["p_value"])})


def _test(fit: Fit, table: pd.DataFrame, donors: np.ndarray | None) -> dict[str, np.ndarray]:
    label, known = " + ".join(table.columns), table.notna().all(axis=1).to_numpy()
    table, weights = table[known], fit.cell_mean[known].astype(np.float64)
    if table.empty:
        raise InputError(f"no cell has a value for {label!r}")
    blocks = np.zeros(len(table), np.intp)
    if donors is not None:
        table, weights, owners = _averaged(table, weights, donors[known])
        blocks = owners if len(set(owners)) < len(owners) else np.zeros_like(owners)
    weights -= weights.mean(axis=0)
    base = _indicators(blocks, "donor")
    before, base_rank = _unexplained(base, weights)
    after, rank = _unexplained(sp.hstack([base, *(_columns(table[name]) for name in table)], format="csr"), weights)
    df_effect, df_error = rank - base_rank, len(table) - rank
    units = "cells" if donors is None else "averages by donor"
    if not df_effect:
        raise InputError(f"{label!r} is the same for all {len(table):,} {units}, so it can explain nothing")
    if not df_error:
        raise InputError(f"{label!r} cannot be tested on {len(table):,} {units}: no group has a replicate")
    effect = np.where(before > 0, 1 - after / np.where(before > 0, before, 1), 0).clip(0, 1)
    with np.errstate(divide="ignore"):
        f = effect / (1 - effect) * df_error / df_effect
    within_blocks = weights - pd.DataFrame(weights).groupby(blocks).transform("mean").to_numpy()
    highest = _highest(table.iloc[:, 0], within_blocks) if table.shape[1] == 1 else [None] * fit.n_patterns
    columns = {
        "pattern": np.array(fit.pattern_names, object),
        "covariate": np.full(fit.n_patterns, label, object),
        "effect": effect,
        "highest": np.array(highest, object),
        "n": np.full(fit.n_patterns, len(table)),
        "f": f,
        "p_value": scipy.special.fdtrc(df_effect, df_error, f),
    }
    return {name: values[np.argsort(-effect, kind="stable")] for name, values in columns.items()}


def _averaged(
    table: pd.DataFrame, weights: np.ndarray, donors: np.ndarray
) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """One row for each donor and combination of groups: its covariates, its mean weights and its donor."""
    keys: list[Any] = [donors, *(table[name].to_numpy() for name in table if not _is_number(table[name]))]
    grouped = table.groupby(keys, sort=False)
    units = grouped.agg({name: "mean" if _is_number(table[name]) else "first" for name in table})
    means = pd.DataFrame(weights).groupby(keys, sort=False).mean()
    return units.reset_index(drop=True), means.to_numpy(copy=True), pd.factorize(means.index.get_level_values(0))[0]


def _is_number(values: "pd.Series[Any]") -> bool:
    return values.dtype.kind in "iuf"


def _columns(values: "pd.Series[Any]") -> "sp.csr_matrix[np.float64]":
    if not _is_number(values):
        return _indicators(pd.factorize(values)[0], str(values.name))
    numbers = values.to_numpy(np.float64)
    centred = numbers - numbers.mean()
    varies = np.ptp(numbers) > _ROUNDING * np.abs(numbers).max()
    return sp.csr_matrix((centred / centred.std() if varies else 0 * centred)[:, None])


def _indicators(codes: np.ndarray, name: str) -> "sp.csr_matrix[np.float64]":
    if (n_levels := codes.max() + 1) > MAX_LEVELS:
        raise InputError(f"{name!r} has {n_levels:,} different values, and groups are limited to {MAX_LEVELS:,}")
    return sp.csr_matrix((np.ones(len(codes)), codes, np.arange(len(codes) + 1)), (len(codes), n_levels))


def _unexplained(design: "sp.csr_matrix[np.float64]", weights: np.ndarray) -> tuple[np.ndarray, int]:
    """Each pattern's residual sum of squares, and the design's rank."""
    inverse, rank = scipy.linalg.pinvh((design.T @ design).toarray(), rtol=_ROUNDING, return_rank=True)
    return np.square(weights - design @ (inverse @ (design.T @ weights))).sum(axis=0), int(rank)


def _highest(values: "pd.Series[Any]", weights: np.ndarray) -> list[str]:
    if _is_number(values):
        return ["high" if slope > 0 else "low" for slope in (_columns(values).T @ weights)[0]]
    return list(map(str, pd.DataFrame(weights).groupby(values.to_numpy(), sort=False).mean().idxmax()))
