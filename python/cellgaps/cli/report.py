"""Write a web page on a factorization: its verdict, plots, markers and gene sets."""

import argparse
from pathlib import Path

from cellgaps.cli.arguments import add_fit, add_reading, chosen, given, read_input
from cellgaps.errors import InputError
from cellgaps.io.options import ReadOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_fit(parser)
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, help="The .html file to write.")
    add("--gene-sets", type=Path, metavar="GMT", help="Test these gene sets in each pattern.")
    add(
        "--method",
        choices=("specific", "z", "ranked", "markers"),
        help="How to test them. The default is specific. The others are R CoGAPS's, and are not calibrated.",
    )
    add(
        "--groups",
        action="append",
        metavar="COLUMN",
        help="Compare these groups of cells: a column of obs, a table, or FILE:COLUMN. It may be repeated.",
    )
    add("--basis", metavar="KEY", help="The embedding in obsm. By default UMAP, t-SNE, PCA or a map of the weights.")
    add(
        "--data",
        type=Path,
        action="append",
        metavar="FILE",
        help="The data that were fitted, for observed values and residuals. Repeat it for several samples.",
    )
    add_reading(parser, "--data")


def run(arguments: argparse.Namespace) -> None:
    from cellgaps.io.atomic import check_output
    from cellgaps.results.factorization import Factorization
    from cellgaps.results.files import load

    check_output(arguments.output, arguments.fit)
    fit = load(arguments.fit, Factorization)
    options = given(arguments, "gene_sets", "method", "groups", "basis")
    if arguments.data:
        options["data"] = read_input(arguments, arguments.data)
    elif idle := given(arguments, "layer", "scale") | chosen(arguments, ReadOptions):
        raise InputError(f"--{min(idle).replace('_', '-')} says how to read --data, which is not given")
    fit.report(arguments.output, **options)
    print(f"{arguments.output}: {fit.diagnostics.verdict}")
