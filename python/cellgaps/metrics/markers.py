"""Does an imputer fill the zeros that are dropouts, and keep those that are real?"""

from typing import Any

import numpy as np

from cellgaps.data.scale import Scale
from cellgaps.data.sparse import Matrix, with_values
from cellgaps.errors import InputError
from cellgaps.io.inputs import Data, as_expression
from cellgaps.io.side.labels import CellValues
from cellgaps.metrics.checks import Codes
from cellgaps.metrics.differential import groups_of
from cellgaps.metrics.matrices import estimate_of, membership, scale_of

EXPRESSED, SILENT = 0.5, 0.02
FILLED = 2**0.1 - 1
ENOUGH_CELLS = 20


class MarkerZeros:
    """A marker is seen in at least half the cells of one label, and in at most 2% of those of another."""

    def __init__(self, matrix: Matrix, scale: Scale, groups: Codes) -> None:
        sizes = np.bincount(groups)
        large = sizes >= np.clip(len(groups) // 12, 3, ENOUGH_CELLS)
        self.members, sizes = membership(groups)[large], sizes[large, None]
        seen = (self.members @ with_values(matrix, np.ones_like(matrix.data))).toarray()
        expressed, silent = seen >= EXPRESSED * sizes, seen <= SILENT * sizes
        self.genes = np.flatnonzero(expressed.any(axis=0) & silent.any(axis=0))
        self.observed, self.zeros = matrix[:, self.genes] > 0, (sizes - seen)[:, self.genes]
        self.kinds = {"dropouts_filled": expressed[:, self.genes], "true_zeros_filled": silent[:, self.genes]}
        self.threshold = float(scale.or_natural().from_linear(np.array(FILLED)))

    def score(self, imputed: Matrix) -> dict[str, float]:
        """Empty if there are no markers."""
        filled = (self.members @ ((imputed[:, self.genes] > self.threshold) > self.observed)).toarray()
        return {
            name: float(filled[kind].sum() / zeros)
            for name, kind in self.kinds.items()
            if (zeros := self.zeros[kind].sum())
        }


def marker_zeros(data: Data, imputed: Any, labels: CellValues, *, scale: str = "auto") -> dict[str, float]:
    """The shares `dropouts_filled` and `true_zeros_filled` of the zeros of marker genes.

    A marker's zeros count as dropouts in a label where at least half the cells show it, and as true zeros in one where
    at most 2% do. A zero counts as filled once log2(1 + x) passes 0.1.
    """
    expression = as_expression(data)
    markers = MarkerZeros(expression.matrix, scale_of(expression, scale), groups_of(expression, labels))
    if not len(markers.genes):
        raise InputError("no gene is seen in half the cells of one label and in at most 2% of those of another")
    scores = markers.score(estimate_of(imputed, "imputed", expression).matrix)
    return dict.fromkeys(markers.kinds, float("nan")) | scores
