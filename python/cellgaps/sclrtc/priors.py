"""What a batch tells of its genes: how much they vary between neighbourhoods and cells, and how noisy a value is."""

import numpy as np

from cellgaps import _native
from cellgaps.data.sparse import with_values
from cellgaps.sclrtc.depths import Cells, Floats, Totals
from cellgaps.sclrtc.neighbors import Members

FEWEST_ONES = 0.25
"""Ones were 38% to 70% of the non-zeros in four UMI datasets, and about 15% in two of reads."""
AMPLIFIED = 4
"""From this many counts for each molecule on, values are taken as reads, or as TPM made from reads."""
FEWEST_CELLS = 5
PRIOR_EVIDENCE = 10
"""Each variance is pulled towards a usual value as by this many pairs of molecules, which sways only weak genes."""


def are_molecules(cells: Cells) -> bool:
    """Whether a count is plainly one molecule, as with UMIs."""
    if not cells.scale.holds_counts:
        return False
    return bool(np.mean(cells.scale.counts(cells.measured).data < 1.5) >= FEWEST_ONES)


def learn_priors(cells: Cells, members: Members, weights: Floats, job: _native.Job) -> tuple[Floats, float]:
    """The three rows of the Rust `Priors`, and the amplification: how many counts one molecule gives.

    They come from moments. A cell's level times its neighbours' mean has no sampling noise in it, on average, and so
    shows the variance between neighbourhoods. Its square has the variance between cells and the noise besides.
    """
    native, exposures, lengths = cells.native(), cells.exposures, np.diff(cells.measured.indptr)
    levels: Floats = np.divide(native.rows.values, np.repeat(cells.sizes, lengths))
    local = _native.local_means(job, native, members, weights)

    def by_gene(entries: Floats, by_cell: Floats = exposures) -> Totals:
        return np.asarray(by_cell @ with_values(cells.measured, entries), np.float64)

    totals, products, amplification = by_gene(levels), by_gene(levels * local), 1.0
    noise = by_gene(levels, np.ones_like(exposures))
    if not are_molecules(cells) and (seen := by_gene(np.sign(levels), np.ones_like(exposures)) >= FEWEST_CELLS).any():
        fano_factors = (by_gene(levels * levels) - products)[seen] / noise[seen]
        weak, strong = np.quantile(fano_factors, [0.25, 0.75])
        # Without UMIs, noise cannot be told from the variance between cells, and most of that variance is noise.
        amplification = max(float(weak if weak < AMPLIFIED else strong), 1.0)
    # A few odd cells would otherwise set a gene's variance. The estimate allows for such cells in another way.
    squares = by_gene(levels * np.minimum(levels, 4 * local + np.repeat(3 * amplification / exposures, lengths)))

    means, evidence = totals / exposures.sum(dtype=np.float64), PRIOR_EVIDENCE * amplification**2
    between_neighborhoods = np.maximum((products + 1.3 * evidence) / (means * totals + evidence) - 1, 0) + 0.02
    between_cells = np.maximum((squares - amplification * noise + 1.1 * evidence) / (products + evidence) - 1, 0.025)
    return np.stack([means, between_neighborhoods, between_cells]).astype(np.float32), amplification
