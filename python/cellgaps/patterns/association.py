"""Which covariates the patterns go with."""

import re
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
import pandas as pd
import polars as pl
import scipy

from cellgaps.data.groups import are_groups
from cellgaps.data.names import some
from cellgaps.errors import InputError
from cellgaps.io.side.labels import CellValues, cell_table, cell_values
from cellgaps.options import one_of
from cellgaps.patterns.anova import MAX_LEVELS, UntestableError, analyse, by_sample, is_quantity
from cellgaps.patterns.fit import Fit
from cellgaps.patterns.weights import table_of

Kind: TypeAlias = Literal["groups", "quantity"]
Covariates: TypeAlias = "CellValues | list[str]"

# The columns of obs that are taken as replicates, widest first. Seurat names its samples `orig.ident`.
_REPLICATES = [
    re.compile(rf"({words})([ _.]?(id|name))?", re.IGNORECASE)
    for words in ("donor|patient|individual|subject|animal|mouse", "sample|replicate|orig.ident", "batch")
]


def associate(
    fit: Fit,
    covariates: Covariates,
    *,
    within: "CellValues | None" = None,
    adjust_for: "Covariates | None" = None,
    donor: "CellValues | Literal[False] | None" = None,
    kind: Kind | Mapping[str, Kind] | None = None,
) -> pl.DataFrame:
    """How much of each pattern's cell weights each covariate explains, by analysis of variance.

    Cells without counts, or without a value, are left out. Several covariates are tested one by one, and also
    together, in rows such as "age + sex": that is R CoGAPS's MANOVA.

    Args:
        covariates: One or a list of the columns of obs; or a table, a file, or a value for each cell.
        within: Test in each of these groups apart, as for a condition within each cell type.
        adjust_for: Test only what the covariates explain beyond these others.
        donor: The independent replicates. Cells of one donor are not independent, so each donor's cells of each group
            are averaged before the test, and groups that occur within donors are compared there. By default this is a
            column of obs with a name such as donor, patient or sample, or else the fit's batches. False tests cells.
        kind: "groups" or "quantity", for all covariates or in a dict by name. By default, text and whole numbers that
            repeat like codes are groups, and other numbers are a quantity, which is fitted by a line.

    Returns:
        By covariate, strongest first: `pattern`, `covariate`, `effect` (the share of the variance among cells that is
        explained), `highest` (the group with the largest mean weight, or "high" or "low" for a quantity), `n` (cells or
        averages), `f`, `p_value`, `q_value` (Benjamini-Hochberg, over the table), `kind`, `unit` (what the p-value is
        evidence about: "cells", or the replicates' column) and any `within`. Without replicates there is no p-value.
    """
    obs = fit.annotations.obs
    table = covariate_table(covariates, obs, "covariates")
    names = list(table.columns)
    if adjust_for is not None:
        table = pd.concat([table, covariate_table(adjust_for, obs, "adjust_for")], axis=1)
    if table.columns.has_duplicates or not names:
        raise InputError(f"covariates must be one or more different columns, not {list(table.columns)}")
    table, adjusters = _typed(table, kind), list(table.columns[len(names) :])
    unit, donors = _replicates(fit, donor)
    strata = _strata(within, obs)
    must_test, found = donor is not None and within is None, []
    for tested in [[name] for name in names] + [names] * (len(names) > 1):
        known = table[tested + adjusters].notna().all(axis=1).to_numpy() & ~fit.empty_cells & (donors >= 0)
        failures = []
        for stratum, members in strata.items():
            try:
                columns = _test(fit, known & members, table[tested], table[adjusters], unit, donors, must_test)
                found.append(columns | ({} if within is None else {"within": np.full(fit.n_patterns, stratum, object)}))
            except UntestableError as error:  # A cell type that only one condition has must not stop the others.
                failures.append(error)
        if len(failures) == len(strata):
            raise failures[0]
    columns = {name: np.concatenate([each[name] for each in found]) for name in found[0]}
    is_tested = ~np.isnan(columns["p_value"])
    if is_tested.any():
        columns["q_value"][is_tested] = scipy.stats.false_discovery_control(columns["p_value"][is_tested])
    return table_of(columns)


