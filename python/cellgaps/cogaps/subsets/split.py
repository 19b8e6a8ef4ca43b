"""Divides the cells, or the genes, into subsets."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import pandas as pd

from cellgaps.cogaps.problem import Problem
from cellgaps.cogaps.settings import MAX_SUBSETS, Axis, FitOptions
from cellgaps.data.expression import Expression
from cellgaps.data.names import some
from cellgaps.data.sparse import Matrix, with_values
from cellgaps.errors import InputError
from cellgaps.io.side.labels import CellValues, cell_values
from cellgaps.options import number, whole_number

MAX_CANDIDATES = 20_000
"""The limit on subsets x patterns. Matching them takes a table of all their pairs."""

Members: TypeAlias = npt.NDArray[np.int64]
Sets: TypeAlias = "CellValues | Iterable[Iterable[str] | Iterable[int]]"

OTHER: dict[Axis, Axis] = {"cells": "genes", "genes": "cells"}


@dataclass(frozen=True)
class Split:
    """How to make `n_subsets` subsets of a `side`: as the `groups` themselves, or drawn from them by `weights`.

    Without groups, they are dealt at random.
    """

    side: Axis
    n_subsets: int
    groups: tuple[Members, ...] = ()
    weights: tuple[float, ...] = ()

    def draw(self, problem: Problem, seed: int) -> list[Members]:
        if not self.groups:
            return deal(problem, self.side, self.n_subsets, seed)
        if not self.weights:
            return list(self.groups)
        size = len(has_data(problem, self.side)) // self.n_subsets
        ends = np.rint(np.cumsum(self.weights) / sum(self.weights) * size).astype(np.int64)
        rng = np.random.default_rng(seed)
        # Going round a shuffled group uses every member once before any is used again.
        drawn = [
            np.resize(rng.permutation(group), (self.n_subsets, count))
            for group, count in zip(self.groups, np.diff(ends, prepend=0), strict=True)
        ]
        return list(np.sort(np.hstack(drawn)))


def deal(problem: Problem, side: Axis, count: int, seed: int) -> list[Members]:
    """Up to `count` random, even parts of a side. Each has its share of the cells, or genes, that hold data."""
    is_used = has_data(problem, side)
    order, count = np.random.default_rng(seed).permutation(len(is_used)), min(count, int(is_used.sum()))
    order = order[np.argsort(~is_used[order], kind="stable")]
    return [np.sort(order[start::count]) for start in range(count)]


def has_data(problem: Problem, side: Axis) -> npt.NDArray[np.bool_]:
    marks = with_values(problem.matrix, (problem.matrix.data > 0) & problem.is_counted())
    along_cells, along_genes = (np.ones(length, np.bool_) for length in marks.shape)
    return np.asarray(marks @ along_genes if side == "cells" else along_cells @ marks)


def part_of(problem: Problem, side: Axis, members: Members) -> Problem:
    """The problem of some cells, or genes. Only the other side may have a fixed factor."""

    def taken(values: np.ndarray) -> Matrix:
        whole = with_values(problem.matrix, values)
        return (whole[members] if side == "cells" else whole[:, members]).sorted_indices()

    return problem.part(taken)


def check_split(
    problem: Problem, n_patterns: int, options: FitOptions, expression: Expression, chosen: npt.NDArray[np.bool_]
) -> Split:
    """The problem has the `chosen` genes of `expression`."""
    side: Axis = options.split or ("cells" if problem.fixed_cells is None else "genes")
    table = expression.annotations.obs if side == "cells" else expression.annotations.var
    n_subsets, subsets, sample_by = options.n_subsets, options.subsets, options.sample_by
    is_fixed = {"cells": problem.fixed_cells is not None, "genes": problem.fixed_genes is not None}
    if is_fixed[side]:
        raise InputError(f"the {side} are fixed, so only the {OTHER[side]} can be split")
    if is_fixed[OTHER[side]] and (subsets is not None or sample_by is not None):
        raise InputError("subsets and sample_by choose where patterns are sought, but a fixed factor gives them")
    is_used = has_data(problem, side)
    places = np.arange(len(table)) if side == "cells" else np.where(chosen, np.cumsum(chosen) - 1, -1)

    def usable(rows: np.ndarray) -> Members:
        members = places[rows][places[rows] >= 0]
        return np.sort(members[is_used[members]])

    if subsets is not None:
        sets = {name: usable(rows) for name, rows in _given_sets(subsets, table, side).items()}
        if n_subsets not in (None, len(sets)):
            raise InputError(f"n_subsets is {n_subsets}, but {len(sets):,} subsets are given")
        split = Split(side, whole_number("the number of subsets", len(sets), 2, MAX_SUBSETS), tuple(sets.values()))
        name = min(sets, key=lambda name: len(sets[name]))
        smallest, which = len(sets[name]), f"subset {name!r} has"
    else:
        split = Split(side, whole_number("n_subsets", n_subsets, 2, MAX_SUBSETS))
        smallest, which = int(is_used.sum()) // split.n_subsets, f"each of {split.n_subsets} subsets would have"
    if sample_by is not None:
        labelled = {name: usable(rows) for name, rows in _groups(sample_by, table, "sample_by", side).items()}
        weights = _checked_weights(options.sample_weights, list(labelled))
        drawn = [name for name, members in labelled.items() if len(members) and weights[name]]
        if not drawn:
            raise InputError(f"sample_by and sample_weights leave no {side} to draw")
        split = Split(side, split.n_subsets, tuple(labelled[n] for n in drawn), tuple(weights[n] for n in drawn))
    if smallest < (1 if is_fixed[OTHER[side]] else n_patterns):
        raise InputError(
            f"{which} {smallest:,} {side} with data, too few for {n_patterns} patterns."
            f" Use fewer subsets, or split the {OTHER[side]}."
        )
    if split.n_subsets * n_patterns > MAX_CANDIDATES:
        raise InputError(f"{split.n_subsets} subsets x {n_patterns} patterns is past the limit of {MAX_CANDIDATES:,}")
    return split


def _given_sets(subsets: Any, table: pd.DataFrame, side: Axis) -> dict[Any, np.ndarray]:
    if isinstance(subsets, Mapping):
        named = dict(subsets)
    elif isinstance(subsets, list | tuple) or (isinstance(subsets, np.ndarray) and subsets.ndim == 2):
        named = dict(enumerate(subsets, 1))
    else:
        named = {}
    if not named or not all(map(pd.api.types.is_list_like, named.values())):
        return _groups(subsets, table, "subsets", side)
    return {name: _rows(list(members), table.index, f"subset {name!r}", side) for name, members in named.items()}


def _rows(members: list[Any], names: "pd.Index[Any]", what: str, side: Axis) -> np.ndarray:
    kind = pd.api.types.infer_dtype(members, skipna=False)
    if kind == "boolean" and len(members) == len(names):
        return np.flatnonzero(members)
    if kind not in ("string", "integer", "empty"):
        raise InputError(f"{what} must hold names or positions of {side}, or a mask of them all, not {some(members)}")
    rows = (names if kind == "string" else pd.RangeIndex(len(names))).get_indexer(pd.Index(members))
    if unknown := [member for member, row in zip(members, rows, strict=True) if row < 0]:
        raise InputError(f"{what} has {len(unknown):,} {side} that the data lacks: {some(unknown, 10)}")
    return np.unique(rows)


def _groups(source: "CellValues", table: pd.DataFrame, what: str, side: Axis) -> dict[str, np.ndarray]:
    """The rows that have each label, under the label's text. Those without a label are in no group."""
    codes, labels = pd.factorize(cell_values(source, table, what, allow_missing=True, kind=side.removesuffix("s")))
    rows = pd.Series(codes).groupby(codes).indices
    return {str(label): np.asarray(rows[code]) for code, label in enumerate(labels)}


def _checked_weights(given: Mapping[Any, float] | None, labels: list[str]) -> dict[str, float]:
    if given is not None and not isinstance(given, Mapping):
        raise InputError(f"sample_weights must be a dict from labels to weights, not {given!r}")
    weights = {
        str(label): number(f"the weight of {label!r}", weight, 0, 1e12) for label, weight in (given or {}).items()
    }
    if unknown := weights.keys() - set(labels):
        raise InputError(f"sample_weights names {some(sorted(unknown))}, but the labels are {some(labels, 30)}")
    return dict.fromkeys(labels, 1.0) | weights
