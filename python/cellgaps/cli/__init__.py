"""The command line. Each command's module imports the heavy libraries only when it runs."""

import argparse
import gc
import io
import logging
import sys
import warnings
from collections.abc import Sequence
from types import ModuleType

from cellgaps._native import __version__
from cellgaps.cli import evaluate, factorize, impute, project, report, simulate, tables
from cellgaps.cli.arguments import conditions_of, files_to_read
from cellgaps.cli.parser import Parser
from cellgaps.errors import InputError
from cellgaps.extras import MissingExtraError
from cellgaps.io.ledger import one_call

COMMANDS: list[ModuleType] = [impute, factorize, report, tables, project, evaluate, simulate]


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="cellgaps", description="Fills dropouts and finds expression programmes in single-cell RNA-seq."
    )
    parser.add_argument("--version", action="version", version=f"cellgaps {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in COMMANDS:
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.add_argument("-q", "--quiet", action="store_true", help="print only results, warnings and errors")
        command.set_defaults(run=module.run)
    return parser


def _start_process(arguments: argparse.Namespace) -> None:
    """Refuses a file that is plainly bad, and only then loads the libraries, which take most of a second.

    Their many objects are never garbage, so the collector need not search them as they load, nor at exit.
    """
    from cellgaps.io.screening import screen
    from cellgaps.memory import prepare_for_ulimit

    prepare_for_ulimit()
    gc.disable()
    for path in files_to_read(arguments):
        screen(path)
    from cellgaps.io import inputs  # noqa: F401

    gc.freeze()
    gc.enable()


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe on Windows, for one, cannot carry Greek letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = build_parser().parse_args(argv)
    logging.basicConfig(format="%(message)s")
    log = logging.getLogger("cellgaps")
    log.setLevel(logging.WARNING if arguments.quiet else logging.INFO)
    try:
        if argv is None:  # the process is ours
            _start_process(arguments)
        with warnings.catch_warnings(), one_call(), conditions_of(arguments):
            warnings.showwarning = lambda message, *_, **__: log.warning("warning: %s", message)
            arguments.run(arguments)
    except (InputError, MissingExtraError, OSError) as error:
        print(f"cellgaps: error: {error}", file=sys.stderr)
        return 1 if isinstance(error, OSError) else 2
    except MemoryError:
        print("cellgaps: error: the job needs more memory than this process may use", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("cellgaps: interrupted", file=sys.stderr)
        return 130
    return 0
