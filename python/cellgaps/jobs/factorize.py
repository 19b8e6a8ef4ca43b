"""`cellgaps.factorize`."""

import os
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from cellgaps.cogaps.chains import MAX_CHAINS, Chain, Runner, require_room_for_results
from cellgaps.cogaps.diagnostics.modes import best_of, heaviest_first
from cellgaps.cogaps.diagnostics.verdict import diagnose
from cellgaps.cogaps.posterior import Posterior
from cellgaps.cogaps.prepare import Given, prepare
from cellgaps.cogaps.problem import Problem, read_fixed
from cellgaps.cogaps.settings import DEFAULT_ITERATIONS, PerSide, Sampler, Settings, SnapshotPhase, check_settings
from cellgaps.cogaps.subsets.passes import fit_in_parts, fit_in_subsets
from cellgaps.cogaps.subsets.split import Sets, Side, Split, check_split
from cellgaps.cogaps.transform import Transform, TransformName
from cellgaps.errors import InputError
from cellgaps.io.inputs import Data, as_expression
from cellgaps.io.side.labels import CellValues, GeneSelection
from cellgaps.io.storable import receiver_of_key
from cellgaps.options import one_of, whole_number
from cellgaps.results.factorization import Factorization
from cellgaps.running.execution import Execution
from cellgaps.running.tasks import Executor


