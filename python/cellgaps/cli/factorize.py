"""Find expression programmes, with uncertainty, by Bayesian NMF (CoGAPS)."""

import argparse
from pathlib import Path

import cellgaps
from cellgaps.cli.arguments import add_input, add_running, given, read_input, running_options

_OPTIONS = (
    *("n_patterns", "n_iterations", "sampler", "transform", "mask_var", "uncertainty", "fixed_genes", "fixed_cells"),
    *("alpha", "max_mass", "sweeps_per_turn", "n_snapshots", "snapshot_phase", "checkpoint"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input(parser)
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, help="the .h5ad file to write")
    add("-k", "--n-patterns", type=int, metavar="K", help="how many programmes to find")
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


def numbers(text: str) -> float | tuple[float, ...]:
    return tuple(map(float, text.split(","))) if "," in text else float(text)


def run(arguments: argparse.Namespace) -> None:
    from cellgaps.io.results import check_save

    options = given(arguments, *_OPTIONS)
    if not options.keys() & {"n_patterns", "fixed_genes", "fixed_cells"}:
        raise cellgaps.InputError("say how many programmes to find with -k")
    other_inputs = (value for value in options.values() if isinstance(value, Path))
    check_save(arguments.output, arguments.input, *other_inputs)
    fit = cellgaps.factorize(read_input(arguments), **options, **running_options(arguments))
    fit.save(arguments.output)
    print(f"{arguments.output}: {fit!r}")
