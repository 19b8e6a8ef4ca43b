"""Factorizes in subsets (GWCoGAPS and scCoGAPS), so that no chain needs the whole matrix.

The first pass fits each subset freely, and their patterns on the shared side are averaged into a consensus. The second
holds that, and samples the split side. R stops there, with no posterior for the shared side. A third pass holds the
split side and samples the shared one, which gives its SDs, and the misfit of the factors that are returned.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from cellgaps.cogaps.chains import Chain, Runner
from cellgaps.cogaps.diagnostics.modes import (
    best_of,
    correlations,
    heaviest_first,
    order_by_weight,
    reordered,
    total_weights,
)
from cellgaps.cogaps.diagnostics.verdict import Diagnostics, diagnose, empty_patterns, unsettled
from cellgaps.cogaps.posterior import MATRICES, Floats, Posterior
from cellgaps.cogaps.problem import Problem
from cellgaps.cogaps.settings import Axis, Settings
from cellgaps.cogaps.subsets.consensus import Subsets, find_consensus
from cellgaps.cogaps.subsets.split import OTHER, Members, Split, deal, part_of


def fit_in_subsets(
    problem: Problem, settings: Settings, split: Split, n_chains: int, runner: Runner
) -> tuple[Posterior, Diagnostics, Subsets]:
    side, shared, k = split.side, OTHER[split.side], settings.n_patterns
    sets = split.draw(problem, runner.seed)
    candidates, is_empty, chains = _first_pass(problem, settings, side, sets, n_chains, runner)
    found = find_consensus(candidates[:, ~is_empty], k, split.n_subsets)
    second, chains_2 = _pass_with(found.patterns, problem, settings, side, split.n_subsets, 2, runner)
    third, chains_3 = _pass_with(_mean(second, side), problem, settings, shared, split.n_subsets, 3, runner)

    joined = _joined(second, third, side)
    order = order_by_weight(joined)
    posterior = replace(reordered(joined, order), seed=runner.seed)
    clusters, to_mean = np.full(len(is_empty), -1), np.full(len(is_empty), np.nan)
    clusters[~is_empty] = np.append(np.argsort(order), np.arange(k, len(is_empty)))[found.clusters]
    to_mean[~is_empty] = found.correlations
    subset, pattern = np.divmod(np.arange(len(is_empty)), k)
    matches = {"subset": subset, "pattern": pattern, "cluster": clusters, "correlation": to_mean, "empty": is_empty}
    record = Subsets(
        split=side,
        sets=sets,
        first_pass=candidates,
        matches=pl.DataFrame(matches, nan_to_null=True),
        consensus=found.patterns[:, order].astype(np.float32),
    )
    passes = enumerate([chains, chains_2, chains_3], 1)
    rows = [{"pass": number, "subset": at, **row} for number, each in passes for at, row in enumerate(each)]
    return posterior, _diagnose(posterior, problem, record, pl.DataFrame(rows)), record


def fit_in_parts(chain: Chain, side: Axis, n_parts: int, runner: Runner) -> tuple[Posterior, list[Posterior]]:
    """Samples one side while the other is fixed. Its rows are then independent, so its parts are too.

    Returns the posterior of the whole, and those of the parts.
    """
    name, problem, settings, seed = chain
    # Every part carries the whole fixed factor, so it should have at least as much data.
    n_fixed = problem.matrix.shape[side == "cells"] * settings.n_patterns
    n_parts = min(n_parts, max(problem.matrix.nnz // n_fixed, 1))
    parts = deal(problem, side, n_parts, runner.seed)
    chains = (
        Chain(f"{name}_{index}", part_of(problem, side, members), settings, _seed(seed, index))
        for index, members in enumerate(parts)
    )
    [fits] = runner.run(chains, f"fitting the {side}", len(parts) * settings.n_units, len(parts), list)
    order, iterations = np.argsort(np.concatenate(parts)), fits[0].trace["iteration"]
    sums = {  # parts of slightly different shapes may record their traces at different iterations
        name: sum(np.interp(iterations, fit.trace["iteration"], fit.trace[name]) for fit in fits)
        for name in problem.trace_columns[1:]
    }
    lengths = {key: float(np.mean([fit.mean_queue_length[key] for fit in fits])) for key in fits[0].mean_queue_length}
    stacked: dict[str, Any] = {name: np.vstack([getattr(fit, name) for fit in fits])[order] for name in MATRICES[side]}
    whole = replace(
        fits[0],
        **stacked,
        misfit=sum(fit.misfit for fit in fits),
        trace=pl.DataFrame({"iteration": iterations, **sums}, fits[0].trace.schema, strict=False),
        mean_queue_length=lengths,
        seed=seed,
    )
    return whole, fits


def _first_pass(
    problem: Problem, settings: Settings, side: Axis, sets: Sequence[Members], n_chains: int, runner: Runner
) -> tuple[Floats, np.ndarray, list[dict[str, Any]]]:
    """The shared side of each subset's best chain, side by side; which of those patterns are empty; and the chains."""
    parts = (part_of(problem, side, members) for members in sets)
    chains = (
        Chain(f"pass_1_{subset}_{index}", part, settings, _seed(runner.seed, 1, subset, index))
        for subset, part in enumerate(parts)
        for index in range(n_chains)
    )

    def summary(fits: list[Posterior]) -> tuple[Floats, np.ndarray, dict[str, Any]]:
        best = heaviest_first(best_of(fits))
        return _mean(best, OTHER[side]), empty_patterns(best), _summary(best, problem)

    found = runner.run(chains, "fitting subsets", len(sets) * n_chains * settings.n_units, n_chains, summary)
    patterns, is_empty, rows = zip(*found, strict=True)
    return np.hstack(patterns), np.concatenate(is_empty), list(rows)


