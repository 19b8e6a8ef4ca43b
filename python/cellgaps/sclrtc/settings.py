"""The options of the method, and the presets that bundle them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from cellgaps.errors import InputError
from cellgaps.options import number, one_of, whole_number

Preset: TypeAlias = Literal["default", "paper", "denoise"]
Solver: TypeAlias = Literal["reweighted", "admm"]
Neighbors: TypeAlias = Literal["components", "correlation"]

MAX_TENSOR_CELLS = 200
# The two solvers measure their residuals differently. At these tolerances each is within about 1% of the optimum.
TOLERANCES = {"reweighted": 1e-2, "admm": 1e-3}


@dataclass(frozen=True)
class Settings:
    """`cellgaps.impute` describes each field."""

    k: int = 6
    p: int = 5
    neighbors: Neighbors = "components"
    min_detection: float = 0.08
    min_chance: float = 0.03
    shrinkage: float = 2.25
    tucker_threshold: float = 0.0
    replace_observed: bool = False
    smoothing: float = 0.0
    alpha: tuple[float, ...] = (1.0, 0.01, 0.002)
    solver: Solver = "reweighted"
    rho: float | None = None
    tolerance: float = TOLERANCES["reweighted"]
    max_steps: int = 500


PRESETS = {
    "default": Settings(),
    "paper": Settings(
        k=5,
        neighbors="correlation",
        min_detection=0.0,
        min_chance=0.0,
        shrinkage=0.0,
        tucker_threshold=0.05,
        solver="admm",
    ),
    "denoise": Settings(replace_observed=True, smoothing=0.2, shrinkage=2.0, min_chance=0.01),
}


def resolve_settings(preset: Preset, **options: Any) -> Settings:
    """The preset, changed by those of the options that are not None."""
    if unknown := options.keys() - {field.name for field in fields(Settings)}:
        raise InputError(f"impute has no option {min(unknown)!r}")
    given = {name: value for name, value in options.items() if value is not None}
    implied: dict[str, Any] = {"solver": "admm"} if "rho" in given else {}
    wanted = replace(PRESETS[one_of("preset", preset, PRESETS)], **implied | given)
    solver = one_of("solver", wanted.solver, TOLERANCES)
    if not isinstance(wanted.replace_observed, bool | np.bool_):
        raise InputError(f"replace_observed must be True or False, not {wanted.replace_observed!r}")
    settings = Settings(
        k=whole_number("k", wanted.k, 1, MAX_TENSOR_CELLS),
        p=whole_number("p", wanted.p, 1, MAX_TENSOR_CELLS),
        neighbors=one_of("neighbors", wanted.neighbors, ("components", "correlation")),
        min_detection=number("min_detection", wanted.min_detection, 0, 1),
        min_chance=number("min_chance", wanted.min_chance, 0, 1),
        shrinkage=number("shrinkage", wanted.shrinkage, 0, 20),
        tucker_threshold=number("tucker_threshold", wanted.tucker_threshold, 0, 1),
        replace_observed=bool(wanted.replace_observed),
        smoothing=number("smoothing", wanted.smoothing, 0, 1),
        alpha=_alpha(wanted.alpha),
        solver=solver,
        rho=None if wanted.rho is None else number("rho", wanted.rho, 1e-12, 1e6),
        tolerance=number("tolerance", given.get("tolerance", TOLERANCES[solver]), 0, 0.1),
        max_steps=whole_number("max_steps", wanted.max_steps, 1, 10_000),
    )
    if not 2 <= settings.k * settings.p <= MAX_TENSOR_CELLS:
        raise InputError(f"k x p must be from 2 to {MAX_TENSOR_CELLS} cells, not {settings.k} x {settings.p}")
    if settings.rho is not None and solver != "admm":
        raise InputError(f"rho belongs to solver='admm', and would do nothing with solver={solver!r}")
    if given.get("min_chance") and not settings.shrinkage and not settings.replace_observed:
        raise InputError("min_chance acts only with a shrinkage above zero, without which every chance is 1")
    if "smoothing" in given and not settings.replace_observed:
        raise InputError("smoothing acts only with replace_observed=True, as in preset='denoise'")
    return settings


def _alpha(alpha: Sequence[float]) -> tuple[float, ...]:
    if np.shape(np.asarray(alpha, dtype=object)) != (3,):
        raise InputError(f"alpha must be three weights, for the gene, K and P modes, not {alpha!r}")
    weights = tuple(number("each weight of alpha", weight, 0, 1e6) for weight in alpha)
    if not any(weights):
        raise InputError("alpha must have a weight above zero")
    return weights
