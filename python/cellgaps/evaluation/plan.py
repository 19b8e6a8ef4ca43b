"""Chooses the tests that apply to a dataset, and prepares them."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cellgaps.data.expression import Expression
from cellgaps.data.names import some
from cellgaps.data.sparse import Matrix, with_values
from cellgaps.errors import InputError
from cellgaps.io.side.labels import cell_values
from cellgaps.metrics.checks import Codes, generator, label_codes, stage_numbers
from cellgaps.metrics.clustering import kmeans_scores
from cellgaps.metrics.differential import groups_of
from cellgaps.metrics.embedding import components_of
from cellgaps.metrics.fidelity import pcc, sse
from cellgaps.metrics.markers import MarkerZeros
from cellgaps.metrics.matrices import estimate_of, is_logged
from cellgaps.metrics.scores import kendall_tau, pos
from cellgaps.metrics.trajectory import pseudotime
from cellgaps.metrics.trials import HeldOutMolecules, Masking, Shuffling, Trial, can_split, paper_scale

log = logging.getLogger("cellgaps")

KMEANS_RUNS = 20
TREE_SIZES = range(3, 9)
"""One tree is a noisy judge, so the scores of trees with each of these numbers of clusters are averaged."""
MOST_LABELS = 1000


class Known:
    """What is known of the cells beyond their expression."""

    def __init__(self, expression: Expression, logged: bool, labels: Any, time: Any, truth: Any, cells: Codes) -> None:
        obs = expression.annotations.obs
        self.groups = self.stages = self.truth = None
        if labels is not None:
            self.groups = label_codes(groups_of(expression, labels)[cells], "labels")
            if (count := self.groups.max() + 1) > min(MOST_LABELS, len(cells) // 2):
                raise InputError(
                    f"labels has {count:,} different values for {len(cells):,} cells: are they cell types?"
                )
        if time is not None:
            self.stages = pd.Series(stage_numbers(cell_values(time, obs, "time"), "time")[cells]).rank(method="dense")
            if self.stages.max() == 1:
                raise InputError("time must have at least two different values")
        if truth is not None:
            full = estimate_of(_layer_or_data(truth, expression), "truth", expression)
            if logged and not is_logged(full, "auto"):
                raise InputError("the data are logarithms and truth is not: give both on the same scale")
            self.truth = full.matrix[cells]


def _layer_or_data(truth: Any, expression: Expression) -> Any:
    layers = expression.annotations.layers
    if not isinstance(truth, str) or (truth not in layers and "." in truth):
        return truth
    if truth not in layers:
        raise InputError(f"truth={truth!r} is not a layer; the layers are: {some(filter(None, layers), 20)}")
    return layers[truth]


class Intact:
    """The trial that damages nothing, and compares the imputed data with what is known."""

    def __init__(self, matrix: Matrix, logged: bool, known: Known, seed: int) -> None:
        self.given, self.logged, self.known, self.seed = matrix, logged, known, seed
        self.markers = None if known.groups is None else MarkerZeros(matrix, logged, known.groups)
        if self.markers and not len(self.markers.genes):
            log.info("skipping the test of true zeros: no gene is common in one label and absent from another")

    def score(self, imputed: Matrix) -> dict[str, float]:
        known, scores = self.known, self.markers.score(imputed) if self.markers else {}
        if known.groups is not None or known.stages is not None:
            points = components_of(imputed, self.logged, generator(self.seed))
        if known.groups is not None:
            runs = kmeans_scores(points, known.groups, runs=KMEANS_RUNS, seed=self.seed)
            scores |= _with_error("ari", runs["ari"].to_list()) | {"nmi": float(runs["nmi"].to_numpy().mean())}
        if known.stages is not None:
            orders = [pseudotime(points, stages=known.stages, n_clusters=k, seed=self.seed) for k in TREE_SIZES]
            scores |= _with_error("pos", [pos(known.stages, order.pseudotime) for order in orders])
            scores["kendall_tau"] = float(np.mean([kendall_tau(known.stages, order.pseudotime) for order in orders]))
        if known.truth is not None:
            truth, guess = (with_values(m, paper_scale(m.data, self.logged)) for m in (known.truth, imputed))
            scores |= {"truth_rmse": sse(truth, guess) / np.prod(truth.shape) ** 0.5, "truth_pcc": pcc(truth, guess)}
        return scores


def _with_error(name: str, runs: list[float]) -> dict[str, float]:
    return {name: float(np.mean(runs)), f"{name}_se": float(np.std(runs, ddof=1) / len(runs) ** 0.5)}


def plan(matrix: Matrix, logged: bool, known: Known, repeats: int, seed: int) -> list[Callable[[], Trial]]:
    """Functions that prepare the trials, in the order of the table's columns. Each trial has its own random stream."""

    def stream(*key: int) -> np.random.Generator:
        return np.random.default_rng([seed, *key])

    trials: list[Callable[[], Trial]] = [partial(Masking, matrix, logged, stream(1, i)) for i in range(repeats)]
    if not logged and can_split(matrix):
        trials.append(lambda: HeldOutMolecules(matrix, stream(2)))
    else:
        log.info("skipping the test of held-out molecules: the values are not counts")
    trials.append(lambda: Shuffling(matrix, logged, stream(3)))
    if any(item is not None for item in (known.groups, known.stages, known.truth)):
        trials.append(lambda: Intact(matrix, logged, known, seed))
    return trials
