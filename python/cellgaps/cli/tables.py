"""Write a factorization's weights, markers and patterns as CSV files, for R, pandas or a spreadsheet."""

import argparse
from pathlib import Path

from cellgaps.cli.arguments import add_fit, given


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_fit(parser)
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, metavar="FOLDER", help="The folder to write.")
    add("--gene-sets", type=Path, metavar="GMT", help="Also test these gene sets in each pattern.")
    add(
        "--groups",
        action="append",
        metavar="COLUMN",
        help="Also test this covariate: a column of obs, a table, or FILE:COLUMN. It may be repeated.",
    )
    add("--donor", metavar="COLUMN", help="Test the covariates on each donor's average, and not on single cells.")


def run(arguments: argparse.Namespace) -> None:
    from cellgaps.results.factorization import Factorization
    from cellgaps.results.files import load

    fit = load(arguments.fit, Factorization)
    written = fit.write_tables(arguments.output, **given(arguments, "gene_sets", "groups", "donor"))
    print(f"{arguments.output}: {', '.join(path.name for path in written)}")
