"""Fill the dropouts of an expression matrix (scLRTC)."""

import argparse
import logging
from pathlib import Path

from cellgaps.cli.arguments import add_input, add_options, add_running, chosen, job_of, read_input
from cellgaps.sclrtc.settings import ImputeOptions, Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input(parser)
    formats = "An .h5ad or .zarr file; or, for the matrix alone, .csv, .tsv, .parquet or .mtx."
    parser.add_argument("-o", "--output", type=Path, required=True, help=formats)
    add_options(parser, ImputeOptions)
    add_running(parser, resumable=True)
    add_options(parser.add_argument_group("the method", Settings.__doc__), Settings)


def run(arguments: argparse.Namespace) -> None:
    from cellgaps.io.write import check_write
    from cellgaps.jobs.impute import impute_to_file

    options = chosen(arguments, ImputeOptions, Settings)
    if len(options.get("genes", ())) == 1:
        (options["genes"],) = options["genes"]
    output = check_write(arguments.output, *arguments.input, kind="imputation")
    expression = read_input(arguments)
    with job_of(arguments) as running:
        cells = impute_to_file(expression, output, **options, **running)
    logging.getLogger("cellgaps").info("filled %s zeros; wrote %s", f"{cells['filled'].sum():,}", output)
