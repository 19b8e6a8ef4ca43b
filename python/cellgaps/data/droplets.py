"""Tells the empty droplets of an unfiltered matrix from its cells, which they would outnumber in every estimate."""

import numpy as np
import numpy.typing as npt

GENES_OF_A_CELL = 100
"""A barcode with this many genes is never taken for an empty droplet. The usual filters ask for 200."""


def are_droplets(n_genes: npt.NDArray[np.integer]) -> npt.NDArray[np.bool_]:
    """Given how many genes each barcode shows, marks those with few, and under a tenth as many as the deeper cells."""
    rising = np.sort(n_genes)
    ends = rising.cumsum(dtype=np.int64)
    deep = rising[np.searchsorted(ends, 0.9 * ends[-1])]  # The median would not do: droplets may hold most values.
    return np.asarray((n_genes > 0) & (n_genes < min(GENES_OF_A_CELL, deep / 10)))
