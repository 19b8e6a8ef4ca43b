"""Find expression programmes, with uncertainty, by Bayesian NMF (CoGAPS)."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

import cellgaps
from cellgaps.cli.arguments import add_input, add_running, given, read_input, running_options
from cellgaps.cli.cluster import add_cluster, cluster_of

_SUBSET_OPTIONS = ("n_subsets", "split", "subsets", "sample_by")
_MODEL_OPTIONS = ("sampler", "transform", "mask_var", "uncertainty", "alpha", "max_mass", "sweeps_per_turn")
_OPTIONS = (
    *("n_patterns", "n_iterations", "n_chains", "fixed_genes", "fixed_cells", "n_snapshots", "snapshot_phase"),
    *("checkpoint", *_MODEL_OPTIONS, *_SUBSET_OPTIONS),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input(parser)
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, help="the .h5ad file to write")
    add("-k", "--n-patterns", type=count_or_auto, metavar="K", help="how many programmes to find, or auto")
    add("--candidates", type=counts, metavar="KS", help="what -k auto tries, as 4-12 or 5,10,15; default: 2-20")
    add("--sweep-iterations", type=int, metavar="N", help="-n for the chains that -k auto tries")
    add("--n-chains", type=int, metavar="N", help="run this many seeds, keep the best, and report stability")
    add("-n", "--n-iterations", type=int, metavar="N", help="sweeps in each of the two phases")
    add("--sampler", choices=("blocks", "queue"), help="default: blocks, which is much the faster")
    add(
        "--transform",
        choices=("auto", "counts", "log1p", "none"),
        help="default: auto, which puts counts on a log scale",
    )
    add("--mask-var", metavar="GENES", help="fit only these genes: a boolean column of var, or a file of names")
    add("--uncertainty", type=Path, metavar="FILE", help="the SD of each value; inf ignores an entry")
    add("--fixed-genes", type=Path, metavar="FILE", help="hold the gene weights at this genes x patterns table")
    add("--fixed-cells", type=Path, metavar="FILE", help="hold the cell weights at this cells x patterns table")
    add("--alpha", type=numbers, metavar="A[,A]", help="the prior's atoms for each weight, or for genes,cells")
    add("--max-mass", type=numbers, metavar="M[,M]", help="the cap on a drawn mass, or for genes,cells")
    add("--sweeps-per-turn", type=int, metavar="N", help="sweeps of one factor before the other is updated")
    add("--n-snapshots", type=int, metavar="N", help="keep the factors at this many moments")
    add("--snapshot-phase", choices=("sampling", "equilibration", "both"), help="default: sampling")
    add("--checkpoint", type=Path, metavar="FILE", help="save progress here; the same command resumes from it")
    add_running(parser)
    add = parser.add_argument_group("fitting in subsets (scCoGAPS and GWCoGAPS)").add_argument
    add("--n-subsets", type=int, metavar="N", help="fit this many subsets apart, and join their patterns")
    add("--split", choices=("cells", "genes"), help="default: cells")
    add(
        "--subsets", metavar="LABELS", help="make a subset of each label: a column of obs (or var), FILE or FILE:COLUMN"
    )
    add("--sample-by", metavar="LABELS", help="draw each subset evenly from the groups with these labels")
    add("--sample-weight", type=weight, action="append", metavar="LABEL=W", help="weigh a group by W, and not by 1")
    add_cluster(parser)


def count_or_auto(text: str) -> int | str:
    return text if text == "auto" else int(text)


def counts(text: str) -> range | list[int]:
    first, dash, last = text.partition("-")
    return range(int(first), int(last) + 1) if dash else list(map(int, text.split(",")))


def numbers(text: str) -> float | tuple[float, ...]:
    return tuple(map(float, text.split(","))) if "," in text else float(text)


def weight(text: str) -> tuple[str, float]:
    label, value = text.rsplit("=", 1)
    return label, float(value)


def run(arguments: argparse.Namespace) -> None:
    from cellgaps.results.codec import check_save

    options = given(arguments, *_OPTIONS)
    if arguments.sample_weight:
        options["sample_weights"] = dict(arguments.sample_weight)
    if not options.keys() & {"n_patterns", "fixed_genes", "fixed_cells"}:
        raise cellgaps.InputError("say how many programmes to find with -k")
    _check_auto(arguments)
    other_inputs = (value for value in options.values() if isinstance(value, Path))
    output = check_save(arguments.output, arguments.input, *other_inputs)
    if arguments.checkpoint and arguments.checkpoint.expanduser().resolve() == output.resolve():
        raise cellgaps.InputError("the output and the checkpoint must be different files")
    expression, choice = read_input(arguments), None
    with cluster_of(arguments) as executor:
        running = running_options(arguments) | {"executor": executor}
        if arguments.n_patterns == "auto":
            choice = cellgaps.choose_n_patterns(expression, **_sweep_options(arguments), **running)
            print(choice)
            options["n_patterns"], running["seed"] = choice.best, choice.seed
        fit = replace(cellgaps.factorize(expression, **options, **running), choice=choice)
    fit.save(arguments.output)
    print(f"{arguments.output}: {fit!r}")
    print(fit.diagnostics.verdict)


def _sweep_options(arguments: argparse.Namespace) -> dict[str, Any]:
    options = given(arguments, "candidates", *_MODEL_OPTIONS)
    if arguments.sweep_iterations is not None:
        options["n_iterations"] = arguments.sweep_iterations
    if arguments.checkpoint is not None:
        options["checkpoint"] = f"{arguments.checkpoint}.sweep"
    return options


def _check_auto(arguments: argparse.Namespace) -> None:
    """Refuses now what the fit would refuse only after the sweep."""
    from cellgaps.cogaps.chains import MAX_CHAINS
    from cellgaps.cogaps.settings import check_settings
    from cellgaps.options import whole_number

    if arguments.n_patterns != "auto":
        if given(arguments, "candidates", "sweep_iterations"):
            raise cellgaps.InputError("--candidates and --sweep-iterations need -k auto")
        return
    if given(arguments, "fixed_genes", "fixed_cells"):
        raise cellgaps.InputError("a fixed factor sets the number of patterns, so -k auto cannot")
    if given(arguments, *_SUBSET_OPTIONS, "sample_weight"):
        raise cellgaps.InputError("-k auto fits the whole matrix many times, so it cannot be used with subsets")
    check_settings(1, **given(arguments, "n_iterations", "sweeps_per_turn", "n_snapshots", "snapshot_phase"))
    if arguments.n_chains is not None:
        whole_number("n_chains", arguments.n_chains, 1, MAX_CHAINS)
