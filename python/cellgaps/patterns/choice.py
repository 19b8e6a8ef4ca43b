"""The result of `choose_n_patterns`, and the rule that reads its table."""

from dataclasses import dataclass

import polars as pl

TOLERANCE = 0.02
"""The share of the best gain in held-out error that a smaller number of patterns may give up."""


@dataclass(frozen=True, eq=False, repr=False)
class PatternChoice:
    """The evidence for each number of patterns. `cellgaps.plot.pattern_choice` draws it."""

    best: int
    rule: str
    """Why `best` was chosen, in plain words."""
    table: pl.DataFrame
    """For each n_patterns, of its best chain: `error` on the held-out entries, `excess` over the lowest error with its
    standard error `excess_se`, the patterns' mean `stability` and `min_stability`, `n_empty`, and whether the
    chain had `settled` enough to be compared."""
    seed: int

    def __repr__(self) -> str:
        with pl.Config(tbl_rows=-1, tbl_cols=-1, tbl_width_chars=120, tbl_hide_dataframe_shape=True):
            return f"{self.table}\n{self.rule}"


def apply_rule(table: pl.DataFrame, error_without_patterns: float) -> tuple[int, str]:
    rows = table.to_dicts()
    lowest = min(rows, key=lambda row: row["error"])
    allowance = TOLERANCE * (error_without_patterns - lowest["error"])
    best = next(row["n_patterns"] for row in rows if row["excess"] <= max(row["excess_se"], allowance))
    rule = (
        f"K = {best} is the smallest candidate whose held-out error is as good as the lowest (at K ="
        f" {lowest['n_patterns']}): within one standard error, or within {TOLERANCE:.0%} of that one's gain over a"
        " model without patterns."
    )
    if lowest["n_patterns"] == table["n_patterns"][-1] == best:
        rule += " It is the largest candidate, so the data may support more."
    elif best == table["n_patterns"][0] > 1:
        rule += " It is the smallest candidate, so fewer may do."
    return best, rule
