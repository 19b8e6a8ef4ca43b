"""Find expression programmes, with uncertainty, by Bayesian NMF (CoGAPS)."""

import argparse
import logging
from pathlib import Path

from cellgaps.cli.arguments import add_input, add_options, add_running, chosen, given, job_of, read_input
from cellgaps.cogaps.settings import FitOptions, SweepOptions
from cellgaps.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input(parser)
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, help="The .h5ad file to write.")
    add("-k", "--n-patterns", type=count_or_auto, metavar="K", help="How many programmes to find, or auto.")
    add_options(parser, SweepOptions, "candidates")
    add("--sweep-iterations", type=int, metavar="N", help="The -n of the chains that -k auto tries.")
    add_options(parser, FitOptions)
    add("--sample-weight", type=weight, action="append", metavar="LABEL=W", help="Weigh a group by W, and not by 1.")
    add("--name-patterns", action="store_true", help="Name each pattern after its first genes, not by its number.")
    add("--gene-sets", type=Path, metavar="GMT", help="Name each pattern after its best gene set, where it has one.")
    add_running(parser, resumable=True)


def count_or_auto(text: str) -> int | str:
    return text if text == "auto" else int(text)


def weight(text: str) -> tuple[str, float]:
    label, value = text.rsplit("=", 1)
    return label, float(value)


def run(arguments: argparse.Namespace) -> None:
    from cellgaps.io.side.labels import gene_sets
    from cellgaps.jobs.factorize import factorize
    from cellgaps.patterns.enrichment import naming_of_sets
    from cellgaps.results.codec import check_save

    options = chosen(arguments, FitOptions) | given(arguments, "n_patterns", "candidates", "sweep_iterations")
    if arguments.sample_weight:
        options["sample_weights"] = dict(arguments.sample_weight)
        if len(options["sample_weights"]) < len(set(arguments.sample_weight)):
            raise InputError("--sample-weight gives one label two weights")
    if not options.keys() & {"n_patterns", "fixed_genes", "fixed_cells"}:  # `factorize` would say so after the reading
        raise InputError("say how many programmes to find with -k")
    check_save(arguments.output, *arguments.input)
    sets = arguments.gene_sets and gene_sets(arguments.gene_sets)
    expression = read_input(arguments)
    if sets:
        naming_of_sets(expression.annotations.var, sets)
    with job_of(arguments) as running:
        fit = factorize(expression, **options, **running)
    if sets or arguments.name_patterns:
        try:
            fit = fit.rename(fit.suggest_names(sets))
        except InputError as error:  # as when no set has two genes with counts, which must not cost the fit
            logging.getLogger("cellgaps").warning("the patterns keep their numbers: %s", error)
    fit.save(arguments.output)
    print(*filter(None, [fit.choice]), f"{arguments.output}: {fit!r}", fit.diagnostics.verdict, sep="\n")
