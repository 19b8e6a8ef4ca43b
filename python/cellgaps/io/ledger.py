"""Keeps account of the files that one call reads and writes, so that no output can harm an input.

Every reader and every writer reports here. An output is named before the work and side files are read later, so each
new entry is checked against all the earlier ones.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

MARK = "cellgaps_source"
"""The key in `uns` under which an AnnData from `cellgaps.read`, and any copy or subset of it, recalls its files."""

_paths_of_mark: dict[str, tuple[Path, ...]] = {}


@dataclass
class Ledger:
    inputs: dict[Path, str] = field(default_factory=dict)
    """What each file is to the call, such as "an input"."""
    outputs: dict[Path, Callable[[Path, str], None]] = field(default_factory=dict)
    """For each output still to be written, a function that refuses an input that it would harm."""
    written: set[Path] = field(default_factory=set)

    def read(self, path: Path, role: str = "an input") -> None:
        if path.resolve() not in self.written:  # a user's imputer, say, may read its own scratch file
            for refuse_if_harmed in self.outputs.values():
                refuse_if_harmed(path, role)
            self.inputs.setdefault(path.absolute(), role)

    def wrote(self, path: Path) -> None:
        self.outputs.pop(path.resolve(), None)
        self.written.add(path.resolve())

    def mark(self, uns: MutableMapping[str, Any]) -> None:
        """Notes the inputs in `uns`. The mark is a digest, so that no path ends up in a file that the user shares."""
        uns[MARK] = hashlib.sha256(repr(list(self.inputs)).encode()).hexdigest()[:16]
        _paths_of_mark[uns[MARK]] = tuple(self.inputs)


_current: ContextVar[Ledger | None] = ContextVar("ledger", default=None)


def marked_files(uns: Mapping[str, Any]) -> tuple[Path, ...]:
    return _paths_of_mark.get(str(uns.get(MARK)), ())


def ledger() -> Ledger:
    """That of the call in progress. Outside of any call, it is an empty one that nobody keeps."""
    return _current.get() or Ledger()


@contextmanager
def one_call() -> Iterator[Ledger]:
    """Marks the extent of a public call or a command. A call within another shares its ledger."""
    token = _current.set(current := ledger())
    try:
        yield current
    finally:
        _current.reset(token)
