"""The options of a simulation, checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any

import numpy as np
import numpy.typing as npt

from cellgaps.errors import InputError
from cellgaps.options import number, whole_number

MAX_CELLS = 100_000_000
MAX_GENES = 1_000_000
MAX_GROUPS = 1_000
DEFAULT_GROUPS = 3
DEFAULT_DROPOUT = 0.3
DEFAULT_COUNTS_PER_GENE = 5

PerGroup = float | Sequence[float]

RANGES = {
    "library_size": (1, 1e8),
    "library_scale": (0, 2),
    "mean_shape": (0.05, 100),
    "outlier_probability": (0, 1),
    "outlier_location": (0, 10),
    "outlier_scale": (0, 3),
    "bcv": (0, 5),
    "bcv_df": (5, 1e6),
    "nonlinear_probability": (0, 1),
    "dropout": (0, 0.999),
    "zeros": (0, 0.999),
    "dropout_shape": (-10, -0.1),
}
PER_GROUP_RANGES = {"de_probability": (0, 1), "de_down": (0, 1), "de_location": (0, 10), "de_scale": (0, 3)}


@dataclass(frozen=True)
class Design:
    """What to simulate. `cellgaps.simulate` describes each field."""

    n_cells: int
    n_genes: int
    groups: int | Sequence[float] | None = None
    paths: bool | Sequence[int] = False
    n_patterns: int | None = None
    library_size: float | None = None
    library_scale: float = 0.2
    mean_shape: float = 0.6
    outlier_probability: float = 0.05
    outlier_location: float = 4.0
    outlier_scale: float = 0.5
    de_probability: PerGroup = 0.15
    de_down: PerGroup = 0.5
    de_location: PerGroup = 2.0
    de_scale: PerGroup = 0.7
    nonlinear_probability: float | None = None
    bcv: float = 0.1
    bcv_df: float = 60
    dropout: float | None = None
    zeros: float | None = None
    dropout_shape: float = -1.0

    def __post_init__(self) -> None:
        whole_number("n_cells", self.n_cells, 1, MAX_CELLS)
        whole_number("n_genes", self.n_genes, 1, MAX_GENES)
        for name, (low, high) in RANGES.items():
            if getattr(self, name) is not None:
                number(name, getattr(self, name), low, high)
        for name in PER_GROUP_RANGES:
            self.per_group(name)
        if self.dropout is not None and self.zeros is not None:
            raise InputError("give dropout or zeros, not both")
        if self.n_patterns is not None and (self.groups is not None or self.parents):
            raise InputError("n_patterns plants programmes in place of groups or paths: give only one")
        if not self.parents and self.nonlinear_probability is not None:
            raise InputError("nonlinear_probability applies only to paths")

    @property
    def shares(self) -> npt.NDArray[np.float64]:
        """The share of the cells in each group, on each path, or led by each programme."""
        name, groups = ("groups", self.groups) if self.n_patterns is None else ("n_patterns", self.n_patterns)
        if groups is None:
            groups = np.size(self.paths) if np.ndim(self.paths) else DEFAULT_GROUPS
        if name == "n_patterns" or isinstance(groups, Integral) or not np.ndim(groups):
            count = whole_number(name, groups, 1, MAX_GROUPS)
            return np.full(count, 1 / count)
        shares = np.array([number("each share in groups", share, 1e-9, 1) for share in np.asarray(groups).tolist()])
        if not np.isclose(shares.sum(), 1, atol=0.011):
            raise InputError(f"the shares in groups must add up to 1, not {shares.sum():g}")
        return np.asarray(shares / shares.sum())

    @property
    def parents(self) -> list[int]:
        """For each path, the one from whose end it starts (0: the origin). Empty without paths."""
        count = len(self.shares)
        if isinstance(self.paths, bool):
            return list(range(count)) if self.paths else []
        if np.ndim(self.paths) != 1 or len(self.paths) != count:
            raise InputError(f"paths must be True, or name a parent for each of the {count} groups")
        return [whole_number(f"the parent of path {i + 1}", parent, 0, i) for i, parent in enumerate(self.paths)]

    @property
    def bytes_besides_counts(self) -> int:
        """Roughly: names and columns, each cell's use of programmes, and the profiles of groups or paths."""
        per_gene = len(self.shares) * (300 if self.parents else 50)
        return self.n_cells * (200 + 28 * (self.n_patterns or 0)) + self.n_genes * (200 + per_gene)

    def per_group(self, name: str) -> npt.NDArray[np.float64]:
        given, count = getattr(self, name), len(self.shares)
        values = list(given) if np.ndim(given) else [given] * count
        if len(values) != count:
            raise InputError(f"{name} must be one number, or one for each of the {count} groups, not {len(values)}")
        return np.array([number(name, value, *PER_GROUP_RANGES[name]) for value in values])


def checked_design(n_cells: int, n_genes: int, options: Mapping[str, Any]) -> Design:
    known = [field.name for field in fields(Design)]
    if unknown := [name for name in options if name not in known]:
        raise InputError(f"there is no option {unknown[0]!r}; the options are: {', '.join(known)}")
    return Design(n_cells, n_genes, **{name: value for name, value in options.items() if value is not None})
