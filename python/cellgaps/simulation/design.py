"""The options of a simulation."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from cellgaps.errors import InputError
from cellgaps.options import Kind, Options, number, option, real, whole, whole_number

MAX_GROUPS = 1_000
DEFAULT_GROUPS = 3
DEFAULT_DROPOUT = 0.3
DEFAULT_COUNTS_PER_GENE = 5

PerGroup = float | Sequence[float]
NUMBERS = {"type": float, "nargs": "+", "metavar": "X"}


def _each(low: float, high: float) -> Kind:
    """One number, or one for each group."""

    def check(name: str, value: Any) -> PerGroup:
        is_list = isinstance(value, Collection)
        return [number(name, each, low, high) for each in value] if is_list else number(name, value, low, high)

    return Kind(check, NUMBERS)


def _count_or_shares(name: str, value: Any) -> PerGroup:
    if not isinstance(value, Collection):
        return whole_number(name, value, 1, MAX_GROUPS)
    shares = [number(f"each share in {name}", share, 1e-9, 1) for share in value]
    if abs(sum(shares) - 1) > 0.011:
        raise InputError(f"the shares in {name} must add up to 1, not {sum(shares):g}")
    return shares


@dataclass(frozen=True)
class Design(Options):
    """What to simulate. Each of the four `de` options takes one number, or one for each group."""

    n_cells: int = option(500, whole(1, 100_000_000), "The number of cells.", flags=("--cells",))
    n_genes: int = option(1000, whole(1, 1_000_000), "The number of genes.", flags=("--genes",))
    groups: Any = option(
        None, Kind(_count_or_shares, NUMBERS), f"The number of equal groups ({DEFAULT_GROUPS}), or each one's share."
    )
    paths: Any = option(
        False,
        Kind(flag={"type": int, "nargs": "*", "metavar": "PARENT"}),
        "Makes each group a continuous path that starts where the one before it ends. A list names each path's parent "
        "instead, with 0 for the origin: 0, 1, 1 is a trunk and two branches.",
    )
    n_patterns: int | None = option(
        None, whole(1, MAX_GROUPS), "Plants this many programmes in place of groups.", flags=("--patterns",)
    )
    library_size: float | None = option(
        None, real(1, 1e8), f"The median true total of a cell. By default, {DEFAULT_COUNTS_PER_GENE} for each gene."
    )
    library_scale: float = option(0.2, real(0, 2), "The SD of the logarithm of a cell's total.")
    mean_shape: float = option(0.6, real(0.05, 100), "The shape of the gamma distribution of gene means.")
    outlier_probability: float = option(0.05, real(0, 1), "The chance that a gene is highly expressed.")
    outlier_location: float = option(4.0, real(0, 10), "The mean log factor of such a gene.")
    outlier_scale: float = option(0.5, real(0, 3), "The SD of that log factor.")
    de_probability: PerGroup = option(0.15, _each(0, 1), "The chance that a gene is changed in a group.")
    de_down: PerGroup = option(0.5, _each(0, 1), "The chance that a change is downwards.")
    de_location: PerGroup = option(2.0, _each(0, 10), "The mean log factor of a change.")
    de_scale: PerGroup = option(0.7, _each(0, 3), "The SD of that log factor.")
    nonlinear_probability: float | None = option(None, real(0, 1), "The chance that a gene wanders on a path (0.1).")
    bcv: float = option(0.1, real(0, 5), "The common biological coefficient of variation.")
    bcv_df: float = option(60, real(5, 1e6), "The degrees of freedom of its spread.")
    dropout: float | None = option(None, real(0, 0.999), f"The share of true non-zeros lost ({DEFAULT_DROPOUT}).")
    zeros: float | None = option(None, real(0, 0.999), "In place of `dropout`, the share of zeros to end with.")
    dropout_shape: float = option(-1.0, real(-10, -0.1), "The slope of the logistic dropout curve on the log mean.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("de_probability", "de_down", "de_location", "de_scale"):
            if isinstance(values := getattr(self, name), list) and len(values) != (count := len(self.shares)):
                raise InputError(f"{name} must be one number, or one for each of the {count} groups, not {len(values)}")
        if self.dropout is not None and self.zeros is not None:
            raise InputError("give dropout or zeros, not both")
        if self.n_patterns is not None and (self.groups is not None or self.parents):
            raise InputError("n_patterns plants programmes in place of groups or paths: give only one")
        if not self.parents and self.nonlinear_probability is not None:
            raise InputError("nonlinear_probability applies only to paths")

    @property
    def shares(self) -> list[float]:
        """The share of the cells in each group, on each path, or led by each programme."""
        n_paths = len(self.paths) if isinstance(self.paths, Collection) else None
        groups = self.n_patterns or self.groups or n_paths or DEFAULT_GROUPS
        return [1 / groups] * groups if isinstance(groups, int) else [share / sum(groups) for share in groups]

    @property
    def parents(self) -> list[int]:
        """For each path, the one from whose end it starts, or 0 for the origin. It is empty without paths."""
        count = len(self.shares)
        if isinstance(self.paths, bool):
            return list(range(count)) if self.paths else []
        if not isinstance(self.paths, Collection) or len(self.paths) != count:
            raise InputError(f"paths must be True, or name a parent for each of the {count} groups")
        return [whole_number(f"the parent of path {i + 1}", parent, 0, i) for i, parent in enumerate(self.paths)]

    @property
    def bytes_besides_counts(self) -> int:
        """An estimate for the names and columns, each cell's use of programmes, and the profiles of groups or paths."""
        per_gene = len(self.shares) * (300 if self.parents else 50)
        return self.n_cells * (200 + 28 * (self.n_patterns or 0)) + self.n_genes * (200 + per_gene)


def checked_design(n_cells: int, n_genes: int, options: Mapping[str, Any]) -> Design:
    known = [field.name for field in fields(Design)]
    if unknown := [name for name in options if name not in known]:
        raise InputError(f"there is no option {unknown[0]!r}; the options are: {', '.join(known)}")
    return Design(n_cells, n_genes, **{name: value for name, value in options.items() if value is not None})
