"""Locks that the operating system lifts when their process dies, so that a killed run never blocks another."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock


@contextmanager
def locked(path: Path) -> Iterator[bool]:
    """Yields False if another run holds the lock file at `path`, and otherwise holds it until the block ends.

    Some network drives have no locks. That must not fail a run, so there it always yields True.
    """
    lock = filelock.FileLock(path, blocking=False, thread_local=False, fallback_to_soft=False)
    try:
        lock.acquire()
        is_ours = True
    except (OSError, NotImplementedError) as error:
        is_ours = not isinstance(error, filelock.Timeout)
    try:
        yield is_ours
    finally:
        if is_ours:
            with suppress(OSError):  # Windows removes it on release instead
                path.unlink()
            lock.release()
