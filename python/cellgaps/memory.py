"""How much memory a call may use, so that an impossible file or job is refused before anything is allocated."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

import psutil

from cellgaps.errors import InputError

MAX_CELLS = 200_000_000
MAX_GENES = 10_000_000
MAX_LINE_LENGTH = 2**26

_CGROUP_OF_PROCESS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")
_BYTES_PER_NAME = 80
_MARGIN = 60 * 10**6
"""Of `max_memory`, for what is too small to count: buffers, the stacks of threads, and code that is loaded late."""
_HARD_LIMIT_MARGIN = 130 * 10**6
"""Under ulimit, a failed allocation in Rust ends the process, and the stacks and heaps of new threads count too."""
_LIBRARIES_ADDRESS_SPACE = 500 * 10**6
_M_ARENA_MAX = -8


class Budget(NamedTuple):
    max_memory: int | None = None
    """The user's bound on the peak of this process, in bytes."""
    has_workers: bool = False
    """Whether workers will do the job, so that this process has no use for the matrix."""


_budget: ContextVar[Budget | None] = ContextVar("budget", default=None)


def budget() -> Budget:
    return _budget.get() or Budget()


@contextmanager
def budgeted(max_memory: int | None, *, has_workers: bool) -> Iterator[None]:
    """Sets the budget of a call. One within another keeps what it does not state."""
    outer = budget()
    token = _budget.set(Budget(max_memory or outer.max_memory, has_workers or outer.has_workers))
    try:
        yield
    finally:
        _budget.reset(token)


def capacity() -> int:
    """The memory of this machine, or the part of it that the container or job may use."""
    return min([psutil.virtual_memory().total, *_cgroup_limits()])


def has_room(n_bytes: float) -> bool:
    return n_bytes <= _least_room(n_bytes)[0]


def check_shape(n_cells: int, n_genes: int) -> None:
    shape = f"{n_cells:,} cells x {n_genes:,} genes"
    if n_cells > MAX_CELLS or n_genes > MAX_GENES:
        raise InputError(f"{shape} is past the limit of {MAX_CELLS:,} cells and {MAX_GENES:,} genes")
    require_memory((n_cells + n_genes) * _BYTES_PER_NAME, f"naming {shape}")


def require_memory(n_bytes: float, what: str) -> None:
    """Refuses `what` (say, "factorizing with 500 patterns") if `n_bytes` more cannot fit beside what is in use."""
    room, bound = _least_room(n_bytes)
    if n_bytes > room:
        raise InputError(f"{what} needs about {size(n_bytes)} of memory, but {bound} leaves {size(max(room, 0))}")


def require_unless_slight(n_bytes: float, what: str) -> None:
    """For steps that are taken too often to ask the system each time. The margin of `max_memory` covers small ones."""
    if n_bytes > _MARGIN / 3:
        require_memory(n_bytes, what)


def prepare_for_ulimit() -> None:
    """For a process that is ours, before it loads the libraries, which crash if they run out of address space."""
    if sys.platform == "linux" and (limit := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        if limit < (needed := _LIBRARIES_ADDRESS_SPACE + _HARD_LIMIT_MARGIN):
            raise InputError(f"cellgaps needs {size(needed)} to start, but ulimit -v allows {size(limit)}")
        with suppress(AttributeError):  # The GNU C library would otherwise reserve 64 MB for each thread.
            ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def _least_room(wanted: float) -> tuple[int, str]:
    if wanted > (least := min(_rooms()))[0] and sys.platform == "linux":
        with suppress(AttributeError):  # The GNU C library keeps what has been freed, until it is asked for it.
            ctypes.CDLL(None).malloc_trim(0)
        return min(_rooms())
    return least


def _rooms() -> Iterator[tuple[int, str]]:
    process = psutil.Process()
    used = process.memory_info()
    yield psutil.virtual_memory().total - used.rss, "this machine"
    if bound := budget().max_memory:
        yield bound - used.rss - _MARGIN, f"max_memory ({size(bound)})"
    if sys.platform == "linux":
        for resource, spent, flag in ((psutil.RLIMIT_AS, used.vms, "-v"), (psutil.RLIMIT_DATA, used.data, "-d")):
            limit, _ = process.rlimit(resource)
            if limit != psutil.RLIM_INFINITY:
                yield limit - spent - _HARD_LIMIT_MARGIN, f"this process's limit (ulimit {flag})"
        for limit in _cgroup_limits():
            yield limit - used.rss, "the limit of this container or job"


def _cgroup_limits() -> Iterator[int]:
    """Yields the limits of this process's control group and of all above it, where batch schedulers set theirs."""
    with suppress(OSError):
        for line in _CGROUP_OF_PROCESS.read_text().splitlines():
            _, controller, group = line.split(":", 2)
            name = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller)
            below_root = Path(group.lstrip("/"))
            for folder in (below_root, *below_root.parents) if name else ():
                with suppress(OSError, ValueError):  # absent, or "max"
                    yield int((_CGROUPS / controller / folder / str(name)).read_text())


def size(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:,.0f} MB"
