"""Writes HDF5 files so that a full disk or an interrupt is an ordinary exception.

After a failed write, the HDF5 library cannot close its file, and later crashes the interpreter. So it writes through a
Python object that never tells it of a failure. The error is raised once the library has let go of the file.
"""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import h5py

from cellgaps.io.signals import interrupts_given_to

_LARGEST_METADATA = 2**18


@contextmanager
def writing_hdf5(path: Path) -> Iterator[h5py.File]:
    """Opens or creates a draft. Ctrl-C waits for the end of the block, so do nothing slow in it but write."""
    is_new = not path.exists()
    with _NeverFailing(path, "w+" if is_new else "r+") as target, interrupts_given_to(target.fail):
        try:
            with h5py.File(target, "w" if is_new else "r+") as file:
                yield file
        except Exception as error:
            target.fail(error)
        _start_flushing(target)
    if target.error:
        raise target.error


def _start_flushing(file: io.FileIO) -> None:
    """Lets the disk write while the job computes its next block. Otherwise it would start only at the final sync."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


class _NeverFailing(io.FileIO):
    """After the first `error` it writes no more, but keeps in memory the metadata that HDF5 may read back."""

    def __init__(self, path: Path, mode: str) -> None:
        super().__init__(path, mode)
        self.error: BaseException | None = None
        self._unwritten: list[tuple[int, bytes]] = []

    def fail(self, error: BaseException) -> None:
        self.error = self.error or error

    def write(self, buffer: Any) -> int:
        data, start, done = memoryview(buffer).cast("B"), self.tell(), 0
        try:
            while done < len(data) and not self.error:
                done += super().write(data[done:])
        except OSError as error:
            self.fail(error)
        if self.error and len(data) <= _LARGEST_METADATA:
            self._unwritten.append((start, bytes(data)))
        self.seek(start + len(data), os.SEEK_SET)
        return len(data)

    def readinto(self, buffer: Any) -> int:
        data, start = memoryview(buffer).cast("B"), self.tell()
        done = super().readinto(data) or 0
        data[done:] = bytes(len(data) - done)
        for place, kept in self._unwritten:
            first, last = max(place, start), min(place + len(kept), start + len(data))
            if first < last:
                data[first - start : last - start] = kept[first - place : last - place]
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.fail(error)
            return 0
