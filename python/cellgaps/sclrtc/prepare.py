"""All that is learned of a matrix before any cell is imputed. No batch depends on another."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from cellgaps import _native
from cellgaps.data.scale import Scale
from cellgaps.data.sparse import Matrix
from cellgaps.running.execution import Execution
from cellgaps.running.row_file import RowFile
from cellgaps.running.tasks import Call, Workers
from cellgaps.sclrtc.depths import AnyCells, Floats, Rows, Totals, cells_of, depths_in_batch
from cellgaps.sclrtc.neighbors import Axes, Members, most_correlated, nearest, usable_genes
from cellgaps.sclrtc.priors import AMPLIFIED, are_molecules, learn_priors
from cellgaps.sclrtc.settings import Settings

SAMPLE = 30_000
"""The axes and the priors of a batch are learned from at most this many of its cells."""
_CELLS_AT_ONCE = 2**13


class Learned(NamedTuple):
    """The first four arrays have a row for each cell. The others have one for each batch, and genes only if needed."""

    sizes: Floats
    exposures: Floats
    members: Members
    weights: Floats
    amplified: npt.NDArray[np.bool_]
    usable: npt.NDArray[np.bool_]
    priors: Floats


class _LearnedBatch(NamedTuple):
    members: Members
    """They are numbered within the batch."""
    weights: Floats
    exposures: Floats
    priors: Floats | None


def learn(
    measured: "Matrix | RowFile",
    scale: Scale,
    totals: Sequence[Totals],
    codes: npt.NDArray[np.uint32],
    settings: Settings,
    execution: Execution,
    workers: Workers | None,
) -> Learned:
    """`totals` are what `totals_of` gives, and `codes` numbers each cell's batch from zero.

    `workers` must be able to read the file of `measured`. They each take whole batches.
    """
    (n_cells, n_genes), n_batches, (linear, counted) = measured.shape, int(codes.max()) + 1, totals
    learned = Learned(
        np.ones(n_cells, np.float32),
        np.ones(n_cells, np.float32),
        np.zeros((n_cells, settings.n_members), np.uint32),  # Zeros take no memory until after the search.
        np.zeros((n_cells, settings.n_members), np.float32),
        np.zeros(n_batches, np.bool_),
        np.zeros((n_batches, n_genes if settings.zeros == "all" else 0), np.bool_),
        np.zeros((n_batches, 3, n_genes if settings.replace_observed else 0), np.float32),
    )
    learned.members[linear == 0] = _native.ABSENT
    batches, everyone = split_batches(codes, np.flatnonzero(linear)), cells_of(measured, scale, *learned[:2])
    if settings.neighbors == "components" or settings.zeros != "all":
        for rows in batches:
            learned.sizes[rows], learned.exposures[rows] = depths_in_batch(linear[rows], counted[rows])

    def cells_in(rows: Rows) -> AnyCells:
        return everyone if len(rows) == n_cells else everyone.take(rows)

    def keep(rows: Rows, batch: _LearnedBatch) -> None:
        numbers, code = np.append(rows, _native.ABSENT).astype(np.uint32), codes[rows[0]]
        for span in _spans(len(rows)):
            learned.members[rows[span]] = numbers[np.minimum(batch.members[span], len(rows))]
        learned.weights[rows], learned.exposures[rows] = batch.weights, batch.exposures
        learned.amplified[code] = np.median(batch.exposures) <= 1 / AMPLIFIED
        if settings.zeros == "all":
            learned.usable[code] = usable_genes(cells_in(rows).loaded())
        if settings.replace_observed:
            learned.priors[code] = batch.priors

    learn_batch, waiting = partial(_learn_batch, settings, execution.seed), iter(batches)
    steps = 2 if settings.neighbors == "correlation" else 1
    with execution.bar("neighbours", steps * sum(map(len, batches)), "step") as advance:

        def keep_next(batch: _LearnedBatch) -> None:
            keep(next(waiting), batch)
            advance(steps * len(batch.members))

        if workers and len(batches) > 1:
            calls = (Call(learn_batch, cells_in(rows)) for rows in batches)
            workers.call(calls, keep_next, n_bytes=8 * settings.n_members * max(map(len, batches)))
        else:
            for rows in batches:
                keep(rows, learn_batch(cells_in(rows), execution.job(), execution.job(advance)))
    return learned


def split_batches(codes: npt.NDArray[np.uint32], rows: Rows) -> list[Rows]:
    """The `rows` of each batch. They leave out empty cells, which have nothing to give and resemble no other."""
    rows = rows[np.argsort(codes[rows], kind="stable")]
    return np.split(rows, np.flatnonzero(np.diff(codes[rows])) + 1)


def _spans(n_cells: int) -> list[slice]:
    return [slice(start, min(start + _CELLS_AT_ONCE, n_cells)) for start in range(0, n_cells, _CELLS_AT_ONCE)]


def _place(axes: Axes, cells: AnyCells, job: _native.Job) -> Floats:
    points = np.empty((len(cells.sizes), len(axes.centre)), np.float32)
    for span in _spans(len(points)):
        points[span] = axes.place(cells.take(np.arange(span.start, span.stop)).loaded().native(), job)
    return points


def _learn_batch(
    settings: Settings, seed: int, cells: AnyCells, quiet: _native.Job, counting: _native.Job | None = None
) -> _LearnedBatch:
    """`counting` is the job for the search, whose progress is shown."""
    n_cells, width = len(cells.sizes), settings.n_members
    is_sampled = n_cells > SAMPLE and settings.neighbors == "components"
    chosen = np.sort(np.random.default_rng(seed).permutation(n_cells)[:SAMPLE])
    sample = (cells.take(chosen) if is_sampled else cells).loaded()
    if settings.neighbors == "correlation":
        tensors = most_correlated(sample, settings.k, settings.p, counting or quiet)
    else:
        points = _place(Axes.learn(sample.native(), seed, quiet), cells if is_sampled else sample, quiet)
        tensors = nearest(points, width, counting or quiet)
    if settings.zeros == "all" or (not settings.replace_observed and are_molecules(sample)):
        return _LearnedBatch(*tensors, cells.exposures, None)
    in_sample = nearest(points[chosen], width, quiet) if is_sampled else tensors
    priors, amplification = learn_priors(sample, *in_sample, quiet)
    if amplification < AMPLIFIED:
        return _LearnedBatch(*tensors, cells.exposures / amplification, priors)
    # A cell with more reads was only read more often. Its molecules show in how many genes it has.
    exposures = np.square(cells.lengths / np.median(cells.lengths)).astype(np.float32)
    sample = sample._replace(exposures=exposures[chosen] if is_sampled else exposures)
    priors, amplification = learn_priors(sample, *in_sample, quiet)
    return _LearnedBatch(*tensors, exposures / amplification, priors)
