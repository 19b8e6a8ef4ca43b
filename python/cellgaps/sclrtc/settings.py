"""The options of the method, and the presets that bundle them."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, TypeAlias

from cellgaps.errors import InputError
from cellgaps.options import CHECKED_LATER, SWITCH, Kind, Options, choice, number, one_of, option, real, whole

Preset: TypeAlias = Literal["default", "paper", "denoise"]
Solver: TypeAlias = Literal["reweighted", "admm"]
Neighbors: TypeAlias = Literal["components", "correlation"]

MAX_TENSOR_CELLS = 200
# The two solvers measure their residuals differently. At these tolerances each is within about 1% of the optimum.
TOLERANCES = {"reweighted": 1e-2, "admm": 1e-3}


def _three_weights(name: str, value: Any) -> tuple[float, ...]:
    given = list(value) if isinstance(value, Iterable) else []
    if len(given) != 3:
        raise InputError(f"{name} must be three weights, for the gene, K and P modes, not {value!r}")
    weights = tuple(number(f"each weight of {name}", weight, 0, 1e6) for weight in given)
    if not any(weights):
        raise InputError(f"{name} must have a weight above zero")
    return weights


@dataclass(frozen=True)
class ImputeOptions(Options):
    """What to impute, and with which preset."""

    preset: Preset = option(
        "default",
        choice(Preset),
        '"default" fills likely dropouts and leaves observed values alone. "paper" is scLRTC as published, which fills '
        'nearly every zero. "denoise" also replaces observed values, for plots and embeddings.',
    )
    batch_key: Any = option(
        None,
        CHECKED_LATER,
        "A column of obs, FILE:COLUMN, or a label for each cell. No value then passes from one batch to another.",
        metavar="COLUMN",
    )
    genes: Any = option(
        None,
        CHECKED_LATER,
        "Change only these: names, a mask, a file of names or a column of var. All genes still inform the fit.",
        nargs="+",
        metavar="GENE",
    )


@dataclass(frozen=True)
class Settings(Options):
    """Each of these changes one setting of the preset. The defaults shown are those of the default preset."""

    k: int = option(6, whole(1, MAX_TENSOR_CELLS), "The cells in each matrix of a tensor.", flags=("-k",))
    p: int = option(5, whole(1, MAX_TENSOR_CELLS), "The matrices in a tensor.", flags=("-p",))
    neighbors: Neighbors = option(
        "components", choice(Neighbors), "Find similar cells in principal components, or by the paper's correlation."
    )
    min_detection: float = option(0.08, real(0, 1), "Fill a gene only where this share of the neighbours has it.")
    min_chance: float = option(0.03, real(0, 1), "Fill a zero only where it is this likely to be a dropout.")
    shrinkage: float = option(2.25, real(0, 20), "How steeply that chance falls with the share. 0 makes it 1.")
    tucker_threshold: float = option(
        0.0, real(0, 1), "Before completing, drop the Tucker components that are under this share of the strongest."
    )
    replace_observed: bool = option(False, SWITCH, "Replace observed values by their estimates too.")
    smoothing: float = option(0.0, real(0, 1), "With `replace_observed`, the Tucker threshold of those estimates.")
    alpha: tuple[float, ...] = option(
        (1.0, 0.01, 0.002), Kind(_three_weights), "The weights of the gene, K and P modes.", type=float, nargs=3
    )
    solver: Solver = option("reweighted", choice(Solver), "Reweighted least squares, or the paper's ADMM.")
    rho: float | None = option(
        None, real(1e-12, 1e6), "ADMM's first penalty, for log2(x + 1). By default, it is 2 over the tensor's norm."
    )
    tolerance: float = option(TOLERANCES["reweighted"], real(0, 0.1), "Stop once the residuals are this small.")
    max_steps: int = option(500, whole(1, 10_000), "The most steps for one cell. A warning tells if any need more.")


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
    settings = replace(PRESETS[one_of("preset", preset, PRESETS)], **implied | given)
    if not 2 <= settings.k * settings.p <= MAX_TENSOR_CELLS:
        raise InputError(f"k x p must be from 2 to {MAX_TENSOR_CELLS} cells, not {settings.k} x {settings.p}")
    if settings.rho is not None and settings.solver != "admm":
        raise InputError(f"rho belongs to solver='admm', and would do nothing with solver={settings.solver!r}")
    if given.get("min_chance") and not settings.shrinkage and not settings.replace_observed:
        raise InputError("min_chance acts only with a shrinkage above zero, without which every chance is 1")
    if "smoothing" in given and not settings.replace_observed:
        raise InputError("smoothing acts only with replace_observed=True, as in preset='denoise'")
    return settings if "tolerance" in given else replace(settings, tolerance=TOLERANCES[settings.solver])
