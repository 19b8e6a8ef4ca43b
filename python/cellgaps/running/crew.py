"""Shares out runs of cells among workers that see one scratch folder with the caller.

What all the runs need, such as the table of neighbours, is left in a file that the workers map into memory. So a task
carries only a path and two row numbers, and workers on one machine hold a single copy.
"""

import pickle
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias
from uuid import uuid4

import numpy as np

from cellgaps import _native
from cellgaps.running.tasks import Call, Workers

SpanFunction: TypeAlias = Callable[[Any, range, _native.Job], Any]
"""Takes what all the runs share, and one run."""

ALIGNMENT = 64
"""The core's vectors must start at a multiple of this many bytes."""
_BYTES_PER_TASK = 2**23
"""About the most that a task returns."""


class Hands(Protocol):
    def map(
        self, function: SpanFunction, shared: object, spans: Sequence[range], receive: Callable[[range, Any], object]
    ) -> None:
        """Gives `receive` each span with its result, in order."""


class Alone(NamedTuple):
    """This process, in the place of a `Crew`."""

    job: _native.Job

    def map(
        self, function: SpanFunction, shared: object, spans: Sequence[range], receive: Callable[[range, Any], object]
    ) -> None:
        for span in spans:
            receive(span, function(shared, span, self.job))


class Crew(NamedTuple):
    workers: Workers
    folder: Path

    @classmethod
    def at(cls, workers: Workers | None, folder: Path | None) -> "Crew | None":
        """None unless there are workers, and they see the folder."""
        return cls(workers, folder) if workers and folder and workers.ask(folder.is_dir) else None

    def map(
        self, function: SpanFunction, shared: object, spans: Sequence[range], receive: Callable[[range, Any], object]
    ) -> None:
        posted, waiting = _Posted.write(shared, self.folder / uuid4().hex), iter(spans)
        calls = (Call(partial(_on_span, function, posted), span) for span in spans)
        self.workers.call(calls, lambda result: receive(next(waiting), result), n_bytes=_BYTES_PER_TASK)
        with suppress(PermissionError):  # Windows keeps a file for as long as it is mapped.
            posted.file.unlink()


def spans(start: int, stop: int, length: int) -> list[range]:
    return [range(first, min(first + length, stop)) for first in range(start, stop, length)]


class _Posted(NamedTuple):
    """An object whose arrays are in a file."""

    file: Path
    outline: bytes
    arrays: Iterable[slice]

    @classmethod
    def write(cls, value: object, path: Path) -> "_Posted":
        buffers, places = list[pickle.PickleBuffer](), []
        outline = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        with path.open("wb") as file:
            for buffer in buffers:
                file.write(bytes(ALIGNMENT - file.tell() % ALIGNMENT))
                places.append(slice(start := file.tell(), start + file.write(buffer.raw())))
        return cls(path, outline, places)

    def mapped(self) -> Any:
        content = np.memmap(self.file, mode="r")
        return pickle.loads(self.outline, buffers=[content[place].data for place in self.arrays])


def _on_span(function: SpanFunction, posted: _Posted, span: range, job: _native.Job) -> Any:
    return function(posted.mapped(), span, job)
