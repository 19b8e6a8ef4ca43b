"""Time and memory, on Linux."""

import multiprocessing
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

Result = TypeVar("Result")


@dataclass
class Cost:
    seconds: float = 0
    cpu_seconds: float = 0
    peak_mb: float = 0
    """Of the whole process."""
    added_mb: float = 0
    """The peak, less what the process held before."""


def status_mb(field: str, process: int | str = "self") -> float:
    """What a process holds now ("VmRSS"), or held at its peak ("VmHWM")."""
    return int(Path(f"/proc/{process}/status").read_text().split(f"{field}:")[1].split()[0]) * 1024 / 1e6


@contextmanager
def measured() -> Iterator[Cost]:
    """Yields a cost that is filled in when the block ends."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    cost, before, start = Cost(), status_mb("VmRSS"), time.perf_counter()
    cpu_start = time.process_time()
    yield cost
    cost.cpu_seconds = time.process_time() - cpu_start
    cost.seconds, cost.peak_mb = time.perf_counter() - start, status_mb("VmHWM")
    cost.added_mb = cost.peak_mb - before


def in_fresh_process(function: Callable[..., Result], *arguments: Any) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
