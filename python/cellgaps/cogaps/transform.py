"""Puts data on the scale that the model suits: its errors are normal, so it wants logarithms rather than counts."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import numpy as np

from cellgaps.cogaps.settings import TransformName
from cellgaps.data.expression import Expression
from cellgaps.data.scale import Kind, Scale
from cellgaps.data.sparse import Matrix, cell_totals, scaled_to, with_values
from cellgaps.errors import InputError
from cellgaps.options import one_of

_SMALLEST_TOTAL = 200  # below this, as for shares or percentages, log1p would change next to nothing
_USUAL_TOTAL = 1e4


@dataclass(frozen=True)
class Transform:
    """`counts` scales each cell to a total of `library_size` and takes log1p; `log1p` only takes log1p."""

    kind: Literal["counts", "log1p", "none"]
    library_size: float | None = None
    # The scale of the fitted input, as plain values that a file can hold. It has no part in `apply`.
    input_kind: Kind | None = field(default=None, repr=False, compare=False)
    input_base: float | None = field(default=None, repr=False, compare=False)
    input_total: float | None = field(default=None, repr=False, compare=False)
    input_has_equal_totals: bool = field(default=False, repr=False, compare=False)

    def __str__(self) -> str:
        if self.kind == "counts":
            return f"log1p of counts scaled to {self.library_size:,g} a cell"
        return "log1p of the values" if self.kind == "log1p" else "the values as given"

    @property
    def input_scale(self) -> Scale | None:
        return self.input_kind and Scale(
            self.input_kind, self.input_base, self.input_total, self.input_has_equal_totals
        )

    def apply(self, matrix: Matrix) -> Matrix:
        """`matrix` must still have all its genes, since they make up a cell's total."""
        if self.kind == "none":
            return matrix
        values = (
            matrix.data.astype(np.float32) if self.library_size is None else scaled_to(matrix, self.library_size).data
        )
        return with_values(matrix, np.log1p(values, out=values))


def choose_transform(
    asked: "TransformName | Transform", expression: Expression, *, has_uncertainty: bool = False
) -> Transform:
    if isinstance(asked, Transform):
        return asked
    kind = one_of("transform", asked, get_args(TransformName))
    if kind == "auto" and not has_uncertainty:
        return _suited_to(expression)
    judged: tuple[Any, ...] = ()
    with suppress(InputError):  # the user has said what to do, so doubt about the scale stops nothing
        judged = _remembered(expression.scale)
    if kind in ("counts", "log1p") and expression.stated_scale != "auto" and not expression.scale.is_linear:
        raise InputError(f"transform={kind!r} takes a logarithm, but scale says that the values are {expression.scale}")
    return Transform(
        "none" if kind == "auto" else kind, _median_total(expression) if kind == "counts" else None, *judged
    )


def _suited_to(expression: Expression) -> Transform:
    scale, judged = expression.scale, _remembered(expression.scale)
    if scale.kind == "counts":
        return Transform("counts", _median_total(expression), *judged)
    if scale.is_linear and scale.has_equal_totals and (scale.total or 0) < _SMALLEST_TOTAL:
        return Transform("counts", _USUAL_TOTAL, *judged)
    return Transform("log1p" if scale.is_linear else "none", None, *judged)


def _remembered(scale: Scale) -> tuple[Any, ...]:
    return scale.kind, scale.base, scale.total, scale.has_equal_totals


def _median_total(expression: Expression) -> float:
    totals = cell_totals(expression.matrix)
    return float(np.median(totals[totals > 0]))