def _test(
    fit: Fit,
    cells: np.ndarray,
    tested: pd.DataFrame,
    adjusters: pd.DataFrame,
    unit: str | None,
    donors: np.ndarray,
    must_test: bool,
) -> dict[str, np.ndarray]:
    """If the replicates allow no test, that is an error with `must_test`, and otherwise leaves no p-value."""
    weights, tested, adjusters = fit.cell_mean[cells].astype(np.float64), tested[cells], adjusters[cells]
    result = among_cells = analyse(weights, tested, adjusters, "cells")
    if unit is not None:
        try:
            result = analyse(*by_sample(weights, tested, adjusters, donors[cells]), f"averages by {unit}")
        except UntestableError:
            if must_test:
                raise
            result = among_cells._replace(n=len(set(donors[cells])), f=np.nan, p_value=np.nan)
    columns: dict[str, Any] = {
        "pattern": fit.pattern_names,
        "covariate": " + ".join(tested.columns),
        **result._replace(effect=among_cells.effect)._asdict(),
        "q_value": np.nan,
        "kind": " + ".join("quantity" if is_quantity(tested[name]) else "groups" for name in tested),
        "unit": unit or "cells",
    }
    order = np.argsort(-among_cells.effect, kind="stable")
    return {name: np.broadcast_to(values, fit.n_patterns)[order] for name, values in columns.items()}


def covariate_table(source: Any, obs: pd.DataFrame, what: str) -> pd.DataFrame:
    """A column for each covariate. A list holds either several sources, or one value for each cell."""
    is_list = isinstance(source, list | tuple) and len(source) > 0
    if is_list and (len(source) != len(obs) or all(isinstance(each, str) and each in obs for each in source)):
        table = pd.concat([cell_table(each, obs, what) for each in source], axis=1)
    else:
        table = cell_table(source, obs, what)
    return table.rename(columns=str).replace([np.inf, -np.inf], np.nan)


def _typed(table: pd.DataFrame, kind: Kind | Mapping[str, Kind] | None) -> pd.DataFrame:
    """Groups become categories, and quantities become floats."""
    stated = dict(kind) if isinstance(kind, Mapping) else dict.fromkeys(table.columns, kind)
    if unknown := stated.keys() - set(table.columns):
        raise InputError(f"kind names {some(sorted(unknown))}, but the covariates are {some(table.columns, 30)}")
    typed: dict[Any, Any] = {}
    for name, values in table.items():
        taken = stated.get(str(name)) or ("groups" if are_groups(values) else "quantity")
        if one_of("kind", taken, get_args(Kind)) == "groups":
            is_float = values.dtype.kind == "f"  # Missing values turn whole numbers into floats.
            typed[name] = (values.convert_dtypes() if is_float else values).astype("category")
        else:
            typed[name] = pd.to_numeric(values.astype(object), errors="coerce").astype(np.float64)
            if (lost := typed[name].isna() & values.notna()).any():
                raise InputError(f"{name!r} cannot be a quantity, since it holds {some(values[lost].unique())}")
    return pd.DataFrame(typed)


def _replicates(fit: Fit, donor: "CellValues | Literal[False] | None") -> tuple[str | None, np.ndarray]:
    """What the replicates are called, and each cell's, or −1. Without any, all cells are in one."""
    obs = fit.annotations.obs
    if donor is None:
        named = [[obs[key] for key in obs if pattern.fullmatch(str(key))] for pattern in _REPLICATES]
        batches = [] if fit.batches is None else [pd.Series(fit.batches, name="batch")]
        for values in (*named[0], *named[1], *batches, *named[2]):
            if 1 < values.nunique() <= min(len(obs) / 2, MAX_LEVELS):
                return str(values.name), pd.factorize(values)[0]
    if donor is None or donor is False:
        return None, np.zeros(len(obs), np.intp)
    values = cell_values(donor, obs, "donor")
    return str(values.name), pd.factorize(values)[0]


def _strata(within: "CellValues | None", obs: pd.DataFrame) -> dict[str, Any]:
    if within is None:
        return {"": True}
    codes, labels = pd.factorize(cell_values(within, obs, "within", allow_missing=True), sort=True)
    if not 0 < len(labels) <= MAX_LEVELS:
        raise InputError(f"within has {len(labels):,} different values, and must have from 1 to {MAX_LEVELS:,}")
    return {str(label): codes == code for code, label in enumerate(labels)}
