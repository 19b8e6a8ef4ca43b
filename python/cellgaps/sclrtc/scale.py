"""Tells counts from logarithms, so that nothing is logged twice."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Literal, TypeAlias

import numpy as np

from cellgaps.data.sparse import is_whole
from cellgaps.errors import InputError
from cellgaps.io.inputs import Expression
from cellgaps.options import one_of

Scale: TypeAlias = Literal["auto", "linear", "log"]

LARGEST_LOGARITHM = 50


def log_base(expression: Expression, scale: Scale) -> float | None:
    """The base of the logarithm that the values are in, or None if they are linear."""
    one_of("scale", scale, ("auto", "linear", "log"))
    if scale == "linear" or (scale == "auto" and not _looks_logged(expression)):
        return None
    record = expression.annotations.uns.get("log1p")  # scanpy's
    stated = record.get("base") if isinstance(record, Mapping) else None
    base = float(stated) if isinstance(stated, Real) and float(stated) > 1 else math.e
    if (largest := expression.matrix.data.max()) * math.log(base) > LARGEST_LOGARITHM:
        raise InputError(f"the values reach {largest:g}, which no logarithm of expression does: use scale='linear'")
    return base


def _looks_logged(expression: Expression) -> bool:
    matrix = expression.matrix
    if matrix.data.max() > LARGEST_LOGARITHM or is_whole(matrix) or expression.holds_imputed_counts:
        return False
    totals = np.asarray(matrix.sum(axis=1)).ravel()
    totals = totals[totals > 0]
    scaled_to_equal_totals = len(totals) > 1 and np.ptp(totals) < 1e-3 * totals.max()
    return not scaled_to_equal_totals
