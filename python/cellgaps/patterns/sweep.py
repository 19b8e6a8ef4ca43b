"""`cellgaps.choose_n_patterns`."""

import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from cellgaps.cogaps.chains import MAX_CHAINS, Chain, Runner, require_room_for_results
from cellgaps.cogaps.diagnostics.modes import best_of
from cellgaps.cogaps.diagnostics.verdict import diagnose, is_comparable
from cellgaps.cogaps.posterior import Posterior
from cellgaps.cogaps.prepare import prepare
from cellgaps.cogaps.problem import Problem
from cellgaps.cogaps.settings import MAX_PATTERNS, PerSide, Sampler, Settings, check_settings
from cellgaps.cogaps.transform import Transform, TransformName
from cellgaps.errors import ConvergenceWarning, InputError
from cellgaps.io.inputs import Data, as_expression
from cellgaps.io.side.labels import GeneSelection
from cellgaps.options import whole_number
from cellgaps.patterns.choice import PatternChoice, apply_rule
from cellgaps.patterns.held_out import HeldOut
from cellgaps.running.execution import Execution
from cellgaps.running.tasks import Executor

SECOND_LOOK = 3
"""The candidate just below the choice gets this many times `n_chains` more chains before it is turned down."""


class _Trial(NamedTuple):
    """Of the best chain for one number of patterns."""

    chi_square: float
    errors: np.ndarray
    summary: dict[str, Any]


def choose_n_patterns(
    data: Data,
    candidates: Iterable[int] = range(2, 21),
    *,
    n_chains: int = 2,
    n_iterations: int = 1000,
    sampler: Sampler = "blocks",
    transform: TransformName | Transform = "auto",
    layer: str | None = None,
    mask_var: "GeneSelection | None" = None,
    uncertainty: Any = None,
    alpha: PerSide = 0.01,
    max_mass: PerSide = 100.0,
    sweeps_per_turn: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    executor: "Executor | None" = None,
    seed: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> PatternChoice:
    """Finds how many patterns the data support, by how well each number predicts entries that it was not shown.

    5% of the entries (at most a million) are held out, the same for every candidate. Each candidate gets `n_chains`
    chains: the one that fits best is scored, and the others give its patterns' stability. `.best` is the smallest
    candidate whose error is as good as the lowest: within one standard error, or within 2% of what the lowest gains
    over a model without patterns. The candidate below it is given more chains first, in case its own were unlucky.
    The other arguments are those of `factorize`.

    >>> import cellgaps as cg
    >>> cg.choose_n_patterns(cg.simulate(150, 200, n_patterns=3, seed=0), [1, 2, 3], seed=0).best
    3
    """
    options: dict[str, Any] = {"sampler": sampler, "alpha": alpha, "max_mass": max_mass}
    ladder = [
        check_settings(count, n_iterations=n_iterations, sweeps_per_turn=sweeps_per_turn, **options)
        for count in _checked(candidates)
    ]
    n_chains = whole_number("n_chains", n_chains, 1, MAX_CHAINS)
    problem = prepare(as_expression(data, layer=layer), transform, mask_var, uncertainty).problem
    require_room_for_results(problem, ladder[-1], SECOND_LOOK * n_chains)
    # Neither the candidates nor `n_chains` change any one chain, so a checkpoint serves a wider sweep too.
    fixed_options = asdict(ladder[0]) | {"n_patterns": None}
    with Execution.of(locals()) as execution:
        runner = Runner(execution, problem, "choose_n_patterns", fixed_options)
        seed = runner.seed
        held_out = HeldOut.draw(problem, seed)
        problem = held_out.hidden_from(problem)
        plain_error = held_out.error_without_patterns(problem)

        def try_out(some: Sequence[Settings], seeds: range) -> dict[int, _Trial]:
            chains = [Chain(f"k_{each.n_patterns}_{n}", problem, each, n) for each in some for n in seeds]
            trials, latest = {}, []

            def receive(fit: Posterior) -> None:
                latest.append(fit)
                if len(latest) == len(seeds):
                    trials[fit.gene_mean.shape[1]] = _trial(latest, problem, held_out)
                    latest.clear()

            runner.run(chains, "choosing K", len(chains) * ladder[0].n_iterations, receive)
            return trials

        # The largest goes first, so that a sweep too large for memory is refused at once.
        trials = try_out(ladder[::-1], range(seed, seed + n_chains))
        # With just enough patterns, chains often split one programme and miss another, so that one more seems needed.
        below = {upper.n_patterns: lower for lower, upper in pairwise(ladder)}
        while True:
            best, rule = apply_rule(table := _table(trials), plain_error)
            if (runner_up := below.pop(best, None)) is None:
                break
            [(count, again)] = try_out(
                [runner_up], range(seed + n_chains, seed + n_chains + SECOND_LOOK * n_chains)
            ).items()
            trials[count] = min(trials[count], again, key=lambda trial: trial.chi_square)
    if not trials[best].summary["settled"]:
        advice = f"The chain for the chosen {best} patterns had not settled. Choose again with more iterations."
        warnings.warn(advice, ConvergenceWarning, stacklevel=2)
    return PatternChoice(best, rule, table, seed)


def _checked(candidates: Iterable[int]) -> list[int]:
    if not isinstance(candidates, Iterable):
        raise InputError(f"candidates must be numbers of patterns, such as range(2, 21), not {candidates!r}")
    counts = {whole_number("each candidate", count, 1, MAX_PATTERNS) for count in candidates}
    if not counts:
        raise InputError("there are no candidates for the number of patterns")
    return sorted(counts)


def _trial(chains: Sequence[Posterior], problem: Problem, held_out: HeldOut) -> _Trial:
    kept = best_of(chains)
    diagnostics = diagnose(kept, chains, problem)
    stability = diagnostics.patterns["stability"].to_numpy()
    summary = {
        "stability": float(stability.mean()),
        "min_stability": float(stability.min()),
        "n_empty": diagnostics.patterns["empty"].sum(),
        "settled": is_comparable(kept, diagnostics),
    }
    return _Trial(kept.chi_square, held_out.errors(kept.cell_mean, kept.gene_mean).astype(np.float32), summary)


def _table(trials: dict[int, _Trial]) -> pl.DataFrame:
    means = {count: float(trials[count].errors.mean(dtype=np.float64)) for count in sorted(trials)}
    lowest = min(means, key=means.__getitem__)
    rows = []
    for count, mean in means.items():
        # Candidates are scored on the same entries, so their differences are far surer than their errors.
        excesses = trials[count].errors - trials[lowest].errors
        excess_se = float(excesses.std(dtype=np.float64) / np.sqrt(len(excesses)))
        scores = {"n_patterns": count, "error": mean, "excess": mean - means[lowest], "excess_se": excess_se}
        rows.append(scores | trials[count].summary)
    return pl.DataFrame({name: np.array([row[name] for row in rows]) for name in rows[0]}, nan_to_null=True)
