"""Chooses the cells that an atlas's patterns are learned from. The choice depends on the data alone."""

from functools import partial

import numpy as np

from cellgaps import _native
from cellgaps.cogaps.counts.batches import Batches
from cellgaps.cogaps.counts.influence import gene_influence
from cellgaps.cogaps.counts.weights import Profiles, learn_profiles, weigh_cells
from cellgaps.cogaps.posterior import Floats
from cellgaps.cogaps.settings import CountSettings
from cellgaps.data.sparse import Matrix, to_native
from cellgaps.memory import require_memory
from cellgaps.running.execution import Execution
from cellgaps.running.shards import Shards

MAX_CELLS = 40_000
"""Up to this many, every cell is learned from."""
_BYTES_PER_VALUE = 18
"""The least that a fit needs for each value of its sample: the value itself, and a copy by gene."""
_UNUSUAL_SHARE = 0.25
_PILOT = CountSettings(n_patterns=13, n_iterations=20, n_refits=0)


def learning_cells(
    shards: Shards, batches: Batches, has_counts: np.ndarray, execution: Execution, *, keeps_rare: bool
) -> np.ndarray | None:
    """The cells with counts, or a random sample of them in which small batches have their part. None is every cell.

    With `keeps_rare`, a quarter of it is the cells that a quick fit of another quarter explains worst.
    """
    if len(cells := np.flatnonzero(has_counts)) <= MAX_CELLS:
        return None if has_counts.all() else cells
    first = shards.rows.read(shards.rows.spans()[0])
    require_memory(_BYTES_PER_VALUE * MAX_CELLS * first.nnz / first.shape[0], f"learning from {MAX_CELLS:,} cells")
    # The smaller a cell's key, the sooner it is taken. A batch's part goes with the root of its size.
    codes = batches.codes[cells]
    keys = np.random.default_rng(0).random(len(cells), np.float32) * np.sqrt(np.bincount(codes))[codes]
    if keeps_rare:
        n_unusual = int(_UNUSUAL_SHARE * MAX_CELLS)
        surprise = _surprise(shards, batches, cells, cells[_smallest(keys, n_unusual)], execution)
        keys[_smallest(-surprise, n_unusual)] = -1
    return cells.take(_smallest(keys, MAX_CELLS))


def _smallest(keys: np.ndarray, count: int) -> np.ndarray:
    return np.flatnonzero(keys <= np.partition(keys, count - 1)[count - 1])[:count]


def _surprise(
    shards: Shards, batches: Batches, cells: np.ndarray, pilot: np.ndarray, execution: Execution
) -> np.ndarray:
    """How far the deviance of each of `cells`, under a fit of the `pilot` cells, exceeds that of cells of its size."""
    counts, job = shards.take(pilot, "reading a sample").astype(np.float32, copy=False), execution.job()
    sampled = batches.of_cells(pilot).measured(counts)
    chain = _native.CountChain(
        job, to_native(counts), gene_influence(counts, sampled, picks=True), sampled, None, _PILOT, 0
    )
    with execution.bar("fitting a first sample", _PILOT.n_units, "step") as advance:
        chain.advance(execution.job(advance), np.inf)
    found = chain.fit(job)
    profiles, _ = learn_profiles(counts, found["cells"], found["maps"], sampled, job)
    # Every gene counts here, since those of a type that the pilot missed did not look variable.
    influence = gene_influence(counts, sampled, picks=False)
    misfits, _ = shards.reduce(partial(_misfit, profiles, influence), "looking for rare cells", batches.codes)
    deviances, sizes = (each[cells] for each in misfits)
    surprise = np.zeros(len(sizes))
    for alike in np.array_split(np.argsort(sizes, kind="stable"), 100):
        low, middle, high = np.quantile(deviances[alike], [0.25, 0.5, 0.75])
        surprise[alike] = (deviances[alike] - middle) / (high - low + 1e-9)
    return surprise


def _misfit(
    profiles: Profiles, influence: Floats, job: _native.Job, block: Matrix, codes: np.ndarray
) -> tuple[tuple[np.ndarray, np.ndarray], tuple[()]]:
    cells = weigh_cells(profiles, influence, (), job, block, codes)
    return (cells.deviances, cells.cell_sizes), ()
