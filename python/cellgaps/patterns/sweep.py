"""`cellgaps.choose_n_patterns`."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from cellgaps.cogaps.chains import Chain, Runner, require_room_for_results
from cellgaps.cogaps.diagnostics.modes import best_of
from cellgaps.cogaps.diagnostics.verdict import diagnose, is_comparable
from cellgaps.cogaps.posterior import Posterior
from cellgaps.cogaps.prepare import prepare
from cellgaps.cogaps.problem import HeldOut, Problem
from cellgaps.cogaps.settings import Model, PerSide, Sampler, Settings, SweepOptions, TransformName
from cellgaps.cogaps.transform import Transform
from cellgaps.data.scale import ScaleName
from cellgaps.errors import ConvergenceWarning
from cellgaps.io.files import FilePath
from cellgaps.io.inputs import Data, as_expression
from cellgaps.io.side.labels import CellValues, GeneSelection
from cellgaps.options import RunOptions, documented
from cellgaps.patterns.choice import PatternChoice, apply_rule
from cellgaps.running.execution import Execution
from cellgaps.running.tasks import Executor

SECOND_LOOK = 3
"""The candidate just below the choice gets this many times `n_chains` more chains before it is turned down."""


class _Trial(NamedTuple):
    """How the best chain for one number of patterns did."""

    misfit: float
    errors: np.ndarray
    summary: dict[str, Any]


@documented(SweepOptions, RunOptions)
def choose_n_patterns(
    data: Data,
    candidates: Iterable[int] = SweepOptions.candidates,
    *,
    model: Model = SweepOptions.model,
    batch_key: "CellValues | None" = None,
    n_chains: int = SweepOptions.n_chains,
    n_iterations: int = SweepOptions.n_iterations,
    sampler: Sampler | None = None,
    transform: TransformName | Transform = SweepOptions.transform,
    layer: str | None = None,
    scale: ScaleName = "auto",
    mask_var: "GeneSelection | None" = None,
    uncertainty: Any = None,
    alpha: PerSide | None = None,
    max_mass: PerSide | None = None,
    sweeps_per_turn: int | None = None,
    checkpoint: FilePath | None = None,
    executor: "Executor | None" = None,
    seed: int | None = None,
    threads: int | None = None,
    max_memory: int | str | None = None,
    progress: bool | None = None,
) -> PatternChoice:
    """Finds how many patterns the data support, by how well each number predicts entries that it was not shown.

    5% of the entries (at most a million) are held out, the same for every candidate. Each candidate gets `n_chains`
    chains: the one that fits best is scored, and the others give its patterns' stability. `.best` is the smallest
    candidate whose error is as good as the lowest: within one standard error, or within 2% of what the lowest gains
    over a model without patterns. The candidate below it is given more chains first, in case its own were unlucky.

    Args:
        data, layer, scale: As for `factorize`.

    >>> import cellgaps as cg
    >>> cg.choose_n_patterns(cg.simulate(150, 200, n_patterns=3, seed=0), [1, 2, 3], seed=0).best
    3
    """
    options = SweepOptions.of(locals())
    with Execution.of(locals()) as execution:
        problem = prepare(as_expression(data, layer=layer, scale=scale), options, execution).problem
        ladder = [options.settings(count, problem.model) for count in options.candidates]
        choice = _sweep(problem, ladder, options.n_chains, execution)
    if not choice.table["settled"][choice.table["n_patterns"].to_list().index(choice.best)]:
        advice = f"The chain for the chosen {choice.best} patterns had not settled. Choose again with more iterations."
        warnings.warn(advice, ConvergenceWarning, stacklevel=2)
    return choice


def _sweep(problem: Problem, ladder: list[Settings], n_chains: int, execution: Execution) -> PatternChoice:
    require_room_for_results(problem, ladder[-1], SECOND_LOOK * n_chains)
    # Neither the candidates nor `n_chains` change any one chain, so a checkpoint serves a wider sweep too.
    runner = Runner(execution, problem, "choose_n_patterns", asdict(ladder[0]) | {"n_patterns": None})
    held_out, seeds = problem.hold_out(runner.seed), range(runner.seed, runner.seed + (1 + SECOND_LOOK) * n_chains)

    def try_out(some: Sequence[Settings], seeds: range) -> dict[int, _Trial]:
        chains = [Chain(f"k_{each.n_patterns}_{n}", held_out.training, each, n) for each in some for n in seeds]
        summary = partial(_trial, held_out=held_out)
        trials = runner.run(chains, "choosing K", len(chains) * ladder[0].n_units, len(seeds), summary)
        return {each.n_patterns: trial for each, trial in zip(some, trials, strict=True)}

    # The largest goes first, so that a sweep too large for memory is refused at once.
    trials = try_out(ladder[::-1], seeds[:n_chains])
    # With just enough patterns, chains often split one programme and miss another, so that one more seems needed.
    below = {upper.n_patterns: lower for lower, upper in pairwise(ladder)}
    while True:
        best, rule = apply_rule(table := _table(trials), held_out.error_without_patterns)
        if (runner_up := below.pop(best, None)) is None:
            return PatternChoice(best, rule, table, runner.seed)
        [(count, again)] = try_out([runner_up], seeds[n_chains:]).items()
        trials[count] = min(trials[count], again, key=lambda trial: trial.misfit)


def _trial(chains: Sequence[Posterior], held_out: HeldOut) -> _Trial:
    kept = best_of(chains)
    diagnostics = diagnose(kept, chains, held_out.training)
    stability = diagnostics.patterns["stability"].to_numpy()
    summary = {
        "stability": float(stability.mean()),
        "min_stability": float(stability.min()),
        "n_empty": diagnostics.patterns["empty"].sum(),
        "settled": is_comparable(kept, diagnostics, held_out.training),
    }
    return _Trial(kept.misfit, held_out.errors(kept).astype(np.float32), summary)


def _table(trials: dict[int, _Trial]) -> pl.DataFrame:
    means = {count: float(trials[count].errors.mean(dtype=np.float64)) for count in sorted(trials)}
    lowest = min(means, key=means.__getitem__)
    # Candidates are scored on the same entries, so their differences are far surer than their errors.
    spreads = {count: (trials[count].errors - trials[lowest].errors).std(dtype=np.float64) for count in means}
    errors, root = np.array(list(means.values())), np.sqrt(len(trials[lowest].errors))
    scores = {"error": errors, "excess": errors - errors.min(), "excess_se": np.array(list(spreads.values())) / root}
    summaries = {name: np.array([trials[count].summary[name] for count in means]) for name in trials[lowest].summary}
    return pl.DataFrame({"n_patterns": list(means), **scores, **summaries}, nan_to_null=True)
