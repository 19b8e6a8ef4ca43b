"""Turns an imputer's scores into a few plain sentences."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

Scores = Mapping[str, float | None]

HIGHER_IS_BETTER = {
    *("masked_pcc", "deviance_explained", "lowest_level", "purity", "dropouts_filled"),
    *("leiden_ari", "ari", "nmi", "kendall_tau", "pos", "truth_pcc"),
}
NAMED_TYPES = 4
STANDARD_ERRORS = 2.5
"""Runs of clustering scatter so widely that a fixed margin alone would let the seed decide the verdict."""


class Rule(NamedTuple):
    score: str
    subject: str
    margin: float
    """The least difference that counts: absolute if higher is better, and a share of the error if not."""


MOLECULES = Rule("deviance_explained", "held-out molecules", 0.005)
AMPLIFIED = " Few counts are 1, as with reads rather than UMIs, and then held-out molecules favour no imputation."

# Any guess beats a zero on masked values and on molecule_deviance, and molecule_mse rewards shrinking, so none counts.
RULES = (
    Rule("truth_rmse", "the true values", 0.02),
    MOLECULES,
    Rule("leiden_ari", "graph clustering", 0.03),
    Rule("purity", "keeping types together", 0.02),
    Rule("ari", "k-means", 0.03),
    Rule("pos", "ordering in time", 0.05),
)
AGAINST_AVERAGE = (Rule("masked_rmse", "hidden values", 0.02), *RULES)
INVENTIONS = (
    ("false_correlations", 0.01, "correlates {:.0%} of unrelated gene pairs"),
    ("true_zeros_filled", 0.05, "fills {:.0%} of true zeros"),
)
HEADLINES = {(True, False): "Helps", (True, True): "Mixed", (False, True): "Harms", (False, False): "No clear effect"}


def verdict(
    scores: Scores, untouched: Scores, average: Scores | None, harmed: Sequence[str] = (), *, amplified: bool = False
) -> str:
    """`harmed` has a phrase for each harmed type. No gain on average makes up for one."""
    gains, losses = _compare(scores, untouched, RULES)
    invented = [
        phrase.format(value)
        for name, margin, phrase in INVENTIONS
        if (value := scores.get(name)) is not None and value > (untouched.get(name) or 0) + margin
    ]
    more = (
        [f"{len(harmed) - NAMED_TYPES} more types are harmed"]
        if len(harmed) > NAMED_TYPES + 1
        else harmed[NAMED_TYPES:]
    )
    findings = [*harmed[:NAMED_TYPES], *more, *_contrast(gains, losses), *invented]
    text = f"{HEADLINES[bool(gains), bool(losses or invented or harmed)]}: "
    if findings:
        text += "; ".join(findings) + "."
    elif tested := [rule.subject for rule in RULES if scores.get(rule.score) is not None]:
        text += f"about the same as no imputation on {_listed(tested)}."
    else:
        text = "Cannot tell: no harm was found, but a gain can be shown only with counts, labels or times."
    if average is not None:
        findings = _contrast(*_compare(scores, average, AGAINST_AVERAGE))
        text += f" Against a neighbour average: {'; '.join(findings) or 'about the same'}."
    return text + AMPLIFIED * (amplified and MOLECULES.subject in losses)


def _compare(scores: Scores, other: Scores, rules: tuple[Rule, ...]) -> tuple[list[str], list[str]]:
    gains: list[str] = []
    losses: list[str] = []
    for rule in rules:
        ours, theirs = scores.get(rule.score), other.get(rule.score)
        if ours is not None and theirs is not None:
            gain, margin = (
                (ours - theirs, rule.margin)
                if rule.score in HIGHER_IS_BETTER
                else (theirs - ours, rule.margin * theirs)
            )
            noise = math.hypot(*(side.get(f"{rule.score}_se") or 0 for side in (scores, other)))
            if abs(gain) > max(margin, STANDARD_ERRORS * noise):
                (gains if gain > 0 else losses).append(rule.subject)
    return gains, losses


def _contrast(gains: list[str], losses: list[str]) -> list[str]:
    return [f"{word} on {_listed(subjects)}" for word, subjects in (("better", gains), ("worse", losses)) if subjects]


def _listed(items: list[str]) -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"
