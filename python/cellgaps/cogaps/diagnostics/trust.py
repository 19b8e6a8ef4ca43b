"""How far each pattern can be trusted, in words. The arguments are the tables of `Diagnostics`."""

import math
from typing import Any

import polars as pl

SOUND = ("Reproduced", "Likely")
MIN_MARKERS = 3
"""A pattern that fits noise, such as the bursts of one gene, has fewer."""
MIN_MARGIN = 1.3
"""On blood cells, patterns from this margin up recurred in 82% to 88% of fits of other cells, and the rest in 45%."""
MIN_SUBSET_STABILITY = 0.5
"""Subsets agree on a pattern if their versions of it correlate this well."""

_ADVICE = {
    "Uncertain": "Another run may swap or split these otherwise: run several chains to see.",
    "Doubtful": "Do not interpret these.",
    "Empty": "The data support fewer than were asked for.",
}


def grades(patterns: pl.DataFrame, chains: pl.DataFrame) -> list[tuple[str, str]]:
    """Each pattern's grade, and the reason for it."""
    return [_grade(row, *_runs(chains)) for row in patterns.to_dicts()]


def summary(patterns: pl.DataFrame, chains: pl.DataFrame) -> list[str]:
    """The sentences of a verdict that say which patterns have which grade. Patterns are numbered from 1."""
    found, (n_runs, runs) = [grade for grade, _ in grades(patterns, chains)], _runs(chains)
    n_sound, sentences = sum(grade in SOUND for grade in found), []
    if "Untested" in found:
        sentences.append("One chain cannot show whether its patterns recur: run several to see.")
    elif set(found) == {"Given"}:
        sentences.append("The patterns were given, so they are not judged here.")
    elif set(found) == {"Reproduced"}:
        sentences.append(f"Each of the {n_runs} {runs} found the same patterns.")
    else:
        how = f"were found by most of the {n_runs} {runs}" if n_runs > 1 else "stand clear of those left out"
        sentences.append(f"{n_sound} of the {len(found)} patterns {how}.")
    for grade, advice in _ADVICE.items():
        if numbers := [str(number) for number, each in enumerate(found, 1) if each == grade]:
            sentences.append(f"{grade} patterns: {', '.join(numbers)}. {advice}")
    return sentences


def _runs(chains: pl.DataFrame) -> tuple[int, str]:
    """How many independent runs sought the patterns, and what they are called."""
    if "pass" in chains.columns:
        return chains["pass"].to_list().count(1), "subsets"
    return len(chains), "chains"


def _grade(row: dict[str, Any], n_runs: int, runs: str) -> tuple[str, str]:
    if row["empty"]:
        return "Empty", "the data do not support it"
    if row.get("given"):
        return "Given", "the pattern was held fixed"
    if row.get("own_markers", MIN_MARKERS) < MIN_MARKERS:
        return "Doubtful", f"fewer than {MIN_MARKERS} genes set it apart, as with noise or half of a programme"
    if n_runs > 1:
        count = row["found_by"] if "found_by" in row else round(row["support"] * n_runs)
        if "support" in row and (row["stability"] or 0) < MIN_SUBSET_STABILITY:
            count = min(count, 1)
        grade = "Reproduced" if count == n_runs else "Likely" if 2 * count > n_runs else "Doubtful"
        return grade, f"{count} of {n_runs} {runs} found it"
    if 3 * row.get("own_markers", 0) < row.get("markers", 0):
        return "Uncertain", "another pattern shares most of its markers, so the two may be one programme"
    if (margin := row.get("margin")) is None:
        return "Untested", "one chain was run"
    times = "over 10" if margin > 10 else f"{math.floor(10 * margin) / 10}"  # Rounding up could reach `MIN_MARGIN`.
    return (
        "Likely" if margin >= MIN_MARGIN else "Uncertain",
        f"it explains {times} times as much as the best one left out",
    )
