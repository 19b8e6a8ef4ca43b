"""Runs chains in the Rust core, here or on an executor's workers, with a progress bar and a checkpoint."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias, TypeVar

from cellgaps import _native
from cellgaps.cogaps.models.normal import NormalProblem
from cellgaps.cogaps.models.unread import UnreadProblem
from cellgaps.cogaps.posterior import Posterior
from cellgaps.cogaps.problem import Arrays, Problem
from cellgaps.cogaps.settings import NormalSettings, Settings
from cellgaps.cogaps.sharded import ShardedChain
from cellgaps.memory import require_memory
from cellgaps.progress import Advance
from cellgaps.running.checkpoint import INTERVAL_SECONDS
from cellgaps.running.execution import Execution
from cellgaps.running.journal import State
from cellgaps.running.tasks import Call, Task, Workers

log = logging.getLogger("cellgaps")

# A worker runs a chain in legs, and returns its state after each. So any executor can show progress, a checkpoint
# holds unfinished chains too, and a lost worker costs one leg. A leg is long beside the time to send and set it up.
MIN_LEG_SECONDS = 1.0
_BYTES_PER_LEG_SECOND = 20e6
_LONGER_IF_CROWDED = 6
"""An adaptive Dask cluster asks for one more thread for every five seconds of waiting work."""

T = TypeVar("T")
_Summary: TypeAlias = Callable[[list[Posterior]], T]
_Leg: TypeAlias = tuple[int, Arrays]


class Chain(NamedTuple):
    """A chain to run. `name` is its own among those that share a checkpoint."""

    name: str
    problem: Problem
    settings: Settings
    seed: int


class Runner:
    """Runs all the chains of one call. `options` and `data` are what else a checkpoint must agree with."""

    def __init__(self, execution: Execution, problem: Problem, job: str, options: Mapping[str, object], **data: str):
        self._execution = execution
        self._checkpoint = execution.resume(job, options, lambda: problem.fingerprints() | data)
        self.seed = execution.seed
        self.prefix = ""  # This sets the names of a second round of chains apart from those of the first.
        self._kept: dict[str, Arrays] = {}  # Each chain has its "state" while it runs, and then its result.
        self._running: tuple[str, _native.AnyChain | ShardedChain] | None = None
        for key, array in self._checkpoint.state.items():
            name, _, field = key.partition(".")
            self._kept.setdefault(name, {})[field] = array
        if self._kept:
            n_finished = sum("state" not in arrays for arrays in self._kept.values())
            log.info("resuming from %s, with %d finished chains", self._checkpoint.path, n_finished)

    def run_seeds(self, chains: Sequence[Chain], label: str) -> list[Posterior]:
        """Runs chains that differ only by seed. If they are too few to keep a cluster busy, each is sharded over it."""
        problem, settings, count, workers = chains[0].problem, chains[0].settings, len(chains), self._execution.workers
        can_shard = isinstance(problem, NormalProblem) and problem.n_shards > 1
        can_shard &= isinstance(settings, NormalSettings) and settings.sampler == "blocks"
        is_sharded = isinstance(problem, UnreadProblem) or bool(
            can_shard and workers and workers.client and (count == 1 or workers.has_idle_slots(count))
        )
        [fits] = self.run(chains, label, count * settings.n_units, count, list, is_sharded=is_sharded)
        return fits

    def run(
        self,
        chains: Iterable[Chain],
        label: str,
        n_units: int,
        size: int,
        summary: _Summary[T],
        *,
        is_sharded: bool = False,
    ) -> list[T]:
        """The `summary` of every `size` chains' results, in order. `n_units` is the sum over all, for the bar."""
        chains = (chain._replace(name=self.prefix + chain.name) for chain in chains)
        latest, summaries = list[Posterior](), []

        def receive(fit: Posterior) -> None:
            latest.append(fit)
            if len(latest) == size:
                summaries.append(summary(latest.copy()))
                latest.clear()

        bar = self._execution.bar(label, n_units, "step")
        with bar as advance, self._checkpoint.saved_on_exit(self._state):
            if (workers := self._execution.workers) and not is_sharded:
                workers.run(self._tasks(workers, chains, advance), receive)
            else:
                for chain in chains:
                    receive(self._recall(chain, advance) or self._lead(chain, workers, advance))
        return summaries

    def _lead(self, chain: Chain, workers: Workers | None, advance: Advance) -> Posterior:
        """Runs a chain from this process. Any `workers` keep its cells."""
        job, state = self._execution.job(advance), self._kept.get(chain.name, {})
        running: _native.AnyChain | ShardedChain
        if workers and isinstance(chain.problem, NormalProblem):
            running = ShardedChain(chain.problem, chain.settings, chain.seed, state.get("state"), workers)
        else:
            running = _start(chain.problem, chain.settings, chain.seed, state, job)
        self._running = chain.name, running
        advance(running.units_done)
        while not running.is_finished:
            running.advance(job, INTERVAL_SECONDS / 10)
            self._checkpoint.save_if_due(self._state)
        self._keep(chain.name, result := chain.problem.finish(running, job))
        self._running = None
        return chain.problem.posterior(result, chain.seed)

    def _tasks(self, workers: Workers, chains: Iterable[Chain], advance: Advance) -> Iterator[Task[Posterior]]:
        problem, shared = None, None
        for chain in chains:
            if chain.problem is not problem and not self._is_finished(chain):
                problem, shared = chain.problem, workers.share(chain.problem)
            yield self._in_legs(workers, chain, shared, advance)

    def _in_legs(self, workers: Workers, chain: Chain, shared_problem: object, advance: Advance) -> Task[Posterior]:
        if recalled := self._recall(chain, advance):
            return recalled
        seconds = chain.problem.bytes_to_run(chain.settings) / _BYTES_PER_LEG_SECOND
        arrays, counted = self._kept.get(chain.name, {}), 0
        while not arrays or "state" in arrays:
            shortest = MIN_LEG_SECONDS * (_LONGER_IF_CROWDED if workers.is_crowded else 1)
            leg = partial(_run_leg, chain.settings, chain.seed, arrays, max(seconds, shortest))
            units_done, arrays = yield Call(leg, shared_problem)
            advance(units_done - counted)
            counted = units_done
            self._keep(chain.name, arrays)
            self._checkpoint.save_if_due(self._state)
        return chain.problem.posterior(arrays, chain.seed)

    def _is_finished(self, chain: Chain) -> bool:
        return chain.name in self._kept and "state" not in self._kept[chain.name]

    def _recall(self, chain: Chain, advance: Advance) -> Posterior | None:
        if not self._is_finished(chain):
            return None
        advance(chain.settings.n_units)
        return chain.problem.posterior(self._kept[chain.name], chain.seed)

    def _keep(self, name: str, arrays: Arrays) -> None:
        if self._checkpoint.path:
            self._kept[name] = arrays

    def _state(self) -> State:
        if self._running:
            name, chain = self._running
            self._kept[name] = {"state": chain.store()}
        return {f"{name}.{field}": array for name, fields in self._kept.items() for field, array in fields.items()}


def require_room_for_results(problem: Problem, settings: Settings, n_chains: int) -> None:
    n_bytes = sum(problem.matrix.shape) * settings.n_patterns * n_chains * (20 + 4 * settings.n_snapshots)
    require_memory(n_bytes, f"keeping {n_chains:,} chains of {settings.n_patterns} patterns")


def _start(problem: Problem, settings: Settings, seed: int, state: Arrays, job: _native.Job) -> _native.AnyChain:
    require_memory(problem.bytes_to_run(settings), f"factorizing with {settings.n_patterns} patterns")
    chain = problem.start(settings, seed, job)
    if state:
        chain.restore(state["state"])
    return chain


def _run_leg(settings: Settings, seed: int, state: Arrays, seconds: float, problem: Problem, job: _native.Job) -> _Leg:
    chain = _start(problem, settings, seed, state, job)
    chain.advance(job, seconds)
    return chain.units_done, problem.finish(chain, job) if chain.is_finished else {"state": chain.store()}
