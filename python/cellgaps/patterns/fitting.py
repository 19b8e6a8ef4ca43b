"""Runs the chains of a factorization, and makes the record of the best. `factorize` and projection both start here."""

import logging
from dataclasses import asdict, replace

import numpy as np

from cellgaps.cogaps.chains import Chain, Runner, require_room_for_results
from cellgaps.cogaps.diagnostics.modes import best_of, reordered, total_weights
from cellgaps.cogaps.diagnostics.verdict import Diagnostics, diagnose
from cellgaps.cogaps.posterior import Posterior
from cellgaps.cogaps.prepare import prepare
from cellgaps.cogaps.problem import Problem
from cellgaps.cogaps.settings import MOST_ITERATIONS, FitOptions, Settings
from cellgaps.cogaps.subsets.consensus import Subsets
from cellgaps.cogaps.subsets.passes import fit_in_parts, fit_in_subsets
from cellgaps.cogaps.subsets.split import Split, check_split, has_data
from cellgaps.data.annotated import of_genes
from cellgaps.data.expression import Expression
from cellgaps.errors import InputError
from cellgaps.memory import require_memory
from cellgaps.patterns.evidence import from_data, from_weights
from cellgaps.patterns.fit import AnyFit, InputSummary
from cellgaps.running.checkpoint import fingerprint
from cellgaps.running.execution import Execution

log = logging.getLogger("cellgaps")


def fit_patterns(
    kind: type[AnyFit], expression: Expression, n_patterns: object, options: FitOptions, execution: Execution
) -> AnyFit:
    """`kind` is the class of the result."""
    problem, transform, chosen, fixed, cell_totals = prepare(expression, options, execution)
    annotations, is_cell = expression.to_anndata(), cell_totals > 0
    if not chosen.all():
        annotations = of_genes(annotations, chosen)
    if fixed and n_patterns not in (None, count := fixed.values.shape[1]):
        raise InputError(f"n_patterns is {n_patterns}, but the fixed factor has {count} patterns")
    settings, n_chains = options.settings(count if fixed else n_patterns, problem.model), options.n_chains
    split = check_split(problem, settings.n_patterns, options, expression, chosen) if options.has_subsets else None
    require_room_for_results(problem, settings, n_chains)
    require_memory(8 * len(annotations) * (settings.n_patterns + 4), f"weighing {len(annotations):,} cells")

    agreed = asdict(settings) | {"n_chains": n_chains, "n_subsets": split and split.n_subsets}
    agreed |= {"split": split.side, "sample_weights": list(split.weights)} if split else {}
    runner = Runner(execution, problem, "factorize", agreed, **{"subsets": fingerprint(*split.groups)} if split else {})
    posterior, diagnostics, subsets = _sample(problem, settings, split, n_chains, runner, is_cell)
    if options.n_iterations is None and not diagnostics.converged and problem.model == "cogaps":
        # A new chain, not the old one continued: its slower annealing helps a chain that was stuck, and the result is
        # the one that its recorded settings and seed repeat.
        log.info("%d iterations did not converge: running %d", settings.n_iterations, MOST_ITERATIONS)
        settings, runner.prefix = replace(settings, n_iterations=MOST_ITERATIONS), "longer_"
        posterior, diagnostics, subsets = _sample(problem, settings, split, n_chains, runner, is_cell)
    if options.uncertainty is None:
        evidence = from_data(posterior, expression, chosen, is_cell, execution)
    else:  # Entries that the user distrusts must not count, and the SDs have taken that into account.
        evidence = from_weights(posterior, has_data(problem, "genes"))
    return kind(
        **vars(replace(posterior, seed=runner.seed)),  # This is the seed that repeats the whole call.
        diagnostics=diagnostics,
        subsets=subsets,
        pattern_names=(fixed and fixed.pattern_names)
        or [f"pattern_{number + 1}" for number in range(settings.n_patterns)],
        annotations=annotations,
        settings=settings,
        transform=transform,
        source=expression.source,
        marker_evidence=evidence,
        cell_totals=cell_totals,
        given=InputSummary(len(chosen), problem.matrix.shape, problem.total()),
    )


def _sample(
    problem: Problem, settings: Settings, split: Split | None, n_chains: int, runner: Runner, is_cell: np.ndarray
) -> tuple[Posterior, Diagnostics, Subsets | None]:
    if split and problem.is_free:
        return fit_in_subsets(problem, settings, split, n_chains, runner)
    chains = [Chain(f"chain_{index}", problem, settings, runner.seed + index) for index in range(n_chains)]
    if split:  # With a fixed factor, the subsets only divide the work.
        fits = [fit_in_parts(chain, split.side, split.n_subsets, runner)[0] for chain in chains]
    else:
        fits = runner.run_seeds(chains, "factorize")
    kept = fits.index(best_of(fits))
    whole = problem.completed(fits[kept])
    totals = total_weights(whole, is_cell)  # These are of all the cells, since an atlas's sample favours unusual ones.
    if problem.is_free:
        order = np.argsort(-totals, kind="stable")
        whole = reordered(whole, order, reuses_cells=whole.cell_mean is not fits[kept].cell_mean)
        fits[kept], totals = reordered(fits[kept], order), totals[order]
    return whole, diagnose(fits[kept], fits, problem, totals), None
