"""Analysis of variance of the patterns' weights, among cells or among the averages of samples."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy
import scipy.sparse as sp

from cellgaps.errors import InputError

MAX_LEVELS = 2000
_ROUNDING = 1e-10


class UntestableError(InputError):
    """The covariate does not vary, or has no replicates."""


class Anova(NamedTuple):
    """Each has a value for every pattern, or one for them all."""

    effect: np.ndarray
    highest: Any
    n: int
    f: Any
    p_value: Any


def is_quantity(values: "pd.Series[Any]") -> bool:
    return values.dtype.kind == "f"


def analyse(weights: np.ndarray, tested: pd.DataFrame, adjusters: pd.DataFrame, units: str) -> Anova:
    """What the `tested` columns explain of the weights beyond the `adjusters`. `units` names the rows, for messages."""
    label, n = " + ".join(tested.columns), len(weights)
    if not n:
        raise UntestableError(f"no cell has a value for {label!r}")
    weights, base = weights - weights.mean(axis=0), _design(adjusters)
    whole = sp.hstack([base, _design(tested)], format="csr")
    (base_slopes, base_rank), (slopes, rank) = _least_squares(base, weights), _least_squares(whole, weights)
    df_effect, df_error = rank - base_rank, n - rank
    if not df_effect:
        cause = "is the same for all" if adjusters.empty else "follows from the other covariates in the"
        raise UntestableError(f"{label!r} {cause} {n:,} {units}, so it can explain nothing")
    if not df_error:
        raise UntestableError(f"{label!r} cannot be tested on {n:,} {units}: no group has a replicate")
    unexplained = weights - base @ base_slopes
    before, after = np.square(unexplained).sum(axis=0), np.square(weights - whole @ slopes).sum(axis=0)
    varies = before > _ROUNDING * np.square(weights).sum(axis=0)
    effect = np.where(varies, 1 - after / np.where(varies, before, 1), 0).clip(0, 1)
    with np.errstate(divide="ignore"):
        f = effect / (1 - effect) * df_error / df_effect
    highest: Any = None
    if tested.shape[1] == 1:  # The first of the tested columns' slopes is that of a constant.
        values, own = tested.iloc[:, 0], slopes[base.shape[1] + 1 :]
        levels = np.array(list(map(str, pd.factorize(values)[1])), object) if not is_quantity(values) else None
        highest = np.where(own[0] > 0, "high", "low") if levels is None else levels[own.argmax(axis=0)]
    return Anova(effect, highest, n, f, scipy.special.fdtrc(df_effect, df_error, f))


def by_sample(
    weights: np.ndarray, tested: pd.DataFrame, adjusters: pd.DataFrame, samples: np.ndarray
) -> tuple[np.ndarray, pd.DataFrame, pd.DataFrame]:
    """The arguments of `analyse` with one row for each sample's cells of each tested group.

    A quantity that varies within a sample gives two rows, for the cells below and above the sample's median.
    """
    varying = [name for name in adjusters if adjusters[name].groupby(samples).nunique().max() > 1]
    if varying:  # These are taken out cell by cell, from comparisons within samples.
        own, held = _design(adjusters[varying]), _design(tested.assign(**{"": pd.Categorical(samples)}))
        weights = weights - own @ _least_squares(sp.hstack([own, held], format="csr"), weights)[0][: own.shape[1]]
    table = pd.concat([tested, adjusters.drop(columns=varying)], axis=1)
    keys: list[Any] = [samples]
    for _, values in tested.items():
        is_above = is_quantity(values) and values > values.groupby(samples).transform("median")
        keys.append(np.asarray(is_above) if is_quantity(values) else pd.factorize(values)[0])
    means = pd.DataFrame(weights).groupby(keys, sort=False).mean()
    summaries = {name: "mean" if is_quantity(table[name]) else "first" for name in table}
    rows, owners = (
        table.groupby(keys, sort=False).agg(summaries).reset_index(drop=True),
        means.index.get_level_values(0),
    )
    # Where a sample has several rows, they are compared within it, as in a paired test.
    others = (
        pd.DataFrame({"the replicates": pd.Categorical(owners)})
        if owners.has_duplicates
        else rows.drop(columns=tested.columns)
    )
    return means.to_numpy(), rows[tested.columns], others


def _design(table: pd.DataFrame) -> "sp.csr_matrix[np.float64]":
    """A constant, then a standardised column for each quantity and an indicator for each group."""
    n, parts = len(table), [sp.csr_matrix(np.ones((len(table), 1)))]
    for name, values in table.items():
        if is_quantity(values):
            centred, varies = values.to_numpy() - values.mean(), np.ptp(values) > _ROUNDING * values.abs().max()
            parts.append(sp.csr_matrix((centred / centred.std() if varies else 0 * centred)[:, None]))
            continue
        codes, levels = pd.factorize(values)
        if len(levels) > MAX_LEVELS:
            raise InputError(f"{name!r} has {len(levels):,} different values, and groups are limited to {MAX_LEVELS:,}")
        parts.append(sp.csr_matrix((np.ones(n), codes, np.arange(n + 1)), (n, len(levels))))
    return sp.csr_matrix(sp.hstack(parts))


def _least_squares(design: "sp.csr_matrix[np.float64]", weights: np.ndarray) -> tuple[np.ndarray, int]:
    """The slopes, and the design's rank."""
    inverse, rank = scipy.linalg.pinvh((design.T @ design).toarray(), rtol=_ROUNDING, return_rank=True)
    return inverse @ (design.T @ weights), int(rank)
