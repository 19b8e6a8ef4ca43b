"""The command line. Each command's module imports the heavy libraries only when it runs."""

import argparse
import gc
import logging
import sys
import warnings
from collections.abc import Sequence
from types import ModuleType

import cellgaps
from cellgaps.cli import evaluate, factorize, impute, report, simulate
from cellgaps.errors import InputError
from cellgaps.extras import MissingExtraError

COMMANDS: list[ModuleType] = [impute, factorize, report, evaluate, simulate]


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="cellgaps", description=cellgaps.__doc__)
    parser.add_argument("--version", action="version", version=f"cellgaps {cellgaps.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in COMMANDS:
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.add_argument("-q", "--quiet", action="store_true", help="print only results, warnings and errors")
        command.set_defaults(run=module.run)
    return parser


def _load_libraries() -> None:
    """Their many objects are never garbage, so the collector need not search them as they load, nor at exit."""
    gc.disable()
    import cellgaps.io.inputs  # noqa: F401

    gc.freeze()
    gc.enable()


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    logging.basicConfig(format="%(message)s")
    log = logging.getLogger("cellgaps")
    log.setLevel(logging.WARNING if arguments.quiet else logging.INFO)
    try:
        if argv is None:  # the process is ours
            _load_libraries()
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: log.warning("warning: %s", message)
            arguments.run(arguments)
    except (InputError, MissingExtraError, OSError) as error:
        print(f"cellgaps: error: {error}", file=sys.stderr)
        return 1 if isinstance(error, OSError) else 2
    except KeyboardInterrupt:
        print("cellgaps: interrupted", file=sys.stderr)
        return 130
    return 0
