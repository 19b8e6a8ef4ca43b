"""Find expression programmes, with uncertainty, by Bayesian NMF (CoGAPS)."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

import cellgaps
from cellgaps.cli.arguments import add_input, add_running, given, read_input, running_options

_OPTIONS = (
    *("n_patterns", "n_iterations", "sampler", "transform", "mask_var", "uncertainty", "fixed_genes", "fixed_cells"),
    *("alpha", "max_mass", "sweeps_per_turn", "n_snapshots", "snapshot_phase", "checkpoint", "n_chains"),
)
_SWEEP_OPTIONS = (
    "candidates",
    "sampler",
    "transform",
    "mask_var",
    "uncertainty",
    "alpha",
    "max_mass",
    "sweeps_per_turn",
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


def count_or_auto(text: str) -> int | str:
    return text if text == "auto" else int(text)


def counts(text: str) -> range | list[int]:
    first, dash, last = text.partition("-")
    return range(int(first), int(last) + 1) if dash else list(map(int, text.split(",")))


def numbers(text: str) -> float | tuple[float, ...]:
    return tuple(map(float, text.split(","))) if "," in text else float(text)


def run(arguments: argparse.Namespace) -> None:
    from cellgaps.io.results import check_save

    options = given(arguments, *_OPTIONS)
    if not options.keys() & {"n_patterns", "fixed_genes", "fixed_cells"}:
        raise cellgaps.InputError("say how many programmes to find with -k")
    _check_auto(arguments)
    other_inputs = (value for value in options.values() if isinstance(value, Path))
    check_save(arguments.output, arguments.input, *other_inputs)
    expression, running, choice = read_input(arguments), running_options(arguments), None
    if arguments.n_patterns == "auto":
        sweep: dict[str, Any] = given(arguments, *_SWEEP_OPTIONS)
        if arguments.sweep_iterations is not None:
            sweep["n_iterations"] = arguments.sweep_iterations
        choice = cellgaps.choose_n_patterns(expression, **sweep, **running)
        print(choice)
        options["n_patterns"], running["seed"] = choice.best, choice.seed
    fit = replace(cellgaps.factorize(expression, **options, **running), choice=choice)
    fit.save(arguments.output)
    print(f"{arguments.output}: {fit!r}")
    print(fit.diagnostics.verdict)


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
    if arguments.checkpoint and arguments.seed is None:
        raise cellgaps.InputError("-k auto with --checkpoint needs --seed, so that a resumed run chooses the same K")
    check_settings(1, **given(arguments, "n_iterations", "sweeps_per_turn", "n_snapshots", "snapshot_phase"))
    if arguments.n_chains is not None:
        whole_number("n_chains", arguments.n_chains, 1, MAX_CHAINS)
