"""Files that move a progress bar as they are read, whichever library reads them."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO

from cellgaps.progress import Advance, progress_bar

QUICK_BYTES = 2**20
"""A smaller file gets no bar."""
_BYTES_AT_ONCE = 2**24


@contextmanager
def bytes_bar(path: Path, total: int) -> Iterator[Advance]:
    """A reader may go over some bytes twice, but the bar stops at the `total`."""
    left = total

    def advance_to_total(n_bytes: int) -> None:
        nonlocal left
        advance(step := min(n_bytes, left))
        left -= step

    with progress_bar(f"reading {path.name}", total, "B") if total >= QUICK_BYTES else nullcontext(int) as advance:
        yield advance_to_total


@contextmanager
def watched(path: Path, *, passes: int = 1) -> Iterator[BinaryIO]:
    """Opens a file, which does not tell its name. `passes` is how often it will be read through."""
    with (
        path.open("rb") as named,
        bytes_bar(path, passes * path.stat().st_size) as advance,
        io.BufferedReader(_Counted(named.fileno(), advance)) as file,
    ):
        yield file


class _Counted(io.FileIO):
    def __init__(self, descriptor: int, advance: Advance) -> None:
        super().__init__(descriptor, "rb", closefd=False)
        self._advance = advance

    def readinto(self, buffer: Any) -> int:
        """A long read is cut short, so that Ctrl-C is noticed. The buffered reader then asks for the rest."""
        self._advance(n_bytes := super().readinto(memoryview(buffer).cast("B")[:_BYTES_AT_ONCE]) or 0)
        return n_bytes
