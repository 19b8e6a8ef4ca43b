"""Find the weights of new cells in the patterns of a factorization."""

import argparse
from pathlib import Path

from cellgaps.cli.arguments import add_fit, add_input, add_options, add_running, chosen, given, job_of, read_input
from cellgaps.cogaps.settings import FitOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_fit(parser)
    add_input(parser)
    add = parser.add_argument
    formats = "An .h5ad file, which tables and report take; or, for the cell weights alone, .csv, .tsv or .parquet."
    add("-o", "--output", type=Path, required=True, help=formats)
    add("--gene-key", metavar="COLUMN", help="The column of the new var that names genes as the fit does.")
    add("--as-given", action="store_true", help="Take the new values to be on the scale of the fitted input.")
    add("-n", "--n-iterations", type=int, metavar="N", help="As for factorize.")
    add_options(parser, FitOptions, "uncertainty", "batch_key")
    add_running(parser, resumable=True)


def run(arguments: argparse.Namespace) -> None:
    from cellgaps.io.tables.write import check_table_output, write_table
    from cellgaps.results.codec import check_save
    from cellgaps.results.factorization import Factorization
    from cellgaps.results.files import load
    from cellgaps.results.tables import weight_table

    output = arguments.output
    is_result = output.suffix.lower() == ".h5ad"
    if is_result:
        check_save(output)
    else:
        check_table_output(output, first_column="cell")
    fit, expression = load(arguments.fit, Factorization), read_input(arguments)
    options = chosen(arguments, FitOptions) | given(arguments, "gene_key")
    with job_of(arguments) as running:
        projected = fit.project(
            expression, transform=fit.transform if arguments.as_given else None, **options, **running
        )
    if is_result:
        projected.save(output)
    else:
        write_table(weight_table(projected, "cell_mean"), output)
    print(f"{output}: {projected!r}")
