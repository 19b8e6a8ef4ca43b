"""Test whether imputation helps a dataset, beside no imputation and a neighbour average."""

import argparse
import pkgutil
import runpy
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cellgaps.cli.arguments import add_input, add_options, add_running, chosen, job_of, read_input
from cellgaps.errors import InputError
from cellgaps.evaluation.settings import EvaluateOptions

if TYPE_CHECKING:
    import polars as pl


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input(parser)
    parser.add_argument("-o", "--output", type=Path, help="also write the table, as .csv, .tsv or .parquet")
    parser.add_argument(
        "--imputer",
        action="append",
        help="a preset (default, paper, denoise), or your own function as FILE.py:NAME or MODULE:NAME; may be repeated",
    )
    add_options(parser, EvaluateOptions)
    add_running(parser)


def run(arguments: argparse.Namespace) -> None:
    from cellgaps.evaluation.evaluate import evaluate
    from cellgaps.io.tables.write import check_table_output, write_table

    if arguments.output:
        check_table_output(arguments.output, *arguments.input, first_column="imputer")
    options = chosen(arguments, EvaluateOptions)
    if arguments.imputer:
        options["imputers"] = [_function(text) if ":" in text else text for text in arguments.imputer]
    with job_of(arguments) as running:
        table = evaluate(read_input(arguments), **options, **running)
    print(_as_text(table))
    if arguments.output:
        write_table(table, arguments.output)


def _function(text: str) -> Any:
    place, _, name = text.rpartition(":")
    try:
        return runpy.run_path(place)[name] if place.endswith(".py") else pkgutil.resolve_name(text)
    except (KeyError, AttributeError) as error:
        raise InputError(f"{place} has no function {name!r}") from error
    except (OSError, ImportError, SyntaxError, ValueError) as error:
        raise InputError(f"cannot load the imputer {text}: {error}") from error


def _as_text(table: "pl.DataFrame") -> str:
    from cellgaps.evaluation.verdict import HIGHER_IS_BETTER

    names = table["imputer"].to_list()
    lines = [["", "better", *names]]
    for column in table.drop("imputer", "harmed", "seed", "verdict"):
        lines.append(
            [
                column.name,
                "higher" if column.name in HIGHER_IS_BETTER else "" if column.name.endswith("_se") else "lower",
                *("-" if value is None else f"{value:.3f}" for value in column),
            ]
        )
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    aligned = ["  ".join(f"{cell:{'<' if i < 2 else '>'}{widths[i]}}" for i, cell in enumerate(line)) for line in lines]
    verdicts = [
        textwrap.fill(f"{name} - {verdict}", 100, subsequent_indent="    ")
        for name, verdict in zip(names[1:], table["verdict"][1:], strict=True)
    ]
    return "\n".join([*aligned, f"(seed {table['seed'][0]})", "", *verdicts])
