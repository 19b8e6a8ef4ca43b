"""Hands tasks to an executor, which alone decides where and when they run."""

import concurrent.futures as futures
import pickle
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from cellgaps import _native
from cellgaps.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

Executor: TypeAlias = "futures.Executor | Client"
Result = TypeVar("Result")

_POLL_SECONDS = 0.2
_TASKS_PER_SLOT = 2
"""This keeps every worker busy, while only a few slices and results are in memory."""
_DASK_TASKS_PER_SLOT, _DASK_BYTES = 64, 2**29
"""An adaptive cluster grows only if given seconds of work for each slot, so Dask gets more tasks if they are small."""
_ASSUMED_SLOTS = 32


class Call(NamedTuple):
    """`function(data, job)`, for a worker to run. `job` holds the thread count, and stops work that was cancelled."""

    function: Callable[[Any, _native.Job], Any]
    data: Any


Task: TypeAlias = Generator[Call, Any, Result]
"""Yields one call after another, is sent the outcome of each, and returns the task's result."""


class _Capacity(NamedTuple):
    slots: int
    """How many calls can run at once."""
    cores: int
    cores_per_worker: int

    def threads_for_each(self, n_tasks: int) -> int:
        return max(min(self.cores // min(n_tasks, self.slots), self.cores_per_worker), 1)


@dataclass
class _Started:
    task: Task[Any]
    future: futures.Future[Any] | None = None
    outcome: Any = None
    is_finished: bool = False


class Workers:
    """An executor as our jobs use it. `threads` is for each task; by default, the running tasks share the cores."""

    def __init__(self, executor: Executor, threads: int | None) -> None:
        self._threads = threads
        self.is_crowded = False
        """Whether Dask has more tasks than slots. Calls should then be long, or an adaptive cluster stays small."""
        self.client: Any = None
        """The Dask client, if that is what the executor is."""
        if (distributed := sys.modules.get("distributed")) and isinstance(executor, distributed.Client):
            self.client = executor
            if self.client.asynchronous or self.client.status != "running":
                raise InputError("the Dask client must be open, and not asynchronous")
            executor = self.client.get_executor(pure=False)
        if not isinstance(executor, futures.Executor):
            raise InputError(f"executor must be a concurrent.futures executor or a Dask client, not {executor!r}")
        self._executor = executor

    def share(self, data: object) -> object:
        """What to give as the `data` of several calls, so that Dask sends it to each worker only once."""
        return data if self.client is None else self.keep(partial(_same, data))

    def keep(self, function: Callable[..., object], *arguments: object) -> object:
        """Leaves a result on a Dask worker, as the `data` of later calls. It is made again if that worker dies."""
        with _large_messages_allowed():
            return self.client.submit(function, *arguments, pure=False)

    def keep_each(self, function: Callable[..., object], arguments: Sequence[tuple[object, ...]]) -> list[Any]:
        """`keep`, for tasks that run side by side. Each is given its arguments, and then its job."""
        threads = self._threads or self._capacity().threads_for_each(len(arguments))
        return [self.keep(partial(_work_on_kept, function, threads, _native.__version__), *each) for each in arguments]

    def has_idle_slots(self, n_tasks: int) -> bool:
        return n_tasks < self._capacity().slots

    def ask(self, question: Callable[[], Result]) -> Result:
        """Returns the answer of any one worker."""
        answers: list[Result] = []
        self.map(_answer, [question], answers.append)
        return answers[0]

    def map(
        self, function: Callable[[Any, _native.Job], Result], slices: Iterable[Any], receive: Callable[[Result], object]
    ) -> None:
        """Gives `receive` the function's result for each slice of data, in order."""
        self.call((Call(function, data) for data in slices), receive, n_bytes=_DASK_BYTES)

    def call(self, calls: Iterable[Call], receive: Callable[[Any], object], *, n_bytes: int = 1) -> None:
        """`run`, for tasks of one call each."""

        def task(call: Call) -> Task[Any]:
            return (yield call)

        self.run(map(task, calls), receive, n_bytes=n_bytes)

    def run(self, tasks: Iterable[Task[Result]], receive: Callable[[Result], object], *, n_bytes: int = 1) -> None:
        """Gives `receive` each task's result, in order. An error, be it a worker's or Ctrl-C, cancels the rest.

        `n_bytes` is about how much each task sends and returns, beside what the tasks share.
        """
        waiting, started, stop = iter(tasks), deque[_Started](), threading.Event()
        try:
            while True:
                capacity = self._capacity()
                small = min(_DASK_TASKS_PER_SLOT * capacity.slots, _DASK_BYTES // n_bytes) if self.client else 0
                window = max(_TASKS_PER_SLOT * capacity.slots, small)
                started.extend(map(_Started, islice(waiting, max(window - len(started), 0))))
                if not (n_started := len(started)):
                    return
                unfinished = [each for each in started if not each.is_finished]
                self.is_crowded = bool(self.client) and len(unfinished) > capacity.slots
                for each in unfinished:
                    if each.future is None or each.future.done():
                        self._step(each, self._threads or capacity.threads_for_each(len(unfinished)), stop)
                    while started and started[0].is_finished:
                        receive(started.popleft().outcome)
                if len(started) == n_started:  # or else there is room to start more at once
                    running = [each.future for each in started if each.future]
                    futures.wait(running, _POLL_SECONDS, futures.FIRST_COMPLETED)
        finally:
            stop.set()
            for each in reversed(started):  # from the back, or a freed worker would take up the next
                if each.future:
                    each.future.cancel()

    def _step(self, started: _Started, threads: int, stop: threading.Event) -> None:
        outcome = _aligned(started.future.result()) if started.future else None
        try:
            call = started.task.send(outcome)
        except StopIteration as end:
            started.future, started.outcome, started.is_finished = None, end.value, True
            return
        is_cancelled: Callable[[], bool] | None = None
        if self.client is not None:
            is_cancelled = _dask_has_cancelled
        elif type(self._executor) is futures.ThreadPoolExecutor:
            is_cancelled = stop.is_set
        work = partial(_work, call.function, threads, is_cancelled, _native.__version__)
        with _large_messages_allowed():
            started.future = self._executor.submit(work, call.data)

    def _capacity(self) -> _Capacity:
        if self.client is not None:  # asked again and again, since a batch queue's workers come and go
            slots = list(self.client.nthreads().values()) or [1]
            return _Capacity(sum(slots), sum(slots), min(slots))
        if isinstance(self._executor, futures.ThreadPoolExecutor | futures.ProcessPoolExecutor):
            cores = _native.available_threads()  # a pool does not tell its size, but it has only this machine's cores
            return _Capacity(cores, cores, cores)
        return _Capacity(_ASSUMED_SLOTS, _ASSUMED_SLOTS, 1)


def _work(
    function: Callable[[Any, _native.Job], Result],
    threads: int,
    is_cancelled: Callable[[], bool] | None,
    version: str,
    data: Any,
) -> Result:
    if version != _native.__version__:
        raise InputError(f"a worker has cellgaps {_native.__version__}, not {version}: install one version everywhere")

    def stop_if_cancelled(_done: int) -> None:
        if is_cancelled and is_cancelled():
            raise futures.CancelledError

    return function(_aligned(data), _native.Job(threads, stop_if_cancelled))


def _work_on_kept(function: Callable[..., Result], threads: int, version: str, *arguments: object) -> Result:
    return _work(lambda _data, job: function(*arguments, job), threads, _dask_has_cancelled, version, None)


def _aligned(data: object) -> Any:
    """Dask leaves arrays wherever they lay in its message. This copies only those that Rust could not borrow."""
    buffers: list[pickle.PickleBuffer] = []
    outline = pickle.dumps(data, protocol=5, buffer_callback=buffers.append)
    arrays = (np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers)
    return pickle.loads(outline, buffers=[array.copy() if array.ctypes.data % 8 else array for array in arrays])


def _dask_has_cancelled() -> bool:
    """Dask cannot stop a running task, but it marks one that nobody waits for."""
    worker = sys.modules["distributed"].get_worker()
    task = worker.state.tasks.get(worker.get_current_task())
    return task is None or task.state == "cancelled"


def _answer(question: Callable[[], Result], _job: _native.Job) -> Result:
    return question()


def _same(data: object) -> object:
    return data


@contextmanager
def _large_messages_allowed() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield
