"""The options of `factorize` and `choose_n_patterns`. The commands read them, so this module loads nothing heavy."""

from collections.abc import Iterable
from dataclasses import Field, dataclass, fields
from typing import Any, Literal, TypeAlias, get_args

from cellgaps import _native
from cellgaps.errors import InputError
from cellgaps.options import CHECKED_LATER, Kind, Options, choice, number, option, whole, whole_number

MAX_PATTERNS = 1000
MAX_SUBSETS = 1000
USUAL_ITERATIONS, MOST_ITERATIONS = 5000, 20_000
ALPHA, MAX_MASS = 0.01, 100.0
N_REFITS = 8

Axis: TypeAlias = Literal["genes", "cells"]
Model: TypeAlias = Literal["auto", "counts", "cogaps"]
Sampler: TypeAlias = Literal["blocks", "queue"]
SnapshotPhase: TypeAlias = Literal["sampling", "equilibration", "both"]
TransformName: TypeAlias = Literal["auto", "counts", "log1p", "none"]
PerSide: TypeAlias = float | tuple[float, float]

_PUBLISHED_ONLY = (
    "transform",
    "uncertainty",
    "sampler",
    "alpha",
    "max_mass",
    "sweeps_per_turn",
    "n_snapshots",
    "n_subsets",
    "subsets",
)
_ITERATIONS = whole(2, 10**9)
_CHAINS = whole(1, 1000)
_FILE = Kind(flag={"metavar": "FILE"})
_LABELS = Kind(flag={"metavar": "LABELS"})


@dataclass(frozen=True)
class Settings:
    """What one chain does."""

    n_patterns: int
    n_iterations: int

    @property
    def n_units(self) -> int:
        """What its progress is counted up to."""
        return 2 * self.n_iterations

    @property
    def n_snapshots(self) -> int:
        return 0


@dataclass(frozen=True)
class NormalSettings(Settings):
    """Pairs are (genes, cells), except `snapshots`, which is (equilibration, sampling)."""

    sampler: Sampler
    alpha: tuple[float, float]
    max_mass: tuple[float, float]
    snapshots: tuple[int, int]
    sweeps_per_turn: int | None = None

    @property
    def n_snapshots(self) -> int:
        return sum(self.snapshots)


