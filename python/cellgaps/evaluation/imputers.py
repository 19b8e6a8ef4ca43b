"""Names the imputers to be evaluated, and gives them one way of being called."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from functools import partial
from typing import Any, TypeAlias

import anndata
import numpy as np

from cellgaps.data.expression import Expression
from cellgaps.data.sparse import Matrix, stacked
from cellgaps.errors import InputError
from cellgaps.jobs.impute import impute
from cellgaps.metrics.checks import Codes
from cellgaps.metrics.trials import Imputer, apply
from cellgaps.options import one_of
from cellgaps.sclrtc.settings import PRESETS, ImputeOptions, Settings, resolve_settings

Choice: TypeAlias = str | Mapping[str, Any] | Imputer
Imputers: TypeAlias = str | Imputer | Sequence[str | Imputer] | Mapping[str, Choice]

UNTOUCHED, AVERAGE = "no imputation", "neighbour average"
SETTINGS = [field.name for field in fields(Settings)]
OPTIONS = [field.name for field in fields(ImputeOptions)] + SETTINGS


def named(imputers: Imputers) -> dict[str, Choice]:
    if isinstance(imputers, Mapping):
        pairs = [(str(name), choice) for name, choice in imputers.items()]
    else:
        listed = imputers if isinstance(imputers, Sequence) and not isinstance(imputers, str) else [imputers]
        pairs = [(_name_of(choice), choice) for choice in listed]
    names = [UNTOUCHED, AVERAGE, *(name for name, _ in pairs)]
    for name, choice in pairs:
        if names.count(name) > 1:
            raise InputError(f"two imputers are called {name!r}: pass a dict that gives each a name of its own")
        if isinstance(choice, str):
            one_of("an imputer's preset", choice, PRESETS)
        elif isinstance(choice, Mapping):
            options = {one_of(f"an option of {name!r}", key, OPTIONS): value for key, value in choice.items()}
            resolve_settings(options.get("preset", "default"), **{key: options.get(key) for key in SETTINGS})
        elif not callable(choice):
            raise InputError(
                f"an imputer must be a preset, a function or a dict of options, not {type(choice).__name__}"
            )
    if not pairs:
        raise InputError("there is no imputer to evaluate")
    return dict(pairs)


def _name_of(choice: Choice) -> str:
    if isinstance(choice, str):
        return f"cellgaps {choice}"
    return str(getattr(getattr(choice, "func", choice), "__name__", type(choice).__name__)).strip("<>")


def timed(
    name: str, choice: Choice, matrix: Matrix, annotations: anndata.AnnData, common: Mapping[str, Any]
) -> tuple[Matrix, float]:
    """The imputed matrix, and the seconds that the imputer itself took."""
    seconds = 0.0

    def clocked(function: Imputer, given: Matrix) -> Any:
        nonlocal seconds
        start = time.perf_counter()
        result = function(given)
        seconds += time.perf_counter() - start
        return result

    if callable(choice):
        imputed = by_batch(partial(apply, partial(clocked, choice), name=name), matrix, common["batch_key"])
    else:
        options: dict[str, Any] = {**common, **({"preset": choice} if isinstance(choice, str) else choice)}
        imputed = clocked(lambda given: impute(Expression(given, annotations), **options).matrix, matrix)
    return imputed, seconds


def by_batch(imputer: Callable[[Matrix], Matrix], matrix: Matrix, batches: Codes | None) -> Matrix:
    if batches is None:
        return imputer(matrix)
    members = [np.flatnonzero(batches == batch) for batch in np.unique(batches)]
    return stacked((imputer(matrix[cells]) for cells in members), matrix.shape[1])[np.argsort(np.concatenate(members))]
