"""Arguments that several commands share."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import MISSING, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cellgaps.cli.cluster import add_cluster, cluster_of
from cellgaps.cli.parser import Switch
from cellgaps.io.options import ReadOptions
from cellgaps.options import SWITCH, Options, RunOptions

if TYPE_CHECKING:
    from cellgaps.data.expression import Expression


def add_input(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "input",
        type=Path,
        nargs="+",
        help="A 10x folder, archive or .h5; .h5ad, .h5mu, .zarr, .loom, .rds, .mtx, .gct, .parquet or .xlsx; or a text"
        " table. Several inputs become one matrix, with each cell's sample in the column 'sample'.",
    )
    add_reading(parser, "the input")


def add_reading(parser: argparse.ArgumentParser, what: str) -> None:
    group = parser.add_argument_group(f"reading {what}")
    add = group.add_argument
    add("--layer", help="take this layer of an AnnData, Loom or R file instead of X; 'raw' takes .raw")
    add("--scale", help="what the values are: counts, linear, sqrt, log, ln, log2, log10 or a base; default: auto")
    add_options(group, ReadOptions)


def add_fit(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("fit", type=Path, help="A result of factorize or project, or a folder of R CoGAPS's toCSV.")


def files_to_read(arguments: argparse.Namespace) -> list[Path]:
    found = vars(arguments)
    return list(filter(None, [found.get("fit"), *found.get("input", ()), *(found.get("data") or ())]))


def read_input(arguments: argparse.Namespace, paths: list[Path] | None = None) -> "Expression":
    from cellgaps.io.inputs import as_expression

    paths = paths or arguments.input
    data = paths if len(paths) > 1 else paths[0]
    return as_expression(data, **given(arguments, "layer", "scale"), **chosen(arguments, ReadOptions))


def add_options(parser: argparse._ActionsContainer, declarations: type[Options], *names: str) -> None:
    """Adds a flag for each declared option, or for only those in `names`. A flag that is not used gives None."""
    for each in fields(declarations):
        if not each.metadata or each.metadata["flags"] == () or (names and each.name not in names):
            continue
        text = each.metadata["help"].replace("`", "").replace("%", "%%")
        flag: dict[str, Any] = {"help": text if each.default in (None, MISSING) else f"{text} Default: {each.default}."}
        flag |= {"action": Switch} if each.metadata["kind"] is SWITCH else {}
        spellings = each.metadata["flags"] or ["--" + each.name.replace("_", "-")]
        parser.add_argument(*spellings, dest=each.name, **flag | each.metadata["flag"])


def chosen(arguments: argparse.Namespace, *declarations: type[Options]) -> dict[str, Any]:
    """The declared options that the user set."""
    return given(arguments, *(name for each in declarations for name in each.among(vars(arguments))))


def add_running(parser: argparse.ArgumentParser, *, resumable: bool = False) -> None:
    """Adds --seed and --threads. A `resumable` job also takes a checkpoint and can run on a cluster."""
    add_options(parser.add_argument_group("running"), RunOptions, *(() if resumable else ("seed", "threads")))
    if resumable:
        add_cluster(parser)


@contextmanager
def job_of(arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """Yields the `RunOptions` that the arguments ask for, with any cluster running until the block ends."""
    options = chosen(arguments, RunOptions) | {"progress": False if arguments.quiet else None}
    with cluster_of(arguments) as client:
        yield options | ({} if client is None else {"executor": client})


@contextmanager
def conditions_of(arguments: argparse.Namespace) -> Iterator[None]:
    """Applies --quiet and the budget of memory to the whole command, so that they hold while it reads too."""
    from cellgaps.memory import budgeted
    from cellgaps.progress import showing

    max_memory = RunOptions(max_memory=vars(arguments).get("max_memory")).max_memory
    has_workers = any(vars(arguments).get(name) for name in ("scheduler", "workers"))
    with showing(False if arguments.quiet else None), budgeted(max_memory, has_workers=has_workers):
        yield


def given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Those of the named options that the user set, so that defaults are stated in the Python API alone."""
    return {name: getattr(arguments, name) for name in names if getattr(arguments, name) is not None}
