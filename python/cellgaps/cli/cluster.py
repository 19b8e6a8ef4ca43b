"""`--scheduler` and `--workers`: the Dask cluster that a command runs on."""

import argparse
import logging
import os
import signal
import tempfile
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

from cellgaps.errors import InputError
from cellgaps.extras import require
from cellgaps.options import resolve_threads, whole_number

MAX_WORKERS = 1024
_CONNECT_SECONDS = 10
_LOOPBACK = "127.0.0.1"


def add_cluster(parser: argparse.ArgumentParser) -> None:
    where = parser.add_argument_group("running on Dask").add_mutually_exclusive_group()
    where.add_argument("--scheduler", metavar="ADDRESS", help="use the cluster at this address, as tcp://HOST:8786")
    where.add_argument("--workers", type=int, metavar="N", help="start this many worker processes on this machine")


@contextmanager
def cluster_of(arguments: argparse.Namespace) -> Iterator[Any]:
    """Yields the `executor` that the arguments ask for: a Dask client, or None."""
    if "workers" not in arguments or (arguments.scheduler is None and arguments.workers is None):
        yield None
        return
    distributed = _require("distributed")
    for name in ("distributed", "tornado"):  # they log every step, and every error that they also pass on
        logging.getLogger(name).setLevel(logging.CRITICAL)
    is_local = arguments.scheduler is None
    with local_client(arguments.workers, arguments.threads) if is_local else _connect(arguments.scheduler) as client:
        try:
            yield client
        except distributed.KilledWorker as error:
            raise OSError("every worker that took up one task died: they may have too little memory") from error
        except CancelledError as error:
            raise OSError("the Dask scheduler went away, or cancelled the work") from error


@contextmanager
def local_client(n_workers: int, threads: int | None = None) -> Iterator[Any]:
    """A cluster of processes that listens on loopback only, serves no pages, and admits only its own client."""
    n_workers, cores = whole_number("--workers", n_workers, 1, MAX_WORKERS), resolve_threads(threads)
    dask, distributed, _ = map(_require, ("dask", "distributed", "cryptography"))
    with (
        dask.config.set({f"distributed.{node}.http.routes": [] for node in ("scheduler", "worker")}),
        tempfile.TemporaryDirectory(prefix="cellgaps-") as scratch,
        distributed.LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1 if threads else max(cores // n_workers, 1),
            host=_LOOPBACK,
            security=True,  # or any user of this machine could run code as us
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": f"{_LOOPBACK}:0"},  # its empty web server would take port 8787
            memory_limit=0,  # Dask would pause or kill a worker for using more than an equal share
            silence_logs=logging.CRITICAL,
            local_directory=scratch,
            preload=[__name__],
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def dask_setup(_worker: object) -> None:
    """Dask calls this in each local worker. A terminal sends Ctrl-C to them too, but it is the command's to handle."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def dask_teardown(_worker: object) -> None:
    """A worker has nothing to save, and an orderly exit would keep the user waiting."""
    os._exit(0)


def _require(module: str) -> Any:
    return require(module, "running on Dask", '"dask[distributed]" cryptography')


def _connect(address: str) -> Any:
    if not address:
        raise InputError("--scheduler needs an address, such as tcp://HOST:8786")
    try:
        return _require("distributed").Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"no Dask scheduler answers at {address!r}: {error}") from error
