"""A factorization as a folder of CSV files, each of which carries its own names."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from cellgaps._native import __version__
from cellgaps.data.names import Names, as_names, made_unique
from cellgaps.errors import InputError
from cellgaps.forks import require_polars
from cellgaps.io.atomic import atomic_output, check_output
from cellgaps.io.files import FilePath
from cellgaps.io.kinds import check_replaceable
from cellgaps.io.ledger import one_call
from cellgaps.io.side.labels import CellValues, GeneSets
from cellgaps.io.tables.headers import LITERAL_CORNERS, is_label
from cellgaps.io.tables.write import write_table
from cellgaps.patterns.association import Covariates, associate
from cellgaps.patterns.enrichment import enrich
from cellgaps.patterns.fit import Fit
from cellgaps.patterns.markers import markers, top_genes
from cellgaps.patterns.suggestions import names_from

WEIGHT_FILES = {
    "cell_mean": "cell_weights",
    "cell_sd": "cell_weights_sd",
    "gene_mean": "gene_weights",
    "gene_sd": "gene_weights_sd",
}
RUN_FILE = "run"
_USUAL_FILES = (*WEIGHT_FILES.values(), "patterns", "markers", "top_genes", "cells", "genes", RUN_FILE)
_OPTIONAL_FILES = ("gene_sets", "associations", "batch_effects")
_LEFT_BY_TOOLS = (".DS_Store", "Thumbs.db", ".snakemake_timestamp")
_N_TOP_GENES = 50


@one_call()
def write_tables(
    fit: Fit,
    folder: FilePath,
    *,
    gene_sets: GeneSets | None = None,
    groups: "Covariates | None" = None,
    donor: "CellValues | None" = None,
) -> list[Path]:
    """Writes the weights and their SDs, the patterns, markers and annotations as CSV files, and returns their paths.

    The folder appears whole or not at all, and replaces only an older folder of such tables.

    Args:
        gene_sets: Adds what `enrich` finds, which also goes into the names that are suggested for the patterns.
        groups, donor: Adds what `associate` finds for these covariates.
    """
    if groups is None and donor is not None:
        raise InputError("donor needs groups")
    folder = _check_folder(folder, fit.source)
    tables = {name: weight_table(fit, field) for field, name in WEIGHT_FILES.items()}
    if gene_sets is not None:
        tables["gene_sets"] = enrich(fit, gene_sets)
    if groups is not None:
        tables["associations"] = associate(fit, groups, donor=donor)
    if fit.batch_names and fit.batch_effects is not None:
        tables["batch_effects"] = _named_matrix(fit.batch_effects, "gene", fit.gene_names, fit.batch_names)
    suggested = pl.Series("suggested_name", list(names_from(fit, tables.get("gene_sets")).values()))
    run = {"version": __version__, "model": fit.model, "seed": fit.seed, "verdict": fit.diagnostics.verdict}
    tables |= {
        "patterns": fit.patterns.insert_column(1, suggested),
        "markers": markers(fit),
        "top_genes": top_genes(fit, _N_TOP_GENES),
        "cells": _annotations("cell", fit.annotations.obs, fit.empty_cells),
        "genes": _annotations("gene", fit.annotations.var, fit.empty_genes),
        RUN_FILE: pl.DataFrame({"setting": list(run), "value": list(map(str, run.values()))}),
    }
    with atomic_output(folder) as draft:
        draft.mkdir()
        for name, table in tables.items():
            write_table(table, draft / f"{name}.csv")
    return [folder / f"{name}.csv" for name in sorted(tables)]


def weight_table(fit: Fit, field: str) -> pl.DataFrame:
    """One of the `WEIGHT_FILES`: a column of names, and then one for each pattern."""
    corner, names = ("cell", fit.cell_names) if field.startswith("cell") else ("gene", fit.gene_names)
    if any(map(is_label, fit.pattern_names)):  # Otherwise a pattern called "batch" would read back as an annotation.
        corner = next(literal for literal in LITERAL_CORNERS if literal.startswith(corner))
    return _named_matrix(getattr(fit, field), corner, names, fit.pattern_names)


def _named_matrix(values: np.ndarray, corner: str, rows: Names, columns: Sequence[str]) -> pl.DataFrame:
    *headers, corner = made_unique(as_names([*columns, corner]), "column")
    return pl.DataFrame(values, headers, orient="row").insert_column(0, pl.Series(corner, list(rows), pl.String))


def _annotations(corner: str, table: pd.DataFrame, is_empty: np.ndarray) -> pl.DataFrame:
    def plain(values: "pd.Series[Any]") -> pl.Series:
        if isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf":
            return pl.Series(values.to_numpy(), nan_to_null=True)
        return pl.Series(values.astype(str).astype(object).where(values.notna(), None).tolist(), dtype=pl.String)

    columns = [
        pl.Series(list(table.index), dtype=pl.String),
        pl.Series(is_empty),
        *(plain(v) for _, v in table.items()),
    ]
    headers = made_unique(as_names([corner, "without_counts", *table.columns]), "column")
    return pl.DataFrame(dict(zip(headers, columns, strict=True)))


def _check_folder(folder: FilePath, source: Path | None) -> Path:
    require_polars()
    folder = check_output(folder, source, folder=True)
    if folder.suffix.lower() in (".csv", ".tsv", ".h5ad", ".xlsx", ".parquet"):
        raise InputError(f"cannot write {folder}: the tables go into a folder, so give the name of one")
    found = {path.name for path in folder.glob("*")}.difference(_LEFT_BY_TOOLS)
    ours = {f"{name}.csv" for name in (*_USUAL_FILES, *_OPTIONAL_FILES)}
    if found and not {f"{RUN_FILE}.csv", "patterns.csv"} <= found <= ours:
        raise InputError(f"{folder} exists, and is a folder with other files in it: give the output another name")
    check_replaceable(folder / f"{RUN_FILE}.csv", "table", ["setting"])
    return folder
