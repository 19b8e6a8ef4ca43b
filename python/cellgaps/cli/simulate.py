"""Simulate counts with dropouts and a known truth (the Splatter model)."""

import argparse
import logging
from pathlib import Path

import cellgaps
from cellgaps.cli.arguments import add_running, given, running_options

MODEL = {
    "library_size": "the median true total of a cell (default: 5 for each gene)",
    "library_scale": "the SD of its logarithm",
    "mean_shape": "the shape of the gamma distribution of gene means",
    "outlier_probability": "the chance that a gene is highly expressed",
    "outlier_location": "the mean of its log factor",
    "outlier_scale": "the SD of its log factor",
    "nonlinear_probability": "the chance that a gene wanders along a path",
    "bcv": "the common biological coefficient of variation",
    "bcv_df": "the degrees of freedom of its spread",
    "dropout_shape": "the slope of the logistic dropout curve",
}
PER_GROUP = {
    "de_probability": "the chance that a gene is changed in a group",
    "de_down": "the chance that a change is downwards",
    "de_location": "the mean of its log factor",
    "de_scale": "the SD of its log factor",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, help="an .h5ad file")
    add("--cells", dest="n_cells", type=int, metavar="N", help="default: 500")
    add("--genes", dest="n_genes", type=int, metavar="N", help="default: 1000")
    add("--groups", type=float, nargs="+", metavar="N", help="the number of groups (default: 3), or each one's share")
    add("--paths", type=int, nargs="*", metavar="PARENT", help="make groups paths: end to end, or from these parents")
    add("--patterns", dest="n_patterns", type=int, metavar="K", help="plant programmes in place of groups")
    add("--dropout", type=float, metavar="SHARE", help="the share of true non-zeros that drop out (default: 0.3)")
    add("--zeros", type=float, metavar="SHARE", help="or else the share of zeros to end with")
    add("--no-truth", dest="truth", action="store_false", help="leave out the counts before dropout")
    add_running(parser)

    model = parser.add_argument_group("the model", "Each --de option takes one number, or one for each group.")
    for name, meaning in (MODEL | PER_GROUP).items():
        nargs = "+" if name in PER_GROUP else None
        model.add_argument(f"--{name.replace('_', '-')}", type=float, nargs=nargs, metavar="X", help=meaning)


def run(arguments: argparse.Namespace) -> None:
    names = ("n_cells", "n_genes", "groups", "paths", "n_patterns", "dropout", "zeros", "truth", *MODEL, *PER_GROUP)
    options = given(arguments, *names) | running_options(arguments)
    for name in ("groups", *PER_GROUP):
        match options.get(name):
            case [only]:
                options[name] = int(only) if only.is_integer() else only
    if arguments.paths == []:
        options["paths"] = True
    cellgaps.simulate_to_file(arguments.output, **options)
    logging.getLogger("cellgaps").info("wrote %s", arguments.output)
