"""`cellgaps.factorize`."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal

from cellgaps.cogaps.settings import Axis, FitOptions, Model, PerSide, Sampler, SnapshotPhase, TransformName
from cellgaps.cogaps.subsets.split import Sets
from cellgaps.cogaps.transform import Transform
from cellgaps.data.scale import ScaleName
from cellgaps.errors import InputError
from cellgaps.io.files import FilePath
from cellgaps.io.inputs import Data, as_expression
from cellgaps.io.side.labels import CellValues, GeneSelection
from cellgaps.io.storable import receiver_of_key
from cellgaps.options import RunOptions, documented
from cellgaps.patterns.fitting import fit_patterns
from cellgaps.patterns.markers import judged_by_markers
from cellgaps.patterns.sweep import choose_n_patterns
from cellgaps.results.factorization import Factorization
from cellgaps.results.fixed import with_earlier_fit
from cellgaps.running.execution import Execution
from cellgaps.running.tasks import Executor


@documented(FitOptions, RunOptions)
def factorize(
    data: Data,
    n_patterns: int | Literal["auto"] | None = None,
    *,
    model: Model = FitOptions.model,
    batch_key: "CellValues | None" = None,
    n_iterations: int | None = None,
    n_chains: int = FitOptions.n_chains,
    candidates: Iterable[int] | None = None,
    sweep_iterations: int | None = None,
    sampler: Sampler | None = None,
    transform: TransformName | Transform = FitOptions.transform,
    layer: str | None = None,
    scale: ScaleName = "auto",
    mask_var: "GeneSelection | None" = None,
    uncertainty: Any = None,
    fixed_genes: Any = None,
    fixed_cells: Any = None,
    alpha: PerSide | None = None,
    max_mass: PerSide | None = None,
    sweeps_per_turn: int | None = None,
    n_snapshots: int = FitOptions.n_snapshots,
    snapshot_phase: SnapshotPhase = FitOptions.snapshot_phase,
    n_subsets: int | None = None,
    split: Axis | None = None,
    subsets: "Sets | None" = None,
    sample_by: "CellValues | None" = None,
    sample_weights: Mapping[Any, float] | None = None,
    key_added: str | None = None,
    checkpoint: FilePath | None = None,
    executor: "Executor | None" = None,
    seed: int | None = None,
    threads: int | None = None,
    max_memory: int | str | None = None,
    progress: bool | None = None,
) -> Factorization:
    """Finds expression programmes, with their uncertainty, by Bayesian non-negative matrix factorization.

    Args:
        data: A file, AnnData, array, sparse matrix or frame. In memory, cells are rows.
        n_patterns: How many programmes to find, or "auto" to ask `choose_n_patterns`. A fixed factor implies it.
        candidates, sweep_iterations: With "auto", the `candidates` and `n_iterations` of `choose_n_patterns`.
        layer: Fit this layer of an AnnData (or "raw") instead of X.
        scale: What the values are, as in `impute`. By default it is told from the values and the file.
        key_added: Also write into the AnnData: `obsm[key]` and `varm[key]` (means), `key + "_sd"` in both,
            `varm[key + "_top_share"]` and `uns[key]`. The means are also columns of obs and var, such as
            `key + "_pattern_1"`, which scanpy can plot. Genes outside `mask_var` get NaN. The fit's other terms
            replace the obs columns `key + "_total"`, `"_size"` and `"_batch_code"`, and the var columns
            `key + "_expression"`, `"_influence"` and `"_dispersion"`.

    Another result's `.transform` may be given as `transform`, to repeat it. Patterns come heaviest first, unless a
    factor is fixed. A run that has not converged, or that has an empty pattern, gives a `ConvergenceWarning`;
    `.diagnostics` and `.patterns` have the details.

    >>> import cellgaps as cg
    >>> fit = cg.factorize(cg.simulate(200, 300, seed=0), n_patterns=3, seed=0)
    >>> fit.cell_mean.shape, fit.gene_sd.shape
    ((200, 3), (300, 3))
    """
    options, running = FitOptions.of(locals()), RunOptions.among(locals())
    if n_patterns is None and fixed_genes is None and fixed_cells is None:
        raise InputError('say how many programmes to find: give n_patterns (-k) a number, or "auto"')
    sweep = options.sweep(n_patterns, candidates=candidates, n_iterations=sweep_iterations)
    with Execution(**running) as execution:
        receiver = receiver_of_key(data, key_added, layer)
        expression, choice = as_expression(data, layer=layer, scale=scale), None
        options = with_earlier_fit(options, expression.gene_names)
        if sweep:
            running["checkpoint"] = None if checkpoint is None else f"{checkpoint}.sweep"
            choice = choose_n_patterns(expression, **sweep.declared(), **running)
            n_patterns, execution.seed = choice.best, choice.seed
        fit = replace(fit_patterns(Factorization, expression, n_patterns, options, execution), choice=choice)
        fit = judged_by_markers(fit)
        fit._add_to(receiver, key_added, expression.gene_names)
    fit.diagnostics.warn(stacklevel=2)
    return fit
