"""The options that decide what a chain does."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from cellgaps.errors import InputError
from cellgaps.options import number, one_of, whole_number

MAX_PATTERNS = 1000
MAX_ITERATIONS = 10**9
DEFAULT_ITERATIONS = 5000

Sampler: TypeAlias = Literal["blocks", "queue"]
SnapshotPhase: TypeAlias = Literal["sampling", "equilibration", "both"]
PerSide: TypeAlias = float | tuple[float, float]


@dataclass(frozen=True)
class Settings:
    """Pairs are (genes, cells), except `snapshots`, which is (equilibration, sampling)."""

    n_patterns: int
    n_iterations: int
    sampler: Sampler
    alpha: tuple[float, float]
    max_mass: tuple[float, float]
    snapshots: tuple[int, int]
    sweeps_per_turn: int | None = None


def check_settings(
    n_patterns: object,
    *,
    n_iterations: int = DEFAULT_ITERATIONS,
    sampler: Sampler = "blocks",
    alpha: PerSide = 0.01,
    max_mass: PerSide = 100.0,
    sweeps_per_turn: int | None = None,
    n_snapshots: int = 0,
    snapshot_phase: SnapshotPhase = "sampling",
) -> Settings:
    n_iterations = whole_number("n_iterations", n_iterations, 2, MAX_ITERATIONS)
    n_snapshots = whole_number("n_snapshots", n_snapshots, 0, n_iterations)
    phase = one_of("snapshot_phase", snapshot_phase, ("sampling", "equilibration", "both"))
    if phase != "sampling" and not n_snapshots:
        raise InputError(f"snapshot_phase={phase!r} needs n_snapshots")
    if sweeps_per_turn is not None:  # an SD needs two samples
        sweeps_per_turn = whole_number("sweeps_per_turn", sweeps_per_turn, 1, min(n_iterations // 2, 1000))
    return Settings(
        n_patterns=whole_number("n_patterns", n_patterns, 1, MAX_PATTERNS),
        n_iterations=n_iterations,
        sampler=one_of("sampler", sampler, ("blocks", "queue")),
        alpha=_for_each_side("alpha", alpha, 1e-6, 10),
        max_mass=_for_each_side("max_mass", max_mass, 1e-3, 1e9),
        sweeps_per_turn=sweeps_per_turn,
        snapshots=(n_snapshots * (phase != "sampling"), n_snapshots * (phase != "equilibration")),
    )


def _for_each_side(name: str, value: PerSide, low: float, high: float) -> tuple[float, float]:
    pair = value if isinstance(value, tuple | list) else (value, value)
    if len(pair) != 2:
        raise InputError(f"{name} must be one number, or two: for the genes and for the cells")
    return number(name, pair[0], low, high), number(name, pair[1], low, high)
