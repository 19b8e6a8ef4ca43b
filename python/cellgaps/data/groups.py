"""Whether a value for each cell codes groups or measures a quantity."""

import re
from typing import Any

import numpy as np
import pandas as pd

_FEW_GROUPS = 50
_MOST_GROUPS = 2000
_MEASURE = re.compile(r"(?<![A-Za-z])(?i:age|bmi|height|weight)(?![a-z])")
"""Such a measure of a donor is often whole, and repeats in all the donor's cells, but it is no code."""


def are_groups(values: "pd.Series[Any]") -> bool:
    """True for text, booleans and categories, and for whole numbers that repeat as clusters, plates and donors do.

    A count such as library size is a quantity: towards its extremes, it has many values that only one cell has.
    """
    if values.dtype.kind not in "iuf":
        return True
    if _MEASURE.search(str(values.name)):
        return False
    levels, sizes = np.unique(values.dropna().to_numpy(np.float64), return_counts=True)
    if (levels != np.rint(levels)).any() or not 0 < len(levels) <= min(sizes.sum() / 2, _MOST_GROUPS):
        return False
    is_numbering = levels[0] in (0, 1) and (np.diff(levels) == 1).all()  # whose last clusters may be single cells
    if len(levels) <= _FEW_GROUPS:
        return bool(is_numbering or np.count_nonzero(sizes == 1) <= max(len(levels) / 10, 1))
    return bool(is_numbering or np.quantile(sizes, 0.1) >= max(sizes.mean() / 4, 2))
