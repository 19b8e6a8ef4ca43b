"""The options of `evaluate`."""

from dataclasses import dataclass
from typing import Any

from cellgaps.options import CHECKED_LATER, Options, option, whole

FEWEST_CELLS, FEWEST_GENES = 20, 10


@dataclass(frozen=True)
class EvaluateOptions(Options):
    labels: Any = option(
        None, CHECKED_LATER, "Cell types, for the tests of clustering and markers: a column of obs, a table or a list."
    )
    time: Any = option(None, CHECKED_LATER, "Collection times or ordered stages, given in the same ways as `labels`.")
    truth: Any = option(None, CHECKED_LATER, "The true values, if they are known: a layer's name, a file or a matrix.")
    batch_key: Any = option(
        None, CHECKED_LATER, "Batches, given in the same ways as `labels`. Every imputer then gets one at a time."
    )
    repeats: int = option(1, whole(1, 100), "How many times 5% of the non-zeros are hidden.")
    max_cells: int | None = option(None, whole(FEWEST_CELLS, 2**62), "Evaluate on a random sample of this many cells.")
