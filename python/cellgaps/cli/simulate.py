"""Simulate counts with dropouts and a known truth (the Splatter model)."""

import argparse
import logging
from pathlib import Path

from cellgaps.cli.arguments import add_options, add_running, chosen, job_of
from cellgaps.simulation.design import Design


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, required=True, help="An .h5ad file.")
    parser.add_argument("--no-truth", dest="truth", action="store_false", help="Leave out the counts before dropout.")
    add_options(parser.add_argument_group("the model", Design.__doc__), Design)
    add_running(parser)


def run(arguments: argparse.Namespace) -> None:
    from cellgaps.simulation.simulate import simulate_to_file

    options = chosen(arguments, Design)
    for name, value in options.items():
        match value:
            case []:  # --paths, with no parents
                options[name] = True
            case [float(only)]:
                options[name] = int(only) if only.is_integer() else only
    with job_of(arguments) as running:
        simulate_to_file(arguments.output, truth=arguments.truth, **options, **running)
    logging.getLogger("cellgaps").info("wrote %s", arguments.output)
