"""The options of the method, and the presets that bundle them."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, TypeAlias

from cellgaps.errors import InputError
from cellgaps.options import CHECKED_LATER, SWITCH, Kind, Options, choice, number, one_of, option, real, whole

Preset: TypeAlias = Literal["default", "paper", "denoise"]
Solver: TypeAlias = Literal["reweighted", "admm"]
Zeros: TypeAlias = Literal["likely", "all"]
Neighbors: TypeAlias = Literal["components", "correlation"]

MAX_TENSOR_CELLS = 200
TOLERANCES = {"reweighted": 0.05, "admm": 1e-3}
"""The two solvers measure their residuals differently."""
COMPLETING = ("zeros", "tucker_threshold", "alpha", "solver", "rho", "tolerance", "max_steps")
JUDGING = ("min_detection", "min_chance")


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
        'nearly every zero. "denoise" replaces every value by an estimate of the true expression.',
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
    sd: bool = option(False, SWITCH, 'With preset "denoise", also give the standard deviation of every estimate.')


@dataclass(frozen=True)
class Settings(Options):
    """Each of these changes one setting of the preset. The defaults shown are those of the default preset."""

    k: int = option(5, whole(1, MAX_TENSOR_CELLS), "The cells in each matrix of a tensor.", flags=("-k",))
    p: int = option(3, whole(1, MAX_TENSOR_CELLS), "The matrices in a tensor.", flags=("-p",))
    neighbors: Neighbors = option(
        "components", choice(Neighbors), "Find similar cells in principal components, or by the paper's correlation."
    )
    zeros: Zeros = option("likely", choice(Zeros), "Fill the zeros that are likely dropouts, or all as the paper does.")
    min_detection: float = option(0.15, real(0, 1), "Fill a gene only where over this share of the neighbours has it.")
    min_chance: float = option(0.1, real(0, 1), "Fill a zero only where it is this likely to be a dropout.")
    tucker_threshold: float = option(
        0.0, real(0, 1), "Before completing, drop the Tucker components that are under this share of the strongest."
    )
    replace_observed: bool = option(False, SWITCH, "Replace every value by an estimate of its true level.")
    alpha: tuple[float, ...] = option(
        (1.0, 0.01, 0.002), Kind(_three_weights), "The weights of the gene, K and P modes.", type=float, nargs=3
    )
    solver: Solver = option("reweighted", choice(Solver), "Reweighted least squares, or the paper's ADMM.")
    rho: float | None = option(
        None, real(1e-12, 1e6), "ADMM's first penalty, for log2(x + 1). By default, it is 2 over the tensor's norm."
    )
    tolerance: float = option(TOLERANCES["reweighted"], real(0, 0.1), "Stop once the residuals are this small.")
    max_steps: int = option(500, whole(1, 10_000), "The most steps for one cell. A warning tells if any need more.")

    @property
    def n_members(self) -> int:
        """A cell and its neighbours. Judging the zeros takes twice as many cells as the tensor does."""
        return self.k * self.p * (2 if self.neighbors == "components" and self.zeros == "likely" else 1)


PRESETS = {
    "default": Settings(),
    "paper": Settings(p=5, neighbors="correlation", zeros="all", tucker_threshold=0.05, solver="admm"),
    "denoise": Settings(replace_observed=True),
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
    if settings.replace_observed and settings.zeros == "all":
        raise InputError("replace_observed cannot be used with zeros='all', which preset='paper' sets")
    if settings.replace_observed and (idle := given.keys() & {*COMPLETING, *JUDGING}):
        raise InputError(f"{min(idle)} would do nothing with replace_observed=True, which preset='denoise' sets")
    if settings.zeros == "all" and (idle := given.keys() & JUDGING):
        raise InputError(f"{min(idle)} would do nothing with zeros='all', which preset='paper' sets")
    return settings if "tolerance" in given else replace(settings, tolerance=TOLERANCES[settings.solver])
