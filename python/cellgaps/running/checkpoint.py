"""Checkpoint files: named arrays, tied to the data and the options of the run that wrote them."""

import hashlib
import json
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
import numpy.typing as npt

from cellgaps.errors import InputError
from cellgaps.io.atomic import atomic_output, check_output
from cellgaps.io.files import FilePath
from cellgaps.io.ledger import ledger
from cellgaps.io.locks import locked
from cellgaps.memory import require_memory
from cellgaps.running.journal import Journal, State

FORMAT_VERSION = 2
INTERVAL_SECONDS = 60.0


class InPieces(NamedTuple):
    """An array that is never whole in memory. It has the fingerprint of the whole."""

    shape: tuple[int, ...]
    pieces: Iterable[npt.NDArray[Any]]


def fingerprint(*arrays: npt.NDArray[Any] | InPieces) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(repr(array.shape).encode())
        for piece in array.pieces if isinstance(array, InPieces) else [array]:
            digest.update(np.ascontiguousarray(piece).data)
    return digest.hexdigest()


class Header(NamedTuple):
    """What a checkpoint was made by and from. `data` maps the name of each input to its fingerprint."""

    job: str
    options: Mapping[str, Any]
    data: Mapping[str, str]
    format_version: int = FORMAT_VERSION


class Checkpoint:
    """What one run keeps so that it can resume. Until it is given a file, it keeps nothing.

    The `state` is a set of named arrays that `save` replaces whole. The journal, in NAME.cells, holds finished cells.
    """

    def __init__(self, seed: int) -> None:
        self.path: Path | None = None
        self.state: dict[str, npt.NDArray[Any]] = {}
        """What the file held when it was opened."""
        self.seed, self._run, self._saved_at = seed, uuid4().hex, time.monotonic()

    @contextmanager
    def opened(self, path: FilePath, header: Header, seed: int | None) -> Iterator[None]:
        """Takes the file for this run alone, and reads it if it exists. One from another run is refused and kept."""
        path = _reserved(path)
        journal = _reserved(f"{path}.cells"), _reserved(f"{path}.parts", folder=True).absolute()
        with locked(path.resolve().with_name(f".{path.resolve().name}.lock")) as is_ours:
            if not is_ours:
                raise InputError(f"another run is using the checkpoint {path}: wait for it, or give another path")
            self._header, self._journal = json.dumps(header._asdict()), Journal(*journal)
            if path.exists():
                stored, self.state = read_checkpoint(path)
                self.seed, self._run = int(self.state.pop("seed", self.seed)), str(self.state.pop("run", self._run))
                other_seed = None if seed in (None, self.seed) else f"made with seed={self.seed}, not {seed}"
                if difference := _difference(stored, Header(**json.loads(self._header))) or other_seed:
                    raise InputError(f"{path} was {difference}. Give another checkpoint path, or delete that file.")
            self.path = path
            yield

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

    def folder_for_blocks(self) -> Path | None:
        """Makes NAME.parts, where workers can leave the blocks that the journal then only names."""
        if not self.path:
            return None
        self._journal.folder.mkdir(exist_ok=True)
        return self._journal.folder

    def file_of(self, block: State) -> Path | None:
        """Where a block of `replay` lies, if it has a file of its own."""
        return self._journal.folder / str(block["part"]) if "part" in block else None

    def replay(self) -> Iterator[State]:
        """Yields the journal's blocks, from the first cell on. Go through them all before you `append`."""
        return self._journal.replay(self._run) if self.path else iter(())

    def append(self, cells: range, block: State) -> None:
        """Adds the arrays of the next finished `cells` to the journal. They count only if `save` has been called."""
        if self.path:
            self._journal.append(self._run, cells, block)


def read_checkpoint(path: Path) -> tuple[Header, dict[str, npt.NDArray[Any]]]:
    require_memory(path.stat().st_size, f"resuming from {path}")
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            state = dict(archive)
        header = json.loads(state.pop("header").item())
        if header["format_version"] <= FORMAT_VERSION:
            return Header(**header), state
    except Exception as error:  # zip and npy decoders raise many kinds; the zip's CRC catches changed bytes
        raise InputError(f"{path} is damaged, or is not a cellgaps checkpoint ({error})") from error
    raise InputError(f"{path} was written by a newer cellgaps: upgrade to resume from it")


def _reserved(name: FilePath, *, folder: bool = False) -> Path:
    """A checkpoint is read as well as written, so it may harm no input, and no output may harm it."""
    account = ledger()
    outputs = dict(account.outputs)
    path = check_output(name, folder=folder)
    account.outputs = outputs
    account.read(path, "the checkpoint")
    return path


def _difference(stored: Header, wanted: Header) -> str | None:
    if stored.job != wanted.job:
        return f"written by {stored.job}, not by {wanted.job}"
    for name, value in wanted.options.items():
        if stored.options.get(name) != value:
            return f"made with {name}={stored.options.get(name)!r}, not {value!r}"
    for name in sorted({*stored.data, *wanted.data}):
        if stored.data.get(name) != wanted.data.get(name):
            return f"made from other {name}"
    return None
