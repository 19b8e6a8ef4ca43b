"""Runs every test that applies on each imputer and on two baselines."""

import importlib
import logging
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from time import perf_counter
from typing import Any

import anndata
import numpy as np
import polars as pl
from threadpoolctl import ThreadpoolController

from cellgaps.data.scale import Scale, ScaleName
from cellgaps.data.sparse import Matrix
from cellgaps.errors import InputError
from cellgaps.evaluation.imputers import AVERAGE, UNTOUCHED, Imputers, by_batch, named, timed
from cellgaps.evaluation.intact import Intact
from cellgaps.evaluation.known import Known
from cellgaps.evaluation.settings import FEWEST_CELLS, FEWEST_GENES, EvaluateOptions
from cellgaps.evaluation.verdict import verdict
from cellgaps.io.inputs import Data, as_expression
from cellgaps.io.side.labels import CellValues
from cellgaps.metrics.checks import generator, sample
from cellgaps.metrics.smoothing import averaged
from cellgaps.metrics.trials import HeldOutMolecules, Masking, Shuffling, Trial, can_split
from cellgaps.options import RunOptions, documented
from cellgaps.running.execution import Execution
from cellgaps.sclrtc.priors import FEWEST_ONES

log = logging.getLogger("cellgaps")

Scores = dict[str, Any]


@documented(EvaluateOptions, RunOptions)
def evaluate(
    data: Data,
    imputers: Imputers = "default",
    *,
    labels: "CellValues | None" = None,
    time: "CellValues | None" = None,
    truth: Any = None,
    batch_key: "CellValues | None" = None,
    layer: str | None = None,
    scale: ScaleName = "auto",
    repeats: int = EvaluateOptions.repeats,
    max_cells: int | None = None,
    seed: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> pl.DataFrame:
    """Tests whether imputation helps this data, beside no imputation and a plain neighbour average.

    Args:
        imputers: A preset of `impute`, a function, a list of those, or a dict from names to presets, functions or dicts
            of `impute`'s options. A function takes a SciPy CSR matrix of cells x genes, and returns values of the same
            shape and scale. Each imputer is run up to `repeats` + 3 times.

    Returns:
        A row for each `imputer`, with its scores, the types that it `harmed`, the `seconds` of all its runs, the `seed`
        and a `verdict` in words.
    """
    choices, asked, execution = named(imputers), EvaluateOptions.of(locals()), Execution.of(locals())
    seed, threads = execution.seed, execution.threads
    expression = as_expression(data, layer=layer, scale=scale)
    matrix, obs = expression.matrix, expression.annotations.obs
    if matrix.shape[0] < FEWEST_CELLS or matrix.shape[1] < FEWEST_GENES:
        raise InputError(f"evaluating needs at least {FEWEST_CELLS} cells and {FEWEST_GENES} genes, not {matrix.shape}")
    cells = sample(matrix.shape[0], asked.max_cells or matrix.shape[0], generator(seed))
    known = Known(expression, asked, cells)
    if len(cells) < matrix.shape[0]:
        matrix, obs = matrix[cells], obs.iloc[cells]
    annotations = anndata.AnnData(
        obs=obs.copy(), var=expression.annotations.var.copy(), uns=dict(expression.annotations.uns)
    )
    kind = expression.scale.kind
    stated = expression.log_base or (kind if kind in ("counts", "sqrt") else "linear")
    common = {"scale": stated, "seed": seed, "threads": threads, "progress": False, "batch_key": known.batches}

    scores: dict[str, list[Scores]] = {name: [] for name in (UNTOUCHED, AVERAGE, *choices)}
    seconds = dict.fromkeys(scores, 0.0)
    results: dict[str, Matrix] = {}
    importlib.import_module("sklearn.cluster")  # Only the threads of libraries that are loaded can be controlled.
    preparations, libraries = _plan(matrix, expression.scale, known, repeats, seed), ThreadpoolController()
    with execution.bar("evaluating", len(preparations) * len(choices), "run") as advance:
        for prepare in preparations:
            trial = prepare()
            for order, (name, choice) in enumerate(choices.items()):
                results[name], taken = timed(name, choice, trial.given, annotations, common)
                seconds[name] += taken
                with _workers(threads, libraries) as pool:  # never beside an imputer, whose time must mean something
                    if not order:
                        start = perf_counter()
                        average = partial(averaged, scale=expression.scale, rng=generator(seed), pool=pool)
                        results[AVERAGE] = by_batch(average, trial.given, known.batches)
                        seconds[AVERAGE] += perf_counter() - start
                        results[UNTOUCHED] = trial.given
                    for scored, found in zip(results, pool.map(trial.score, results.values()), strict=True):
                        scores[scored].append(found)
                results.clear()
                advance(1)
    amplified = bool(np.mean(matrix.data == 1) < FEWEST_ONES)
    harmed = {name: runs[-1].pop("harmed") for name, runs in scores.items()}
    return _table({name: _means(runs) for name, runs in scores.items()}, harmed, seconds, seed, amplified)


def _plan(matrix: Matrix, scale: Scale, known: Known, repeats: int, seed: int) -> list[Callable[[], Trial]]:
    """Functions that prepare the trials, in the order of the table's columns. Each trial has its own random stream."""

    def stream(*key: int) -> np.random.Generator:
        return np.random.default_rng([seed, *key])

    trials: list[Callable[[], Trial]] = [partial(Masking, matrix, scale, stream(1, i)) for i in range(repeats)]
    if scale.is_linear and can_split(matrix):
        trials.append(partial(HeldOutMolecules, matrix, stream(2)))
    else:
        log.info("skipping the test of held-out molecules: the values are not counts")
    return [*trials, partial(Shuffling, matrix, scale, stream(3)), partial(Intact, matrix, scale, known, seed)]


@contextmanager
def _workers(threads: int, libraries: ThreadpoolController) -> Iterator[ThreadPoolExecutor]:
    """Whole jobs run side by side, each on one thread, so that no sum depends on the number of threads."""
    from sklearn.exceptions import ConvergenceWarning

    # Warning filters are shared by all threads, so those that the workers set are set, and put back, out here too.
    with libraries.limit(limits=1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        pool = ThreadPoolExecutor(threads, initializer=lambda: libraries.limit(limits=1))
        try:
            yield pool
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def _table(
    means: dict[str, Scores], harmed: dict[str, list[str]], seconds: dict[str, float], seed: int, amplified: bool
) -> pl.DataFrame:
    def words(name: str) -> str:
        average = None if name == AVERAGE else means[AVERAGE]
        return verdict(means[name], means[UNTOUCHED], average, harmed[name], amplified=amplified)

    rows = [
        {"imputer": name, **scores, "harmed": "; ".join(harmed[name]), "seconds": seconds[name], "seed": seed}
        | {"verdict": "The baseline." if name == UNTOUCHED else words(name)}
        for name, scores in means.items()
    ]
    return pl.DataFrame(rows, schema_overrides=dict.fromkeys(means[UNTOUCHED], pl.Float64))


def _means(runs: list[Scores]) -> dict[str, float | None]:
    """Each score's mean over the repeats, or None where it is undefined."""
    values = defaultdict(list)
    for scores in runs:
        for name, value in scores.items():
            values[name].append(value)
    return {name: None if np.isnan(mean := float(np.mean(found))) else mean for name, found in values.items()}
