"""Checkpoint files: named arrays, tied to the data and the options of the run that wrote them."""

import hashlib
import json
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any
from uuid import uuid4

import numpy as np
import numpy.typing as npt

from cellgaps.errors import InputError
from cellgaps.io.atomic import atomic_output, check_output
from cellgaps.io.files import FilePath
from cellgaps.running.journal import Journal, State, journal_path

FORMAT_VERSION = 1
INTERVAL_SECONDS = 60.0


def fingerprint(*arrays: npt.NDArray[Any]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(repr(array.shape).encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


class Checkpoint:
    """What one run keeps so that it can resume. Until it is given a file, it keeps nothing.

    It has two parts. The `state` is a set of named arrays that `save` replaces whole. The journal, in NAME.cells, holds
    the blocks of cells that are finished, and only grows, so that saving costs no more as a run goes on.
    """

    def __init__(self, seed: int) -> None:
        self.path: Path | None = None
        self.state: dict[str, npt.NDArray[Any]] = {}
        """What the file held when it was opened."""
        self.seed, self._run, self._saved_at = seed, uuid4().hex, time.monotonic()

    def open(
        self,
        path: FilePath,
        inputs: Sequence[Path | None],
        job: str,
        data: Mapping[str, str],
        options: Mapping[str, object],
        seed: int | None,
    ) -> None:
        """Reads the file, if it exists yet. One from another run is refused, and left alone."""
        self.path = path = check_output(path, *inputs)
        self._header = json.dumps({"format_version": FORMAT_VERSION, "job": job, "data": data, "options": options})
        self._journal = Journal(check_output(journal_path(path), *inputs))
        if not path.exists():
            return
        try:
            with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                self.state = dict(archive)
            difference = _difference(json.loads(self.state.pop("header").item()), json.loads(self._header))
            self.seed, self._run = int(self.state.pop("seed", self.seed)), str(self.state.pop("run", self._run))
        except Exception as error:  # zip and npy decoders raise many kinds; the zip's CRC catches changed bytes
            raise InputError(f"{path} is damaged, or is not a cellgaps checkpoint ({error})") from error
        if difference or seed not in (None, self.seed):
            difference = difference or f"made with seed={self.seed}, not {seed}"
            raise InputError(f"{path} was {difference}. Give another checkpoint path, or delete that file.")

    def save(self, state: State) -> None:
        if self.path:
            with atomic_output(self.path) as draft, draft.open("wb") as file:
                np.savez(file, allow_pickle=False, header=self._header, seed=self.seed, run=self._run, **state)
            self._saved_at = time.monotonic()

    def save_if_due(self, state: Callable[[], State]) -> None:
        if self.path and time.monotonic() - self._saved_at >= INTERVAL_SECONDS:
            self.save(state())

    @contextmanager
    def saved_on_exit(self, state: Callable[[], State]) -> Iterator[None]:
        """Saves `state()` however the block ends. A run that stops with nothing to keep leaves no file."""
        try:
            yield
        finally:
            if self.path and (arrays := state()):
                self.save(arrays)

    def replay(self) -> Iterator[State]:
        """Yields the journal's blocks, from the first cell on. Go through them all before you `append`."""
        return self._journal.replay(self._run) if self.path else iter(())

    def append(self, cells: range, block: State) -> None:
        """Adds the arrays of the next finished `cells` to the journal. They count only if `save` has been called."""
        if self.path:
            self._journal.append(block)


def _difference(stored: dict[str, Any], wanted: dict[str, Any]) -> str | None:
    if stored["format_version"] > FORMAT_VERSION:
        return "written by a newer cellgaps"
    if stored["job"] != wanted["job"]:
        return f"written by {stored['job']}, not by {wanted['job']}"
    for name, value in wanted["options"].items():
        if stored["options"].get(name) != value:
            return f"made with {name}={stored['options'].get(name)!r}, not {value!r}"
    for name in sorted(stored["data"] | wanted["data"]):
        if stored["data"].get(name) != wanted["data"].get(name):
            return f"made from other {name}"
    return None


@contextmanager
def sigterm_as_exit() -> Iterator[None]:
    """Schedulers end a job with SIGTERM, which by default would leave no time to write."""

    def leave(number: int, _frame: FrameType | None) -> None:
        raise SystemExit(128 + number)

    ours = threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if ours:
        signal.signal(signal.SIGTERM, leave)
    try:
        yield
    finally:
        if ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
