"""Tries out numbers of patterns on held-out data, and spends its chains on the few that may be chosen."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from cellgaps.cogaps.chains import Chain, Runner, require_room_for_results
from cellgaps.cogaps.diagnostics.modes import best_of, similarities
from cellgaps.cogaps.diagnostics.verdict import empty_patterns, is_comparable
from cellgaps.cogaps.posterior import Posterior
from cellgaps.cogaps.problem import HeldOut, Problem
from cellgaps.cogaps.settings import Settings
from cellgaps.patterns.choice import RULES, PatternChoice, apply_rule, eligible
from cellgaps.running.execution import Execution

SECOND_LOOK = 3
"""Without folds, a candidate that is looked at again gets this many times `n_chains` more chains."""
LOOK_AHEAD = 2
"""Patterns may recur at one number and not at the one before, so this many candidates past the choice are examined."""


class _Trial(NamedTuple):
    misfit: float
    errors: np.ndarray
    """The error on each held-out piece, fold after fold. So a trial of fewer folds has the first of the same pieces."""
    summary: dict[str, Any]


class Trials:
    """A model with folds gives each chain other cells to learn from. Otherwise all chains see the same data."""

    def __init__(self, problem: Problem, ladder: list[Settings], n_chains: int | None, execution: Execution) -> None:
        self._has_folds, self._rule = problem.n_folds > 1, RULES[problem.model]
        self._n_first = n_chains or (1 if self._has_folds else 2)
        self._n_most = max(problem.n_folds, self._n_first) if self._has_folds else (1 + SECOND_LOOK) * self._n_first
        require_room_for_results(problem, ladder[-1], self._n_most + self._has_folds * self._n_first * len(ladder))
        # Neither the candidates nor `n_chains` change any one chain, so a checkpoint serves a wider sweep too.
        self._runner = Runner(execution, problem, "choose_n_patterns", asdict(ladder[0]) | {"n_patterns": None})
        self._fold = cache(lambda fold: problem.hold_out(self._runner.seed, fold))
        self._ladder = {settings.n_patterns: settings for settings in ladder}
        self._trials: dict[int, _Trial] = {}
        self._fits: dict[int, list[Posterior]] = {count: [] for count in self._ladder}

    def choose(self) -> PatternChoice:
        counts, plain_error = list(self._ladder), self._held_out(0).error_without_patterns
        self._run(counts[::-1], range(self._n_first))  # The largest goes first, so that too large a one fails at once.
        errors = self._table()["error"].to_numpy()
        start = int(np.argmax(errors - errors.min() <= self._rule.near * max(plain_error - errors.min(), 0)))
        unexamined = set(counts) if self._n_most > self._n_first else set()
        while True:
            best, reason = apply_rule(table := self._table(), plain_error, self._rule)
            wanted = [count for count in self._worth_a_look(table, start, counts.index(best)) if count in unexamined]
            if not wanted:
                return PatternChoice(best, reason, table, self._runner.seed, self._rule.recurs_from)
            self._run(wanted[:1], range(self._n_first, self._n_most))
            unexamined.remove(wanted[0])

    def _worth_a_look(self, table: pl.DataFrame, start: int, best: int) -> list[int]:
        """The candidates that more chains might make the choice, the likeliest first. The arguments are rows."""
        counts, errors = table["n_patterns"].to_list(), table["error"].to_numpy()
        recurs = table["min_stability"].to_numpy() >= self._rule.recurs_from
        above = range(max(start, best) + 1, min(max(start, best) + 1 + LOOK_AHEAD, len(counts)))
        rows = [start, *above, *range(start - 1, best - 1, -1), best]
        if not self._has_folds:  # The first chains have already passed these, or shown them to be no better.
            rows = [row for row in rows if not recurs[row] and (row <= start or errors[row] < errors[best])]
        # With just enough patterns, chains often split one programme and miss another, so that one more seems needed.
        return [counts[row] for row in (*rows, best - 1) if row >= 0]

    def _held_out(self, chain: int) -> HeldOut:
        return self._fold(chain if self._has_folds else 0)

    def _run(self, counts: Sequence[int], numbers: range) -> None:
        seed = self._runner.seed
        chains = [
            Chain(f"k_{count}_{seed + number}", self._held_out(number).training, self._ladder[count], seed + number)
            for count in counts
            for number in numbers
        ]
        n_units = sum(chain.settings.n_units for chain in chains)
        self._runner.run(chains, "choosing K", n_units, len(numbers), self._record)

    def _record(self, fits: list[Posterior]) -> None:
        count = fits[0].gene_mean.shape[1]
        if self._has_folds:
            fits = self._fits[count] = self._fits[count] + fits
        alike = np.array([[self._likeness(fits, one, other) for other in range(len(fits))] for one in range(len(fits))])
        kept = int(alike.mean(axis=(1, 2)).argmax()) if self._has_folds else fits.index(best_of(fits))
        # A pattern's stability is the likeness that a majority of the fits reach, the kept one among them.
        majority = np.sort(alike[kept], axis=0)[(len(fits) - 1) // 2]
        stability = np.ones(1) if count == 1 else majority if len(fits) > 1 else np.full(1, np.nan)
        summary = {
            "stability": stability.mean(),
            "min_stability": stability.min(),
            "n_empty": np.count_nonzero(empty_patterns(fits[kept])),
            "settled": is_comparable(fits[kept], self._held_out(kept).training),
            "n_chains": len(fits),
        }
        scored = range(len(fits)) if self._has_folds else [kept]
        errors = np.concatenate([self._held_out(number).errors(fits[number]) for number in scored], dtype=np.float32)
        trial, earlier = _Trial(fits[kept].misfit, errors, summary), self._trials.get(count)
        is_better = not earlier or (trial.misfit < earlier.misfit and errors.mean() < earlier.errors.mean())
        if earlier and not self._has_folds and not is_better:  # The new chains then tell only the stability.
            trial = earlier._replace(summary=summary | {"settled": earlier.summary["settled"]})
        self._trials[count] = trial

    def _likeness(self, fits: list[Posterior], one: int, other: int) -> np.ndarray:
        """Fits of different folds are compared on the cells that both have."""
        ours, theirs = self._held_out(one).cells, self._held_out(other).cells
        if ours is None or theirs is None or one == other:
            return similarities(fits[one], fits[other])
        _, *rows = np.intersect1d(ours, theirs, assume_unique=True, return_indices=True)
        pair = zip((fits[one], fits[other]), rows, strict=True)
        return similarities(*(replace(fit, cell_mean=fit.cell_mean[shared]) for fit, shared in pair))

    def _table(self) -> pl.DataFrame:
        trials = [self._trials[count] for count in self._ladder]
        summaries = {name: np.array([trial.summary[name] for trial in trials]) for name in trials[0].summary}
        # Folds differ far more than candidates do. So a trial that lacks some is corrected by those that have all.
        most = max(len(trial.errors) for trial in trials)
        usual = np.array([trial.errors for trial in trials if len(trial.errors) == most], np.float64).mean(axis=0)
        errors = np.array(
            [
                trial.errors.mean(dtype=np.float64) + (usual.mean() - usual[: len(trial.errors)].mean())
                for trial in trials
            ]
        )
        lowest = int(np.where(eligible(summaries["min_stability"], self._rule), errors, np.inf).argmin())
        spreads = [_paired_error(trial.errors, trials[lowest].errors) for trial in trials]
        scores = {"error": errors, "excess": errors - errors[lowest], "excess_se": np.array(spreads)}
        return pl.DataFrame({"n_patterns": list(self._ladder), **scores, **summaries}, nan_to_null=True)


def _paired_error(first: np.ndarray, second: np.ndarray) -> float:
    """The standard error of the mean difference, over the pieces that both have."""
    count = min(len(first), len(second))
    return float((first[:count] - second[:count]).std(dtype=np.float64) / np.sqrt(count))
