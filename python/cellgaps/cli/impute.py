"""Fill the dropouts of an expression matrix (scLRTC)."""

import argparse
import logging
from pathlib import Path

import cellgaps
from cellgaps.cli.arguments import add_input, add_running, given, read_input, running_options
from cellgaps.cli.cluster import add_cluster, cluster_of

OPTIONS = (
    *("preset", "scale", "batch_key", "genes", "checkpoint"),
    *("k", "p", "neighbors", "min_detection", "min_chance", "shrinkage", "tucker_threshold", "replace_observed"),
    *("smoothing", "alpha", "solver", "rho", "tolerance", "max_steps"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input(parser)
    add = parser.add_argument
    add(
        "-o",
        "--output",
        type=Path,
        required=True,
        help=".h5ad or .zarr; or just the matrix: .csv, .tsv, .parquet, .mtx",
    )
    add(
        "--preset",
        choices=("default", "paper", "denoise"),
        help="default: fill likely dropouts; paper: the published method; denoise: also replace observed values",
    )
    add("--scale", choices=("auto", "linear", "log"), help="what the input's values are (default: auto)")
    add("--batch-key", metavar="COLUMN", help="take neighbours within a batch: a column of obs, or FILE:COLUMN")
    add("--genes", nargs="+", metavar="GENE", help="fill only these: names, a file of names, or a column of var")
    add("--checkpoint", type=Path, metavar="FILE", help="save progress to this file, and resume from it")
    add_running(parser)
    add_cluster(parser)

    add = parser.add_argument_group("the method", "Each of these changes one setting of the preset.").add_argument
    add("-k", type=int, help="cells in each matrix of a tensor")
    add("-p", type=int, help="matrices in a tensor")
    add("--neighbors", choices=("components", "correlation"), help="how a tensor's cells are chosen")
    add("--min-detection", type=float, metavar="RATE", help="fill a gene only where this share of neighbours has it")
    add("--min-chance", type=float, metavar="CHANCE", help="fill a zero only where it is this likely to be a dropout")
    add("--shrinkage", type=float, metavar="POWER", help="how steeply that chance falls with the detection rate")
    add("--tucker-threshold", type=float, metavar="SHARE", help="denoise before completing; 0 does not")
    add("--replace-observed", action=argparse.BooleanOptionalAction, help="replace measured values by estimates")
    add("--smoothing", type=float, metavar="SHARE", help="the Tucker threshold of those estimates")
    add("--alpha", type=float, nargs=3, metavar=("GENE", "K", "P"), help="the weights of the three modes")
    add("--solver", choices=("reweighted", "admm"), help="both reach the same optimum")
    add("--rho", type=float, help="ADMM's first penalty")
    add("--tolerance", type=float, help="stop once the relative residuals are this small")
    add("--max-steps", type=int, metavar="N", help="the most steps for one cell")


def run(arguments: argparse.Namespace) -> None:
    from cellgaps.io.write import check_write

    options = given(arguments, *OPTIONS) | running_options(arguments)
    if len(options.get("genes", ())) == 1:
        (options["genes"],) = options["genes"]
    side_files = [
        Path(text) for text in given(arguments, "batch_key").values() for text in (text, text.rpartition(":")[0])
    ]
    side_files += map(Path, arguments.genes or ())
    output = check_write(arguments.output, arguments.input, *side_files)
    expression = read_input(arguments)
    with cluster_of(arguments) as executor:
        cells = cellgaps.impute_to_file(expression, output, executor=executor, **options)
    logging.getLogger("cellgaps").info("filled %s zeros; wrote %s", f"{cells['filled'].sum():,}", output)
