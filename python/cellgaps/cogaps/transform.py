"""Puts data on the scale that the model suits: its errors are normal, so it wants logarithms rather than counts."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal, Self, get_args

import numpy as np

from cellgaps.cogaps.settings import TransformName
from cellgaps.data.expression import Expression
from cellgaps.data.scale import Scale
from cellgaps.data.sparse import Matrix, cell_totals, scaled_to, with_values
from cellgaps.errors import InputError
from cellgaps.options import one_of
from cellgaps.running.shards import Arrays, Shards

_SMALLEST_TOTAL = 200  # below this, as for shares or percentages, log1p would change next to nothing
_USUAL_TOTAL = 1e4


@dataclass(frozen=True)
class Transform:
    """`counts` scales each cell to a total of `library_size` and takes log1p; `log1p` only takes log1p.

    `to_counts` is the count model's: it takes counts as they are, and undoes any logarithm or scaling of them.
    """

    kind: Literal["counts", "log1p", "none", "to_counts"]
    library_size: float | None = None
    input_scale: Scale | None = field(default=None, repr=False, compare=False)
    """What the fitted values were before the transform, so that new cells can be brought to it."""

    def __post_init__(self) -> None:
        if isinstance(stored := vars(self)["input_scale"], dict):  # as a file holds it
            object.__setattr__(self, "input_scale", Scale(**stored))

    @classmethod
    def to_counts(cls, scale: Scale) -> Self:
        return cls("to_counts", None, scale)

    def __str__(self) -> str:
        if self.kind == "to_counts":
            scale = self.input_scale
            return "the counts" if not scale or scale.holds_counts else "the values on a linear scale"
        if self.kind == "counts":
            return f"log1p of counts scaled to {self.library_size:,g} a cell"
        return "log1p of the values" if self.kind == "log1p" else "the values as given"

    def apply(self, matrix: Matrix) -> Matrix:
        """`matrix` must still have all its genes, since they make up a cell's total."""
        if self.kind in ("none", "to_counts"):
            return matrix
        scaled = matrix.astype(np.float32) if self.library_size is None else scaled_to(matrix, self.library_size)
        return with_values(matrix, np.log1p(scaled.data, out=scaled.data))


def choose_transform(
    asked: "TransformName | Transform", expression: Expression, shards: Shards, *, has_uncertainty: bool = False
) -> Transform:
    """`shards` have the rows of the `expression`."""
    if isinstance(asked, Transform):
        return asked
    kind, scale = one_of("transform", asked, get_args(TransformName)), None
    if kind == "auto" and not has_uncertainty:
        scale = expression.scale
        if scale.is_linear and scale.has_equal_totals and (scale.total or 0) < _SMALLEST_TOTAL:
            return Transform("counts", _USUAL_TOTAL, scale)
        kind = "counts" if scale.kind == "counts" else "log1p" if scale.is_linear else "none"
    with suppress(InputError):  # where the user has said what to do, doubt about the scale stops nothing
        scale = expression.scale
    if kind in ("counts", "log1p") and expression.stated_scale != "auto" and not expression.scale.is_linear:
        raise InputError(f"transform={kind!r} takes a logarithm, but scale says that the values are {scale}")
    if kind != "counts":
        return Transform("none" if kind == "auto" else kind, None, scale)
    [totals], _ = shards.reduce(_totals, "adding up")
    return Transform(kind, float(np.median(totals[totals > 0])), scale)


def _totals(_job: object, block: Matrix) -> tuple[Arrays, Arrays]:
    return [cell_totals(block)], ()
