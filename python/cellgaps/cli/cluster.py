"""`--scheduler` and `--workers`: the Dask cluster that a command runs on."""

import argparse
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from cellgaps.errors import InputError
from cellgaps.extras import require

MAX_WORKERS = 1024
_CONNECT_SECONDS = 10
_LOOPBACK = "127.0.0.1"


def add_cluster(parser: argparse.ArgumentParser) -> None:
    where = parser.add_argument_group(
        "running on Dask, where --threads is for each task"
    ).add_mutually_exclusive_group()
    where.add_argument("--scheduler", metavar="ADDRESS", help="use the cluster at this address, as tcp://HOST:8786")
    where.add_argument("--workers", type=int, metavar="N", help="start this many worker processes on this machine")


@contextmanager
def cluster_of(arguments: argparse.Namespace) -> Iterator[Any]:
    """Yields the `executor` that the arguments ask for: a Dask client, or None."""
    if arguments.scheduler is None and arguments.workers is None:
        yield None
        return
    distributed = require("distributed", "running on Dask", "'cellgaps[dask]'")
    from concurrent.futures import CancelledError

    with (
        _connect(distributed, arguments.scheduler)
        if arguments.workers is None
        else local_client(arguments.workers, arguments.threads) as client
    ):
        try:
            yield client
        except distributed.KilledWorker as error:
            raise OSError("every worker that took up one task died: they may have too little memory") from error
        except CancelledError as error:
            raise OSError("the Dask scheduler went away, or cancelled the work") from error


@contextmanager
def local_client(n_workers: int, threads: int | None = None) -> Iterator[Any]:
    """A cluster of processes that listens on loopback only, serves no pages, and admits only its own client."""
    from cellgaps.options import resolve_threads, whole_number

    n_workers, cores = whole_number("--workers", n_workers, 1, MAX_WORKERS), resolve_threads(threads)
    dask, distributed, _ = (
        require(name, "running on Dask", "'cellgaps[dask]'") for name in ("dask", "distributed", "cryptography")
    )
    with ExitStack() as stack:
        stack.enter_context(
            dask.config.set({f"distributed.{node}.http.routes": [] for node in ("scheduler", "worker")})
        )
        cluster = distributed.LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1 if threads else max(cores // n_workers, 1),
            host=_LOOPBACK,
            security=True,  # or any user of this machine could run code as us
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": f"{_LOOPBACK}:0"},  # its empty web server would take port 8787
            memory_limit=0,  # Dask would pause or kill a worker for using more than an equal share
            silence_logs=logging.CRITICAL,
        )
        stack.enter_context(cluster)
        yield stack.enter_context(distributed.Client(cluster, set_as_default=False))


def _connect(distributed: Any, address: str) -> Any:
    if not address:
        raise InputError("--scheduler needs an address, such as tcp://HOST:8786")
    try:
        return distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"no Dask scheduler answers at {address!r}: {error}") from error
