"""All that is learned of a matrix before any cell is imputed. No batch depends on another."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from cellgaps import _native
from cellgaps.data.droplets import are_droplets
from cellgaps.memory import require_memory
from cellgaps.progress import Advance
from cellgaps.running.crew import Alone, Crew, Hands, spans
from cellgaps.running.execution import Execution
from cellgaps.running.tasks import Call
from cellgaps.sclrtc.depths import AnyCells, Cells, Floats, Rows, Totals, depths_in_batch
from cellgaps.sclrtc.neighbors import Axes, Members, most_correlated, usable_genes
from cellgaps.sclrtc.priors import AMPLIFIED, are_molecules, learn_priors
from cellgaps.sclrtc.search import CELLS_PER_TASK, Lists, nearest
from cellgaps.sclrtc.settings import Settings

SAMPLE = 30_000
"""The axes and the priors of a batch are learned from at most this many of its cells."""
LARGE_BATCH = 1_000_000
"""Workers share the search of a batch with more cells than this, or with most of them. They take others whole."""
_VALUES_AT_ONCE = 2**20
_STEPS = 2
"""The bar counts every cell as it is placed, and again as its neighbours are found."""
_BYTES_FOR_AXES, _BYTES_FOR_PRIORS = 12, 32
"""What learning them adds for each value of the sample."""
_BYTES_PER_POINT = 170
"""A cell's coordinates, with its share of the empty slots and of the arrays that sort it."""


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
    cells: AnyCells,
    totals: Sequence[Totals],
    codes: npt.NDArray[np.uint32],
    settings: Settings,
    execution: Execution,
    crew: Crew | None,
) -> Learned:
    """`totals` are what `totals_of` gives, and `codes` numbers each cell's batch from zero.

    The depths of `cells` are not yet known. The `crew` must be able to read their file.
    """
    (n_cells, n_genes), n_batches, (linear, counted) = cells.measured.shape, int(codes.max()) + 1, totals
    batches, lengths = split_batches(codes, np.flatnonzero(linear)), cells.lengths
    if settings.zeros != "all":  # Empty droplets are left alone, as empty cells are.
        batches = [rows[~are_droplets(lengths[rows])] for rows in batches]
    largest, table = max(map(len, batches)), 8 * settings.n_members
    n_bytes = largest * (_BYTES_PER_POINT + max(table, _BYTES_PER_POINT)) + (largest < n_cells) * n_cells * table
    require_memory(n_bytes + 8 * n_cells, f"finding the neighbours of {n_cells:,} cells")
    learned = Learned(
        np.ones(n_cells, np.float32),
        np.ones(n_cells, np.float32),
        np.zeros((n_cells, settings.n_members), np.uint32),  # Zeros take no memory until after the search.
        np.zeros((n_cells, settings.n_members), np.float32),
        np.zeros(n_batches, np.bool_),
        np.zeros((n_batches, n_genes if settings.zeros == "all" else 0), np.bool_),
        np.zeros((n_batches, 3, n_genes if settings.replace_observed else 0), np.float32),
    )
    learned.members[np.bincount(np.concatenate(batches), minlength=n_cells) == 0] = _native.ABSENT
    everyone = cells._replace(sizes=learned.sizes, exposures=learned.exposures)
    if settings.neighbors == "components" or settings.zeros != "all":
        for rows in batches:
            learned.sizes[rows], learned.exposures[rows] = depths_in_batch(linear[rows], counted[rows])

    def cells_in(rows: Rows) -> AnyCells:
        return everyone if len(rows) == n_cells else everyone.take(rows)

    def keep(rows: Rows, batch: _LearnedBatch) -> None:
        nonlocal learned
        if len(rows) == n_cells:
            learned = learned._replace(members=batch.members, weights=batch.weights)
        else:
            numbers = np.append(rows, _native.ABSENT).astype(np.uint32)
            for start in range(0, len(rows), CELLS_PER_TASK):
                span = slice(start, start + CELLS_PER_TASK)
                learned.members[rows[span]] = numbers[np.minimum(batch.members[span], len(rows))]
            learned.weights[rows] = batch.weights
        learned.exposures[rows], code = batch.exposures, codes[rows[0]]
        learned.amplified[code] = np.median(batch.exposures) <= 1 / AMPLIFIED
        if settings.zeros == "all":
            learned.usable[code] = usable_genes(cells_in(rows).loaded())
        if settings.replace_observed:
            learned.priors[code] = batch.priors

    learn_batch = partial(_learn_batch, settings, execution.seed)
    with execution.bar("neighbours", _STEPS * sum(map(len, batches)), "step") as advance:
        small = list[Rows]()
        for rows in batches:
            if crew and len(rows) <= min(LARGE_BATCH, n_cells / 2):
                small.append(rows)
            else:
                keep(rows, learn_batch(cells_in(rows), execution.job(), crew, advance, execution.job(advance)))
        waiting = iter(small)

        def keep_next(batch: _LearnedBatch) -> None:
            keep(next(waiting), batch)
            advance(_STEPS * len(batch.members))

        if crew and small:
            calls = (Call(learn_batch, cells_in(rows)) for rows in small)
            crew.workers.call(calls, keep_next, n_bytes=table * max(map(len, small)))
    return learned


