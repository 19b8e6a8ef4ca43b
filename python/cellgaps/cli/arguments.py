"""Arguments that several commands share."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cellgaps.inputs import Expression


def add_input(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path, help="an expression matrix")
    parser.add_argument("--layer", help="read this layer of an AnnData file instead of X")


def read_input(arguments: argparse.Namespace) -> "Expression":
    from cellgaps.inputs import as_expression

    return as_expression(arguments.input, layer=arguments.layer)


def add_running(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, help="the same seed gives the same result")
    parser.add_argument("--threads", type=int, help="default: the cores that this process may use")


def running_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return given(arguments, "seed", "threads") | {"progress": False if arguments.quiet else None}


def given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Those of the named options that the user set, so that defaults are stated in the Python API alone."""
    return {name: getattr(arguments, name) for name in names if getattr(arguments, name) is not None}
