"""The result of `choose_n_patterns`, and the rule that reads its table."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl


class Rule(NamedTuple):
    recurs_from: float
    """The stability from which a pattern counts as recurring."""
    tolerance: float
    """The share of the best gain in held-out error that a smaller number of patterns may give up."""
    near: float
    """The closer look starts at the first candidate whose first fits have all but this share of the best gain."""


# Folds measure the error so well that rare programmes show. The published model's short chains agree less exactly.
RULES = {"counts": Rule(0.85, 0.005, 0.01), "cogaps": Rule(0.8, 0.02, 0.02)}


@dataclass(frozen=True, eq=False, repr=False)
class PatternChoice:
    """The evidence for each number of patterns. `cellgaps.plot.pattern_choice` draws it."""

    best: int
    """The number of patterns that was chosen."""
    rule: str
    """Why `best` was chosen, in plain words."""
    table: pl.DataFrame
    """For each n_patterns: the `error` on held-out data; its `excess` over the lowest error of a candidate whose
    patterns recur, with the standard error `excess_se`; the mean and the lowest of the patterns' `stability`, which is
    the correlation that most fits reach; `n_empty`; whether the fit had `settled`; and the `n_chains` behind these."""
    seed: int
    """The seed that repeats the sweep."""
    recurs_from: float = RULES["cogaps"].recurs_from
    """The stability from which a pattern counted as recurring."""

    def __repr__(self) -> str:
        with pl.Config(tbl_rows=-1, tbl_cols=-1, tbl_width_chars=120, tbl_hide_dataframe_shape=True):
            return f"{self.table}\n{self.rule}"


def eligible(min_stability: np.ndarray, rule: Rule) -> np.ndarray:
    """A mask of the candidates whose patterns all recur. If there is none, the first stands in."""
    recurs = min_stability >= rule.recurs_from
    return recurs if recurs.any() else np.arange(len(recurs)) == 0


def apply_rule(table: pl.DataFrame, error_without_patterns: float, rule: Rule) -> tuple[int, str]:
    """The chosen number of patterns, and the reason in words."""
    counts, errors, stability = (table[name].to_numpy() for name in ("n_patterns", "error", "min_stability"))
    if not (stability >= rule.recurs_from).any():
        return int(counts[0]), f"No candidate's patterns all recur, so K = {counts[0]}, the smallest, is a mere guess."
    places = np.flatnonzero(eligible(stability, rule))
    lowest = places[errors[places].argmin()]
    allowance = np.maximum(table["excess_se"].to_numpy(), rule.tolerance * (error_without_patterns - errors[lowest]))
    best = int(counts[next(place for place in places if errors[place] - errors[lowest] <= allowance[place])])
    reason = (
        f"K = {best} is the smallest candidate whose patterns all recur, and whose held-out error is as good as the"
        f" lowest among such (at K = {counts[lowest]}): within one standard error, or within {rule.tolerance:.1%} of"
        " that one's gain over a model without patterns."
    )
    if best == counts[-1]:
        reason += " It is the largest candidate, so the data may support more."
    elif best == counts[0] > 1:
        reason += " It is the smallest candidate, so fewer may do."
    return best, reason