def _pass_with(
    held: np.ndarray, problem: Problem, settings: Settings, side: Axis, n_parts: int, number: int, runner: Runner
) -> tuple[Posterior, list[dict[str, Any]]]:
    """Samples `side` while the other is `held`. The results are for held patterns that have a maximum of 1."""
    largest = held.max(axis=0)
    # A weight against a pattern of zeros would only repeat the prior, so such patterns are left out, and stay zero.
    live = np.flatnonzero(largest) if largest.any() else np.arange(1)
    # The prior expects the two factors to be of a size.
    size = np.sqrt(problem.matrix.data.max())
    fixed = ((held / _scales(held))[:, live] * size).astype(np.float32, order="C")
    problem = replace(problem, fixed_genes=fixed) if side == "cells" else replace(problem, fixed_cells=fixed)
    chain = Chain(f"pass_{number}", problem, replace(settings, n_patterns=len(live)), _seed(runner.seed, number))
    whole, fits = fit_in_parts(chain, side, n_parts, runner)

    def widened(name: str, factor: float) -> Floats:
        matrix = np.zeros((len(getattr(whole, name)), len(largest)), np.float32)
        matrix[:, live] = getattr(whole, name) * factor * (largest[live] > 0)
        return matrix

    matrices: dict[str, Any] = {name: widened(name, 1 if name == "top_share" else size) for name in MATRICES[side]}
    return replace(whole, **matrices), [_summary(fit, problem) for fit in fits]


def _joined(second: Posterior, third: Posterior, side: Axis) -> Posterior:
    """Each side from the pass that sampled it, scaled so that a pattern's largest cell weight is 1."""
    of_genes, of_cells = (third, second) if side == "cells" else (second, third)
    held_at, cell_maxima = _scales(_mean(second, side)), _scales(of_cells.cell_mean)
    return replace(
        third,
        gene_mean=of_genes.gene_mean * (cell_maxima / held_at),
        gene_sd=of_genes.gene_sd * (cell_maxima / held_at),
        top_share=of_genes.top_share,
        cell_mean=of_cells.cell_mean / cell_maxima,
        cell_sd=of_cells.cell_sd / cell_maxima,
        mean_queue_length=second.mean_queue_length | third.mean_queue_length,
    )


def _diagnose(posterior: Posterior, problem: Problem, record: Subsets, chains: pl.DataFrame) -> Diagnostics:
    whole = diagnose(posterior, [posterior], problem, total_weights(posterior))
    clusters = record.matches["cluster"].to_numpy()
    members = [np.flatnonzero(clusters == number) for number in range(len(whole.patterns))]
    subset_of, is_empty = record.matches["subset"].to_numpy(), whole.patterns["empty"]
    alike = [correlations(record.first_pass[:, each], record.first_pass[:, each]) for each in members]
    stability = np.array([r[np.triu_indices(len(r), 1)].mean() if len(r) > 1 else np.nan for r in alike])
    support = np.array([len(set(subset_of[each])) / len(record.sets) for each in members])
    columns = {"share": whole.patterns["share"], "stability": stability, "support": support, "empty": is_empty}
    patterns = pl.DataFrame(columns, nan_to_null=True)
    n_unsettled = len(chains) - chains["converged"].sum()
    fault = f"{n_unsettled} of the subsets' {len(chains)} chains had not settled" if n_unsettled else None
    judged, n_left_out = replace(whole, patterns=patterns, chains=chains).judged(fault), record.matches["empty"].sum()
    note = f" {n_left_out} of the subsets' {len(clusters)} patterns were empty, and were left out."
    return replace(judged, verdict=judged.verdict + note) if n_left_out else judged


def _summary(fit: Posterior, problem: Problem) -> dict[str, Any]:
    return {problem.misfit_name: fit.misfit, "converged": unsettled(fit, problem) is None}


def _mean(fit: Posterior, side: Axis) -> Floats:
    return fit.cell_mean if side == "cells" else fit.gene_mean


def _scales(patterns: np.ndarray) -> np.ndarray:
    """Dividing by these gives each pattern that is not zero a maximum of 1."""
    maxima = patterns.max(axis=0)
    return np.where(maxima > 0, maxima, 1)


def _seed(*path: int) -> int:
    return int(np.random.SeedSequence(path[0], spawn_key=path[1:]).generate_state(1, np.uint64)[0])
