"""`cellgaps.choose_n_patterns`."""

import warnings
from collections.abc import Iterable
from typing import Any

from cellgaps.cogaps.prepare import prepare
from cellgaps.cogaps.settings import Model, PerSide, Sampler, SweepOptions, TransformName
from cellgaps.cogaps.transform import Transform
from cellgaps.data.scale import ScaleName
from cellgaps.errors import ConvergenceWarning
from cellgaps.io.files import FilePath
from cellgaps.io.inputs import Data, as_expression
from cellgaps.io.side.labels import CellValues, GeneSelection
from cellgaps.options import RunOptions, documented
from cellgaps.patterns.choice import PatternChoice
from cellgaps.patterns.trials import Trials
from cellgaps.running.execution import Execution
from cellgaps.running.tasks import Executor


@documented(SweepOptions, RunOptions)
def choose_n_patterns(
    data: Data,
    candidates: Iterable[int] = SweepOptions.candidates,
    *,
    model: Model = SweepOptions.model,
    batch_key: "CellValues | None" = None,
    n_chains: int | None = None,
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
    """Finds how many patterns the data support: they must all recur, and predict data that they were not shown.

    The count model leaves out a fifth of the cells, and the candidates that may be chosen are fitted to five such
    folds. The published model hides 5% of the entries, and compares seeds. Of the candidates whose patterns all recur,
    `.best` is the smallest whose error is as good as the lowest. `.table` has the figures.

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
        choice = Trials(problem, ladder, options.n_chains, execution).choose()
    [row] = (row for row in choice.table.to_dicts() if row["n_patterns"] == choice.best)
    if not row["settled"]:
        advice = f"The chain for the chosen {choice.best} patterns had not settled. Choose again with more iterations."
        warnings.warn(advice, ConvergenceWarning, stacklevel=2)
    elif row["min_stability"] < choice.recurs_from:
        warnings.warn(choice.rule, ConvergenceWarning, stacklevel=2)
    return choice
