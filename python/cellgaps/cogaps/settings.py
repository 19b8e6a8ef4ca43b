"""The options of `factorize` and `choose_n_patterns`. The commands read them, so this module loads nothing heavy."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

from cellgaps.errors import InputError
from cellgaps.options import CHECKED_LATER, Kind, Options, choice, number, option, whole, whole_number

MAX_PATTERNS = 1000
MAX_SUBSETS = 1000
USUAL_ITERATIONS, MOST_ITERATIONS = 5000, 20_000

Axis: TypeAlias = Literal["genes", "cells"]
Sampler: TypeAlias = Literal["blocks", "queue"]
SnapshotPhase: TypeAlias = Literal["sampling", "equilibration", "both"]
TransformName: TypeAlias = Literal["auto", "counts", "log1p", "none"]
PerSide: TypeAlias = float | tuple[float, float]

_ITERATIONS = whole(2, 10**9)
_CHAINS = whole(1, 1000)
_FILE = Kind(flag={"metavar": "FILE"})
_LABELS = Kind(flag={"metavar": "LABELS"})


@dataclass(frozen=True)
class Settings:
    """What one chain does. Pairs are (genes, cells), except `snapshots`, which is (equilibration, sampling)."""

    n_patterns: int
    n_iterations: int
    sampler: Sampler
    alpha: tuple[float, float]
    max_mass: tuple[float, float]
    snapshots: tuple[int, int]
    sweeps_per_turn: int | None = None


def _pair(value: PerSide) -> Any:
    return tuple(value) if isinstance(value, tuple | list) else (value, value)


def _per_side(low: float, high: float) -> Kind:
    def check(name: str, value: PerSide) -> tuple[float, ...]:
        if len(_pair(value)) != 2:
            raise InputError(f"{name} must be one number, or two: for the genes and for the cells")
        return tuple(number(name, each, low, high) for each in _pair(value))

    def numbers(text: str) -> float | tuple[float, ...]:
        return tuple(map(float, text.split(","))) if "," in text else float(text)

    return Kind(check, {"type": numbers, "metavar": "X[,X]"})


def _candidates() -> Kind:
    def check(_name: str, value: Iterable[int]) -> list[int]:
        if not isinstance(value, Iterable):
            raise InputError(f"candidates must be numbers of patterns, such as range(2, 21), not {value!r}")
        if not (counts := {whole_number("each candidate", count, 1, MAX_PATTERNS) for count in value}):
            raise InputError("there are no candidates for the number of patterns")
        return sorted(counts)

    def counts(text: str) -> Iterable[int]:
        first, dash, last = text.partition("-")
        return range(int(first), int(last) + 1) if dash else list(map(int, text.split(",")))

    return Kind(check, {"type": counts, "metavar": "KS"})


@dataclass(frozen=True)
class ModelOptions(Options):
    """What is fitted, and how. A fit and the sweep for its number of patterns share these."""

    transform: Any = option(
        "auto",
        Kind(flag={"choices": get_args(TransformName)}),
        '"counts" scales cells to the median library size and takes log1p, "log1p" only takes log1p, and "none" fits'
        ' the values as given. "auto" chooses by the data\'s scale, or takes "none" if `uncertainty` is given.',
    )
    mask_var: Any = option(
        None,
        Kind(flag={"metavar": "GENES"}),
        "Fit only these genes: a boolean column of var, a mask, names, or a file. Library sizes count all genes.",
    )
    uncertainty: Any = option(
        None,
        _FILE,
        "The SD of each (transformed) value, as a matrix or a file. Infinity ignores an entry. The default, which also"
        " holds where a SciPy sparse matrix stores nothing, is max(0.1 x value, 0.1).",
    )
    sampler: Sampler = option(
        "blocks", choice(Sampler), '"blocks" is much the faster, and "queue" is the paper\'s. Both find one posterior.'
    )
    alpha: PerSide = option(
        0.01,
        _per_side(1e-6, 10),
        "The prior's atoms for each weight; lower is sparser. Give one number, or a pair for genes and cells.",
    )
    max_mass: PerSide = option(
        100.0, _per_side(1e-3, 1e9), "The cap on a drawn mass, as a multiple of the prior's mean. It may be a pair too."
    )
    sweeps_per_turn: int | None = option(
        None, whole(1, 1000), "Sweeps of one factor before the other is updated. By default it suits the data's shape."
    )

    def _settings(self, n_patterns: object, n_iterations: int, snapshots: tuple[int, int] = (0, 0)) -> Settings:
        if self.sweeps_per_turn is not None:  # An SD needs two samples.
            whole_number("sweeps_per_turn", self.sweeps_per_turn, 1, n_iterations // 2)
        count, priors = whole_number("n_patterns", n_patterns, 1, MAX_PATTERNS), map(_pair, (self.alpha, self.max_mass))
        return Settings(count, n_iterations, self.sampler, next(priors), next(priors), snapshots, self.sweeps_per_turn)


@dataclass(frozen=True)
class SweepOptions(ModelOptions):
    candidates: Iterable[int] = option(
        range(2, 21), _candidates(), "The numbers of patterns to try.", help="What -k auto tries, as 4-12 or 5,10,15."
    )
    n_iterations: int = option(1000, _ITERATIONS, "Sweeps in each of a chain's two phases.", flags=())
    n_chains: int = option(2, _CHAINS, "The chains for each candidate.", flags=())

    def settings(self, n_patterns: int) -> Settings:
        return self._settings(n_patterns, self.n_iterations)


@dataclass(frozen=True)
class FitOptions(ModelOptions):
    n_iterations: int | None = option(
        None,
        _ITERATIONS,
        f"Sweeps in each of the two phases, equilibration and sampling. By default {USUAL_ITERATIONS:,}, and a fit that"
        f" has not converged by then is run again with {MOST_ITERATIONS:,}.",
        flags=("-n", "--n-iterations"),
    )
    n_chains: int = option(
        1, _CHAINS, "Run this many seeds, and keep the chain that fits best. The others tell how stable a pattern is."
    )
    fixed_genes: Any = option(None, _FILE, "Hold the gene weights at this genes x patterns table, and fit the cells'.")
    fixed_cells: Any = option(None, _FILE, "Hold the cell weights. Rows are matched by name, if they have names.")
    n_snapshots: int = option(0, whole(0, 10**9), "Keep the factors at this many moments of the `snapshot_phase`.")
    snapshot_phase: SnapshotPhase = option("sampling", choice(SnapshotPhase), "When the snapshots are taken.")
    n_subsets: int | None = option(
        None,
        whole(2, MAX_SUBSETS),
        "Fit this many random subsets apart, each with `n_chains` chains, and join their patterns into a consensus."
        " With a fixed factor, the subsets only divide the work.",
    )
    split: Axis | None = option(
        None, choice(Axis), 'Whether the subsets are of "cells" (scCoGAPS, the default) or of "genes" (GWCoGAPS).'
    )
    subsets: Any = option(
        None, _LABELS, "The subsets themselves: a column of obs (or var), a label for each, or lists of their members."
    )
    sample_by: Any = option(
        None, _LABELS, "Draw each subset evenly from the groups with these labels, so that rare groups count."
    )
    sample_weights: Any = option(
        None, CHECKED_LATER, "A dict that gives groups of `sample_by` another weight than 1.", flags=()
    )
    usual_iterations: int = USUAL_ITERATIONS
    """What is tried first if `n_iterations` is not given. Projection needs fewer."""

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("n_snapshots", self.n_snapshots, 0, self.n_iterations or self.usual_iterations)
        if self.snapshot_phase != "sampling" and not self.n_snapshots:
            raise InputError(f"snapshot_phase={self.snapshot_phase!r} needs n_snapshots")
        if self.fixed_genes is not None and self.fixed_cells is not None:
            raise InputError("give fixed_genes or fixed_cells, not both: nothing would be left to fit")
        if not self.has_subsets and any(each is not None for each in (self.split, self.sample_by, self.sample_weights)):
            raise InputError("split, sample_by and sample_weights need n_subsets")
        if self.sample_weights is not None and self.sample_by is None:
            raise InputError("sample_weights needs sample_by, which names the groups")
        if self.subsets is not None and self.sample_by is not None:
            raise InputError("give subsets or sample_by, not both")
        if self.has_subsets and self.n_snapshots:
            raise InputError("n_snapshots cannot be used with subsets, where no chain has both whole factors")

    @property
    def has_subsets(self) -> bool:
        return self.n_subsets is not None or self.subsets is not None

    def settings(self, n_patterns: object) -> Settings:
        count, phase = self.n_snapshots, self.snapshot_phase
        snapshots = count * (phase != "sampling"), count * (phase != "equilibration")
        return self._settings(n_patterns, self.n_iterations or self.usual_iterations, snapshots)

    def sweep(self, n_patterns: object, **asked: Any) -> SweepOptions | None:
        """The sweep that n_patterns="auto" asks for. This refuses now what the fit would refuse only after it."""
        asked = {name: value for name, value in asked.items() if value is not None}
        if not (isinstance(n_patterns, str) and n_patterns == "auto"):
            if asked:
                raise InputError('candidates and sweep_iterations need n_patterns="auto" (-k auto)')
            return None
        if self.fixed_genes is not None or self.fixed_cells is not None or self.has_subsets:
            raise InputError('"auto" fits the whole matrix freely, so it cannot be used with subsets or a fixed factor')
        self.settings(1)
        return SweepOptions(**ModelOptions.among(vars(self)), **asked)
