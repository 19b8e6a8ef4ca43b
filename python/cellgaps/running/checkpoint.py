"""Checkpoint files: named arrays, tied to the data and the options of the run that wrote them."""

import hashlib
import json
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import FrameType
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from cellgaps.errors import InputError
from cellgaps.io.atomic import atomic_output, check_output

FORMAT_VERSION = 1
INTERVAL_SECONDS = 60.0

State: TypeAlias = Mapping[str, npt.NDArray[Any]]


def fingerprint(*arrays: npt.NDArray[Any]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(repr(array.shape).encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


class Checkpoint:
    """One run's file. `data` maps the name of each input to its fingerprint, and `options` must suit JSON."""

    def __init__(
        self, path: str | os.PathLike[str], *, job: str, data: Mapping[str, str], options: Mapping[str, object]
    ) -> None:
        self.path = check_output(path)
        self._header = json.dumps({"format_version": FORMAT_VERSION, "job": job, "data": data, "options": options})
        self._written_at = time.monotonic()

    def read(self) -> State | None:
        """The stored state, or None if there is no file yet. A file from another run is refused, and left alone."""
        if not self.path.exists():
            return None
        try:
            with self.path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                state = dict(archive)
            difference = _difference(json.loads(state.pop("header").item()), json.loads(self._header))
        except Exception as error:  # zip and npy decoders raise many kinds; the zip's CRC catches changed bytes
            raise InputError(f"{self.path} is damaged, or is not a cellgaps checkpoint ({error})") from error
        if difference:
            raise InputError(f"{self.path} was {difference}. Give another checkpoint path, or delete that file.")
        return state

    def write(self, state: State) -> None:
        with atomic_output(self.path) as draft, draft.open("wb") as file:
            np.savez(file, allow_pickle=False, header=self._header, **state)
        self._written_at = time.monotonic()

    def is_due(self) -> bool:
        return time.monotonic() - self._written_at >= INTERVAL_SECONDS

    @contextmanager
    def written_on_exit(self, state: Callable[[], State]) -> Iterator[None]:
        """Writes `state()` when the block ends, be that by finishing, Ctrl-C or SIGTERM."""
        with _sigterm_as_exit():
            try:
                yield
            except (KeyboardInterrupt, SystemExit):
                self.write(state())
                raise
            self.write(state())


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
def _sigterm_as_exit() -> Iterator[None]:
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