def factorize(
    data: Data,
    n_patterns: int | None = None,
    *,
    n_iterations: int = DEFAULT_ITERATIONS,
    n_chains: int = 1,
    sampler: Sampler = "blocks",
    transform: TransformName | Transform = "auto",
    layer: str | None = None,
    mask_var: "GeneSelection | None" = None,
    uncertainty: Any = None,
    fixed_genes: Any = None,
    fixed_cells: Any = None,
    alpha: PerSide = 0.01,
    max_mass: PerSide = 100.0,
    sweeps_per_turn: int | None = None,
    n_snapshots: int = 0,
    snapshot_phase: SnapshotPhase = "sampling",
    n_subsets: int | None = None,
    split: Side | None = None,
    subsets: "Sets | None" = None,
    sample_by: "CellValues | None" = None,
    sample_weights: Mapping[Any, float] | None = None,
    key_added: str | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    executor: "Executor | None" = None,
    seed: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Factorization:
    """Finds expression programmes, with their uncertainty, by Bayesian non-negative matrix factorization (CoGAPS).

    Args:
        data: A file, AnnData, array, sparse matrix or frame. In memory, cells are rows.
        n_patterns: How many programmes to find. A fixed factor implies it.
        n_iterations: Sweeps in each of the two phases, equilibration and sampling.
        n_chains: Run the seeds `seed`, `seed + 1` and so on, and keep the chain that fits best. The others tell how
            stable each pattern is.
        sampler: "blocks" is much the faster. "queue" is the paper's asynchronous scheme. Both find one posterior.
        transform: "counts" scales cells to the median library size and takes log1p; "log1p" only takes log1p; "none"
            fits the values as given. "auto" picks "counts" for whole numbers and imputed counts, "log1p" for other
            values that pass 50, and otherwise, or with `uncertainty`, "none". Another result's `.transform` repeats it.
        layer: Fit this layer of an AnnData (or "raw") instead of X.
        mask_var: Fit only these genes: a boolean column of var, a mask, or names. Library sizes count every gene.
        uncertainty: The SD of each (transformed) value, as a matrix or a file. Infinity ignores an entry. The default,
            which also holds where a SciPy sparse matrix stores nothing, is max(0.1 x value, 0.1).
        fixed_genes: Hold the gene weights at this genes x patterns array, frame or file, and fit the cells' only.
        fixed_cells: The same for cell weights. Rows are matched by name, or by position if they have none.
        alpha: The prior's atoms for each weight; lower is sparser. One number, or a pair for (genes, cells).
        max_mass: The cap on a drawn mass, as a multiple of the prior's mean mass. One number, or a pair.
        sweeps_per_turn: Sweeps of one factor before the other is updated. By default it suits the data's shape.
        n_snapshots: Keep the factors at this many moments of the `snapshot_phase`.
        snapshot_phase: "sampling", "equilibration" or "both".
        n_subsets: Fit this many random subsets apart, and join their patterns into a consensus: see `.subsets`.
            Each subset gets `n_chains` chains. With a fixed factor, the subsets only divide the work.
        split: Whether the subsets are of "cells" (scCoGAPS, the default) or of "genes" (GWCoGAPS).
        subsets: The subsets themselves: lists of names or positions, a column of obs (or var), or a label for each.
        sample_by: Draw each subset evenly from the groups of this column, or these labels, so that rare ones count.
        sample_weights: A dict that gives groups of `sample_by` another weight than 1.
        key_added: Also write into the AnnData: `obsm[key]` and `varm[key]` (means), `key + "_sd"` in both,
            `varm[key + "_top_share"]` and `uns[key]`. Genes outside `mask_var` get NaN.
        checkpoint: A file to write every minute and on Ctrl-C or SIGTERM. The same call resumes from it.
        executor: A `concurrent.futures` executor or a Dask client to run the chains and subsets. It changes no bit.
        seed: The same seed gives the same bits for any thread count. If omitted, one is drawn and recorded.
        threads: By default, the cores that this process may use. With an executor, the threads of each task.
        progress: By default, a bar shows in a terminal or a notebook.

    Patterns come heaviest first, unless a factor is fixed. A run that has not converged, or that has an empty pattern,
    gives a `ConvergenceWarning`; `.diagnostics` and `.patterns` have the details.

    >>> import cellgaps as cg
    >>> fit = cg.factorize(cg.simulate(200, 300, seed=0), n_patterns=3, seed=0)
    >>> fit.cell_mean.shape, fit.gene_sd.shape
    ((200, 3), (300, 3))
    """
    receiver = receiver_of_key(data, key_added, layer)
    n_chains = whole_number("n_chains", n_chains, 1, MAX_CHAINS)
    expression = as_expression(data, layer=layer)
    problem, scale, chosen = prepare(expression, transform, mask_var, uncertainty)
    annotations = expression.to_anndata()[:, chosen].copy()

    fixed, pattern_names = None, None
    if fixed_genes is not None and fixed_cells is not None:
        raise InputError("give fixed_genes or fixed_cells, not both: nothing would be left to fit")
    if fixed_genes is not None:
        fixed, pattern_names = read_fixed(fixed_genes, annotations.var_names, "fixed_genes", "gene")
        problem = replace(problem, fixed_genes=fixed)
    if fixed_cells is not None:
        fixed, pattern_names = read_fixed(fixed_cells, annotations.obs_names, "fixed_cells", "cell")
        problem = replace(problem, fixed_cells=fixed)
    if fixed is not None and n_patterns not in (None, fixed.shape[1]):
        raise InputError(f"n_patterns is {n_patterns}, but the fixed factor has {fixed.shape[1]} patterns")

    settings = check_settings(
        n_patterns if fixed is None else fixed.shape[1],
        n_iterations=n_iterations,
        sampler=sampler,
        alpha=alpha,
        max_mass=max_mass,
        sweeps_per_turn=sweeps_per_turn,
        n_snapshots=n_snapshots,
        snapshot_phase=snapshot_phase,
    )
    side = one_of("split", split or ("genes" if fixed_cells is not None else "cells"), ("cells", "genes"))
    division = None
    if n_subsets is not None or subsets is not None:
        table, fitted = (expression.annotations.var, chosen) if side == "genes" else (annotations.obs, None)
        how: dict[str, Any] = {"subsets": subsets, "sample_by": sample_by, "sample_weights": sample_weights}
        division = check_split(problem, settings, side, table, fitted, n_subsets=n_subsets, **how)
    elif any(option is not None for option in (split, sample_by, sample_weights)):
        raise InputError("split, sample_by and sample_weights need n_subsets")
    require_room_for_results(problem, settings, n_chains)

    options = asdict(settings) | {"n_chains": n_chains} | (division.options() if division else {"n_subsets": None})
    with Execution.of(locals()) as execution:
        runner = Runner(execution, problem, "factorize", options, division.fingerprints() if division else {})
        if division and fixed is None:
            posterior, diagnostics, record = fit_in_subsets(problem, settings, division, n_chains, runner)
        else:
            chains = _run_chains(problem, settings, division, n_chains, runner)
            posterior = best_of(chains)
            diagnostics, record = diagnose(posterior, chains, problem), None
    fit = Factorization(
        **vars(replace(posterior, seed=runner.seed)),  # the seed that repeats this call
        diagnostics=diagnostics,
        subsets=record,
        pattern_names=pattern_names or [f"pattern_{number + 1}" for number in range(settings.n_patterns)],
        annotations=annotations,
        settings=settings,
        transform=scale,
        source=expression.source,
        given=Given.of(problem.matrix, len(chosen)),
    )
    if receiver is not None and key_added is not None:
        fit._add_to(receiver, key_added, chosen)
    fit.diagnostics.warn(stacklevel=2)
    return fit


def _run_chains(
    problem: Problem, settings: Settings, split: Split | None, n_chains: int, runner: Runner
) -> list[Posterior]:
    """Chain i has the seed `runner.seed + i`. With a `split`, the other side is fixed."""
    seeds, fits = enumerate(range(runner.seed, runner.seed + n_chains)), list[Posterior]()
    if split:
        return [
            fit_in_parts(problem, settings, split.side, split.n_subsets, seed, f"chain_{index}", runner)[0]
            for index, seed in seeds
        ]
    chains = (Chain(f"chain_{index}", problem, settings, seed) for index, seed in seeds)
    is_free = problem.fixed_genes is None and problem.fixed_cells is None
    n_iterations = n_chains * settings.n_iterations
    runner.run(chains, "factorize", n_iterations, lambda fit: fits.append(heaviest_first(fit) if is_free else fit))
    return fits
