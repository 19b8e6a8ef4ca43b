"""What a matrix's values are: counts, counts scaled by cell, logarithms, roots or other."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from cellgaps.data.evidence import Values, to_counts
from cellgaps.data.sparse import Matrix, with_values
from cellgaps.errors import InputError

ScaleWord: TypeAlias = Literal["auto", "counts", "linear", "log", "ln", "log2", "log10", "sqrt"]
ScaleName: TypeAlias = ScaleWord | float
"""What users may say of their values. A number is the base of a logarithm."""
Kind: TypeAlias = Literal["counts", "scaled", "log", "sqrt", "other"]

LARGEST_LOGARITHM = 50
_CELLS_AT_ONCE = 256
"""Recovering counts takes many times the memory of the values, so it goes a few cells at a time."""
LOG_ADVICE = "scale='ln', 'log2' or 'log10'"


@dataclass(frozen=True)
class Scale:
    """What the values are. "scaled" is counts scaled by cell, and "other" is linear but no count, as FPKM is."""

    kind: Kind
    base: float | None = None
    """The base of the logarithm of 1 + x, where it is known."""
    total: float | None = None
    """The median total of a cell before any logarithm or root. It is None for counts, and for an unknown base."""
    has_equal_totals: bool = False
    holds_counts: bool = False
    """Whether the values are counts, or can be turned back into counts."""
    is_unscaled: bool = False
    """Whether undoing the logarithm or root gives the counts themselves, which were corrected and are not whole."""

    def __str__(self) -> str:
        base = "an unknown base" if self.base is None else "base e" if self.base == math.e else f"base {self.base:g}"
        names = {"scaled": "counts scaled by cell", "log": f"logarithms to {base}", "sqrt": "square roots"}
        return {"counts": "counts", "other": "linear values that are not counts", **names}[self.kind]

    @property
    def is_linear(self) -> bool:
        return self.kind not in ("log", "sqrt")

    def known_base(self) -> float:
        if self.base is None:
            raise InputError(
                "the values look like logarithms, but neither they nor the file show the base. State it with"
                f" {LOG_ADVICE}, or give scale='linear' if they are not logarithms (--scale on the command line)."
            )
        return self.base

    def or_natural(self) -> "Scale":
        """This scale, with e for a base that is unknown. It is for rough work, which need not stop to ask."""
        return replace(self, base=math.e) if self.kind == "log" and self.base is None else self

    def to_linear(self, values: Values) -> Values:
        if self.kind == "log":
            return np.asarray(np.expm1(values * math.log(self.known_base())))
        return np.square(values) if self.kind == "sqrt" else values

    def from_linear(self, values: Values) -> Values:
        if self.kind == "log":
            return np.log1p(values) / math.log(self.known_base())
        return np.sqrt(values) if self.kind == "sqrt" else values

    def counts(self, rows: Matrix) -> Matrix:
        """The counts behind any block of cells, where `holds_counts`. No cell's counts depend on another cell."""
        if self.kind == "counts":
            return rows
        if self.is_unscaled:
            return with_values(rows, self.to_linear(rows.data).astype(np.float32, copy=False))
        counts = np.empty(rows.nnz, np.float32)
        for start in range(0, rows.shape[0], _CELLS_AT_ONCE):
            part = rows[start : start + _CELLS_AT_ONCE]
            linear = with_values(part, self.to_linear(part.data.astype(np.float64)))
            counts[rows.indptr[start] :][: part.nnz] = to_counts(linear)[0]
        return with_values(rows, counts)


def check_scale(scale: Any) -> ScaleName:
    """The command line gives a base as text."""
    if isinstance(scale, str) and scale in get_args(ScaleWord):
        return scale  # type: ignore[return-value]
    with suppress(TypeError, ValueError):
        if 1 < float(scale) < math.inf:
            return float(scale)
    words = ", ".join(map(repr, get_args(ScaleWord)))
    raise InputError(f"scale must be one of {words}, or the base of a logarithm, not {scale!r}")


def check_logarithm(largest: float, base: float) -> None:
    if largest * math.log(base) > LARGEST_LOGARITHM:
        raise InputError(f"the values reach {largest:g}, which no logarithm of expression does: use scale='linear'")