def split_batches(codes: npt.NDArray[np.uint32], rows: Rows) -> list[Rows]:
    """The `rows` of each batch. They leave out empty cells, which have nothing to give and resemble no other."""
    rows = rows[np.argsort(codes[rows], kind="stable")]
    return np.split(rows, np.flatnonzero(np.diff(codes[rows])) + 1)


def _place(shared: tuple[Axes, AnyCells], span: range, job: _native.Job) -> Floats:
    axes, cells = shared
    n_values = int(cells.lengths[span.start : span.stop].sum())
    pieces = np.array_split(np.arange(span.start, span.stop), min(1 + n_values // _VALUES_AT_ONCE, len(span)))
    return np.concatenate([axes.place(cells.take(rows).loaded().native(), job) for rows in pieces])


def _points(axes: Axes, cells: AnyCells, hands: Hands, advance: Advance) -> Floats:
    points = np.empty((len(cells.sizes), len(axes.centre)), np.float32)

    def keep(span: range, found: Floats) -> None:
        points[span.start : span.stop] = found
        advance(len(span))

    hands.map(_place, (axes, cells), spans(0, len(points), CELLS_PER_TASK), keep)
    return points


def _learn_batch(
    settings: Settings,
    seed: int,
    cells: AnyCells,
    job: _native.Job,
    crew: Crew | None = None,
    advance: Advance = lambda _done: None,
    counting: _native.Job | None = None,
) -> _LearnedBatch:
    """`counting` is the same job, but one that calls `advance` itself."""
    n_cells, width, hands = len(cells.sizes), settings.n_members, crew or Alone(job)
    is_sampled = n_cells > SAMPLE and settings.neighbors == "components"
    chosen = np.sort(np.random.default_rng(seed).permutation(n_cells)[:SAMPLE])

    def sample_for(purpose: str, bytes_per_value: int) -> Cells:
        sample = (cells.take(chosen) if is_sampled else cells).loaded()
        require_memory(bytes_per_value * sample.measured.nnz, f"learning {purpose} from {len(sample.sizes):,} cells")
        return sample

    sample = sample_for("what makes cells alike", _BYTES_FOR_AXES)
    needs_priors = settings.zeros != "all" and (settings.replace_observed or not are_molecules(sample))
    if settings.neighbors == "correlation":
        tensors = most_correlated(sample, settings.k, settings.p, counting or job)
    else:
        axes = Axes.learn(sample.native(), seed, job)
        del sample  # Each of these goes before the next step takes its memory.
        points = _points(axes, cells, hands, advance)
        lists, points = Lists.of(points, job, hands), points[chosen]
        tensors = lists.nearest(width, job, hands, advance)
        del lists
    if not needs_priors:
        return _LearnedBatch(*tensors, cells.exposures, None)
    in_sample, sample = (
        nearest(points, width, job) if is_sampled else tensors,
        sample_for("the noise", _BYTES_FOR_PRIORS),
    )
    priors, amplification = learn_priors(sample, *in_sample, job)
    if amplification < AMPLIFIED:
        return _LearnedBatch(*tensors, cells.exposures / amplification, priors)
    # A cell with more reads was only read more often. Its molecules show in how many genes it has.
    exposures = np.square(cells.lengths / np.median(cells.lengths)).astype(np.float32)
    sample = sample._replace(exposures=exposures[chosen] if is_sampled else exposures)
    priors, amplification = learn_priors(sample, *in_sample, job)
    return _LearnedBatch(*tensors, exposures / amplification, priors)
