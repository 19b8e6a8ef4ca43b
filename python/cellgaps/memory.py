"""Limits far above real use, so that an impossible file or job is refused before anything is allocated."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from cellgaps.errors import InputError

MAX_CELLS = 200_000_000
MAX_GENES = 10_000_000
MAX_LINE_LENGTH = 2**26

_CGROUP_OF_PROCESS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")
_BYTES_PER_NAME = 80


def check_shape(n_cells: int, n_genes: int) -> None:
    size = f"{n_cells:,} cells x {n_genes:,} genes"
    if n_cells > MAX_CELLS or n_genes > MAX_GENES:
        raise InputError(f"{size} is past the limit of {MAX_CELLS:,} cells and {MAX_GENES:,} genes")
    require_memory((n_cells + n_genes) * _BYTES_PER_NAME, f"naming {size}")


def require_memory(n_bytes: float, what: str) -> None:
    """Refuses `what` (say, "factorizing with 500 patterns") if `n_bytes` more cannot fit beside what is in use."""
    room, bound = min(_rooms())
    if n_bytes > room:
        raise InputError(f"{what} needs about {_size(n_bytes)} of memory, but {bound} leaves {_size(max(room, 0))}")


def _rooms() -> Iterator[tuple[int, str]]:
    process = psutil.Process()
    used = process.memory_info()
    yield psutil.virtual_memory().total - used.rss, "this machine"
    if sys.platform == "linux":
        for resource, spent, flag in ((psutil.RLIMIT_AS, used.vms, "-v"), (psutil.RLIMIT_DATA, used.data, "-d")):
            limit, _ = process.rlimit(resource)
            if limit != psutil.RLIM_INFINITY:
                yield limit - spent, f"this process's limit (ulimit {flag})"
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


def _size(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:,.0f} MB"