@dataclass(frozen=True)
class CountSettings(Settings):
    """`n_iterations` is the most steps that settling may take, and `n_refits` counts the refits of resampled cells."""

    n_refits: int

    @property
    def n_units(self) -> int:
        return _native.CountChain.UNITS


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

    model: Model = option(
        "auto",
        choice(Model),
        '"counts" suits counts, and "cogaps" is the published model. "auto" takes "counts" where the data are counts or'
        ' can be turned back into them. It takes "cogaps" for other data, for a checkpoint of that model, and with an'
        f" option that only it has: {', '.join(_PUBLISHED_ONLY)}.",
    )
    batch_key: Any = option(
        None,
        _LABELS,
        "The batch of each cell: a column of obs, FILE:COLUMN, or a label for each. The count model keeps each batch's"
        " effect on each gene apart from the patterns.",
    )
    transform: Any = option(
        "auto",
        Kind(flag={"choices": get_args(TransformName)}),
        '"counts" scales cells to the median library size and takes log1p, "log1p" only takes log1p, and "none" fits'
        ' the values as given. "auto" chooses by the data\'s scale, or takes "none" if `uncertainty` is given.',
    )
    mask_var: Any = option(
        None,
        Kind(flag={"metavar": "GENES"}),
        "Fit only these genes: a boolean column of var, a mask, names, or a file."
        " Without it, the count model learns from variable genes of its own choice, and reports every gene.",
    )
    uncertainty: Any = option(
        None,
        _FILE,
        "The SD of each (transformed) value, as one number, a matrix or a file. Infinity ignores an entry. The default,"
        " which also holds where a SciPy sparse matrix stores nothing, is max(0.1 x value, 0.1).",
    )
    sampler: Sampler | None = option(
        None,
        choice(Sampler),
        '"blocks", the default, is much faster. "queue" is the paper\'s. Both find the same posterior.',
    )
    alpha: PerSide | None = option(
        None,
        _per_side(1e-6, 10),
        f"How many atoms the prior expects for each weight, by default {ALPHA}. Lower is sparser. Give one number, or"
        " two: for the genes and for the cells.",
    )
    max_mass: PerSide | None = option(
        None,
        _per_side(1e-3, 1e9),
        f"The largest mass of an atom, as a multiple of the prior's mean, by default {MAX_MASS:g}. It may be a pair.",
    )
    sweeps_per_turn: int | None = option(
        None, whole(1, 1000), "Sweeps of one factor before the other is updated. By default it suits the data's shape."
    )
    earlier: Any = None
    """For a projection by the count model: the fit, and the row in it of each chosen gene."""

    def __post_init__(self) -> None:
        super().__post_init__()
        is_of_counts = getattr(self.transform, "kind", None) == "to_counts"
        given = [each.name for each in fields(self) if each.name in _PUBLISHED_ONLY and self._is_given(each)]
        if published := next((name for name in given if not (name == "transform" and is_of_counts)), None):
            if self.model == "counts" or is_of_counts:
                raise InputError(f"{published} belongs to the published model: leave it out, or use model='cogaps'")
            object.__setattr__(self, "model", "cogaps")
        elif is_of_counts:
            if self.model == "cogaps":
                raise InputError("this transform is that of a count model, so it cannot be used with model='cogaps'")
            object.__setattr__(self, "model", "counts")
        if self.model == "cogaps" and self.batch_key is not None:
            cause = f"{published} belongs to the published model" if published else "model is 'cogaps'"
            raise InputError(f"batch_key needs the count model, but {cause}")

    def _is_given(self, declared: Field[Any]) -> bool:
        value = getattr(self, declared.name)
        return value is not None and not (isinstance(value, str | int) and value == declared.default)

    def _settings(
        self, n_patterns: object, model: str, n_iterations: int, n_refits: int, snapshots: tuple[int, int] = (0, 0)
    ) -> Settings:
        count = whole_number("n_patterns", n_patterns, 1, MAX_PATTERNS)
        if model == "counts":
            return CountSettings(count, n_iterations, n_refits)
        if self.sweeps_per_turn is not None:  # An SD needs two samples.
            whole_number("sweeps_per_turn", self.sweeps_per_turn, 1, n_iterations // 2)
        alpha, max_mass, sampler = (
            _pair(self.alpha or ALPHA),
            _pair(self.max_mass or MAX_MASS),
            self.sampler or "blocks",
        )
        return NormalSettings(count, n_iterations, sampler, alpha, max_mass, snapshots, self.sweeps_per_turn)


@dataclass(frozen=True)
class SweepOptions(ModelOptions):
    candidates: Iterable[int] = option(
        range(2, 21), _candidates(), "The numbers of patterns to try.", help="What -k auto tries, as 4-12 or 5,10,15."
    )
    n_iterations: int = option(1000, _ITERATIONS, "Sweeps in each of a chain's two phases.", flags=())
    n_chains: int | None = option(
        None,
        _CHAINS,
        "The chains that each candidate gets at first: 1 with the count model, and 2 with the published one.",
        flags=(),
    )

    def declared(self) -> dict[str, Any]:
        """These options as the arguments of `choose_n_patterns`."""
        return {each.name: getattr(self, each.name) for each in fields(self) if each.metadata}

    def settings(self, n_patterns: int, model: str) -> Settings:
        return self._settings(n_patterns, model, self.n_iterations, n_refits=0)


@dataclass(frozen=True)
class FitOptions(ModelOptions):
    n_iterations: int | None = option(
        None,
        _ITERATIONS,
        "The count model stops by itself, and this only limits its steps. The published model equilibrates for this"
        f" many sweeps, and then samples for as many. By default it tries {USUAL_ITERATIONS:,}, and a fit that has not"
        f" converged by then is run again with {MOST_ITERATIONS:,}.",
        flags=("-n", "--n-iterations"),
    )
    n_chains: int = option(
        1, _CHAINS, "Run this many seeds, and keep the best chain. The others tell how stable a pattern is."
    )
    fixed_genes: Any = option(None, _FILE, "Hold the gene weights at this genes x patterns table, and fit the cells'.")
    fixed_cells: Any = option(None, _FILE, "Hold the cell weights instead. Either may also be an earlier fit.")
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

    def settings(self, n_patterns: object, model: str) -> Settings:
        count, phase = self.n_snapshots, self.snapshot_phase
        snapshots = count * (phase != "sampling"), count * (phase != "equilibration")
        return self._settings(n_patterns, model, self.n_iterations or self.usual_iterations, N_REFITS, snapshots)

    def sweep(self, n_patterns: object, **asked: Any) -> SweepOptions | None:
        """The sweep that n_patterns="auto" asks for. This refuses now what the fit would refuse only after it."""
        asked = {name: value for name, value in asked.items() if value is not None}
        if not (isinstance(n_patterns, str) and n_patterns == "auto"):
            if asked:
                raise InputError('candidates and sweep_iterations need n_patterns="auto" (-k auto)')
            return None
        if self.fixed_genes is not None or self.fixed_cells is not None or self.has_subsets:
            raise InputError('"auto" fits the whole matrix freely, so it cannot be used with subsets or a fixed factor')
        self.settings(1, self.model)
        return SweepOptions(**ModelOptions.among(vars(self)), **asked)
