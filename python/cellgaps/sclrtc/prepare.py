"""All that is learned of a matrix before any cell is imputed. No batch depends on another."""

from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from cellgaps import _native
from cellgaps.data.scale import Scale
from cellgaps.data.sparse import Matrix
from cellgaps.progress import Advance
from cellgaps.running.execution import Execution
from cellgaps.sclrtc.depths import Cells, Floats, Rows, depths_in_batch, totals_of
from cellgaps.sclrtc.neighbors import Axes, Members, most_correlated, nearest, usable_genes
from cellgaps.sclrtc.priors import AMPLIFIED, are_molecules, learn_priors
from cellgaps.sclrtc.settings import Settings

SAMPLE = 30_000
"""The axes and the priors of a batch are learned from at most this many of its cells."""


class Learned(NamedTuple):
    """The first four arrays have a row for each cell. The others have one for each batch, and genes only if needed."""

    sizes: Floats
    exposures: Floats
    members: Members
    weights: Floats
    amplified: npt.NDArray[np.bool_]
    usable: npt.NDArray[np.bool_]
    priors: Floats


def learn(
    matrix: Matrix, scale: Scale, codes: npt.NDArray[np.uint32], settings: Settings, execution: Execution
) -> Learned:
    """`codes` numbers each cell's batch from zero."""
    (n_cells, n_genes), n_batches, width = matrix.shape, int(codes.max()) + 1, settings.n_members
    learned = Learned(
        np.ones(n_cells, np.float32),
        np.ones(n_cells, np.float32),
        np.full((n_cells, width), _native.ABSENT, np.uint32),
        np.zeros((n_cells, width), np.float32),
        np.zeros(n_batches, np.bool_),
        np.zeros((n_batches, n_genes if settings.zeros == "all" else 0), np.bool_),
        np.zeros((n_batches, 3, n_genes if settings.replace_observed else 0), np.float32),
    )
    linear, counted = totals_of(scale, matrix)
    batches = split_batches(codes, np.flatnonzero(linear))
    with execution.bar("neighbours", 2 * sum(map(len, batches)), "step") as advance:
        for rows in batches:
            if settings.neighbors == "components" or settings.zeros != "all":
                learned.sizes[rows], learned.exposures[rows] = depths_in_batch(linear[rows], counted[rows])
            cells = Cells(matrix, scale, learned.sizes, learned.exposures)
            cells = cells if len(rows) == n_cells else cells.take(rows)
            within, learned.weights[rows], learned.exposures[rows], priors = _learn_batch(
                cells, settings, execution, advance
            )
            learned.members[rows] = np.append(rows, _native.ABSENT).astype(np.uint32)[np.minimum(within, len(rows))]
            learned.amplified[codes[rows[0]]] = np.median(learned.exposures[rows]) <= 1 / AMPLIFIED
            if settings.zeros == "all":
                learned.usable[codes[rows[0]]] = usable_genes(cells)
            if settings.replace_observed:
                learned.priors[codes[rows[0]]] = priors
    return learned


def split_batches(codes: npt.NDArray[np.uint32], rows: Rows) -> list[Rows]:
    """The `rows` of each batch. They leave out empty cells, which have nothing to give and resemble no other."""
    rows = rows[np.argsort(codes[rows], kind="stable")]
    return np.split(rows, np.flatnonzero(np.diff(codes[rows])) + 1)


def _learn_batch(
    cells: Cells, settings: Settings, execution: Execution, advance: Advance
) -> tuple[Members, Floats, Floats, Floats | None]:
    """The members and their weights, the exposures in molecules, and any priors."""
    n_cells, width, quiet = len(cells.sizes), settings.n_members, execution.job()
    is_sampled = n_cells > SAMPLE and settings.neighbors == "components"
    chosen = np.sort(np.random.default_rng(execution.seed).permutation(n_cells)[:SAMPLE])
    sample = cells.take(chosen) if is_sampled else cells
    if settings.neighbors == "correlation":
        tensors = most_correlated(cells, settings.k, settings.p, execution.job(advance))
    else:
        points = Axes.learn(sample.native(), execution.seed, quiet).place(cells.native(), quiet)
        advance(n_cells)
        tensors = nearest(points, width, execution.job(advance))
    if settings.zeros == "all" or (not settings.replace_observed and are_molecules(sample)):
        return *tensors, cells.exposures, None
    in_sample = nearest(points[chosen], width, quiet) if is_sampled else tensors
    priors, amplification = learn_priors(sample, *in_sample, quiet)
    if amplification < AMPLIFIED:
        return *tensors, cells.exposures / amplification, priors
    # A cell with more reads was only read more often. Its molecules show in how many genes it has.
    genes = np.diff(cells.measured.indptr)
    exposures = np.square(genes / np.median(genes)).astype(np.float32)
    sample = sample._replace(exposures=exposures[chosen] if is_sampled else exposures)
    priors, amplification = learn_priors(sample, *in_sample, quiet)
    return *tensors, exposures / amplification, priors
