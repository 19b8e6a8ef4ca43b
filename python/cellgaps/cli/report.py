"""Write a web page on a factorization: its verdict, plots, markers and gene sets."""

import argparse
from pathlib import Path

from cellgaps.cli.arguments import given


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("fit", type=Path, help="a result of factorize, or a folder that R CoGAPS's toCSV wrote")
    add("-o", "--output", type=Path, required=True, help="the .html file to write")
    add("--gene-sets", type=Path, metavar="GMT", help="test these gene sets in each pattern")
    add("--method", choices=("z", "ranked", "markers"), help="how to test them; default: z")
    add("--groups", metavar="COLUMN", help="compare these groups of cells: a column of obs, a table, or FILE:COLUMN")
    add("--basis", metavar="KEY", help="the embedding in obsm to draw on; default: UMAP, t-SNE or PCA, if there is one")
    add("--data", type=Path, metavar="FILE", help="the data that were fitted, for observed values and residuals")
    add("--layer", help="the layer of --data that was fitted")


def run(arguments: argparse.Namespace) -> None:
    from cellgaps.io.atomic import check_output
    from cellgaps.results.factorization import Factorization
    from cellgaps.results.files import load

    check_output(arguments.output, arguments.fit)
    fit = load(arguments.fit, Factorization)
    fit.report(arguments.output, **given(arguments, "gene_sets", "method", "groups", "basis", "data", "layer"))
    print(f"{arguments.output}: {fit.diagnostics.verdict}")
