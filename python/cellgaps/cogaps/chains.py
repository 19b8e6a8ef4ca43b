"""Runs chains in the Rust core, with a progress bar and a checkpoint."""

import logging
import math
import os
from dataclasses import asdict
from typing import Any

import numpy as np

from cellgaps import _native
from cellgaps.checkpoint import INTERVAL_SECONDS, Checkpoint, State
from cellgaps.cogaps.posterior import Posterior
from cellgaps.cogaps.problem import Problem
from cellgaps.cogaps.settings import Settings
from cellgaps.inputs import to_native
from cellgaps.io.limits import require_memory
from cellgaps.options import resolve_seed, resolve_threads
from cellgaps.progress import progress_bar

log = logging.getLogger("cellgaps")

MAX_CHAINS = 1000


def run_chains(
    problem: Problem,
    settings: Settings,
    *,
    n_chains: int = 1,
    seed: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> list[Posterior]:
    """Chain i has the seed `seed + i`. A call without a seed takes up the one in its checkpoint."""
    first_seed, threads = resolve_seed(seed), resolve_threads(threads)
    require_memory(_bytes_needed(problem, settings, n_chains), f"factorizing with {settings.n_patterns} patterns")
    file, stored = None, dict[str, Any]()
    if checkpoint is not None:
        options = asdict(settings) | {"n_chains": n_chains, "seed": None if seed is None else first_seed}
        file = Checkpoint(checkpoint, job="factorize", data=problem.fingerprints(), options=options)
        stored.update(file.read() or {})
    first_seed = int(stored.setdefault("seed", np.array(first_seed)))

    matrix = to_native(problem.matrix)
    fixed = [None if factor is None else factor.ravel() for factor in (problem.fixed_genes, problem.fixed_cells)]
    posteriors = []
    with progress_bar(progress, "factorize", 2 * settings.n_iterations * n_chains, "sweep") as advance:
        job = _native.Job(threads, advance)
        for index in range(n_chains):
            chain = _native.Chain(job, matrix, problem.weights, fixed, settings, first_seed + index)
            if (name := f"chain_{index}") in stored:
                chain.restore(stored[name])
                log.info("resuming from %s after %s sweeps", checkpoint, f"{chain.sweeps_done:,}")
                advance(chain.sweeps_done)
            if file and not chain.is_finished:
                _advance_with_checkpoints(chain, job, file, stored, name)
            chain.advance(job, math.inf)
            posteriors.append(Posterior.from_native(chain.fit(job), first_seed + index, chain.sweeps_per_turn))
            del chain  # before the next one is built
    return posteriors


def _advance_with_checkpoints(
    chain: _native.Chain, job: _native.Job, file: Checkpoint, stored: dict[str, Any], name: str
) -> None:
    def state() -> State:
        stored[name] = chain.store()
        return stored

    with file.written_on_exit(state):
        while not chain.is_finished:
            chain.advance(job, INTERVAL_SECONDS / 10)
            if file.is_due():
                file.write(state())


def _bytes_needed(problem: Problem, settings: Settings, n_chains: int) -> int:
    n_elements = sum(problem.matrix.shape) * settings.n_patterns
    per_element = 70 + n_chains * (12 + 4 * sum(settings.snapshots))
    return problem.matrix.nnz * (16 if problem.weights is None else 24) + n_elements * per_element
