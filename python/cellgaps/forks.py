"""A forked child has none of its parent's threads. A library that had started a pool of them would wait for ever."""

import multiprocessing
import os
import sys
import threading
from functools import cache

import polars as pl
from threadpoolctl import threadpool_limits

from cellgaps.errors import ForkError

_LOADED_IN = os.getpid()
_PATIENCE_SECONDS = 2.0


def is_child() -> bool:
    return os.getpid() != _LOADED_IN or multiprocessing.parent_process() is not None


def polars_works() -> bool:
    return not is_child() or _polars_answers(os.getpid())


def require_polars() -> None:
    """Call this before Polars reads, writes, sorts, filters or joins. Building a table is always safe."""
    if not polars_works():
        raise ForkError(
            "this call needs Polars, which cannot work in a process forked from one that has used it. Start the"
            ' processes with the spawn method: multiprocessing.get_context("spawn")'
        )


@cache
def _polars_answers(_process: int) -> bool:
    """Polars does not tell whether its pools have started, so a trivial job is tried on a thread that may be lost."""
    trial = threading.Thread(target=lambda: pl.read_csv(b"a\n2\n1\n").sort("a").write_csv(), daemon=True)
    trial.start()
    trial.join(_PATIENCE_SECONDS)
    return not trial.is_alive()


def _keep_openmp_to_one_thread() -> None:
    """scikit-learn's loops then run on the calling thread, and do not wait for the parent's pool."""
    if "sklearn" in sys.modules:
        threadpool_limits(1, "openmp")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_keep_openmp_to_one_thread)
    if multiprocessing.parent_process() and multiprocessing.get_start_method(allow_none=True) == "fork":
        _keep_openmp_to_one_thread()
