"""Takes a fixed factor from an earlier fit: the object itself, its file, or the tables that were written from it."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from cellgaps.cogaps.settings import FitOptions
from cellgaps.data.names import Names, are_real
from cellgaps.io.files import as_path, is_path, reading, suffix_of
from cellgaps.io.formats.hdf5 import open_hdf5
from cellgaps.io.side.numbers import number_table
from cellgaps.results.factorization import Factorization
from cellgaps.results.files import load
from cellgaps.results.tables import RUN_FILE, WEIGHT_FILES

log = logging.getLogger("cellgaps")


def with_earlier_fit(options: FitOptions, genes: Names) -> FitOptions:
    """Where a fixed factor is an earlier fit, puts its weights in its place. A fit of some `genes` keeps to those."""
    for name, field in ("fixed_genes", "gene_mean"), ("fixed_cells", "cell_mean"):
        if earlier := _weights_and_model(getattr(options, name), field, name):
            weights, model = earlier
            changes: dict[str, Any] = {name: weights}
            if options.model == "auto":  # weights mean something only under their own model
                changes["model"] = model
            is_part = are_real(weights.index) and len(weights) < len(genes) and weights.index.isin(genes).all()
            if name == "fixed_genes" and options.mask_var is None and is_part:
                log.info("fitting the %d genes of the earlier fit", len(weights))
                changes["mask_var"] = genes.isin(weights.index)
            options = replace(options, **changes)
    return options


def _weights_and_model(source: Any, field: str, what: str) -> tuple[pd.DataFrame, str] | None:
    """An earlier fit's "gene_mean" or "cell_mean" with its names, and the fit's model. None if `source` is no fit."""
    if is_path(source):
        path, table = as_path(source), f"{WEIGHT_FILES[field]}.csv"
        folder = path.parent if path.name == table else path
        if (folder / table).is_file() and (folder / f"{RUN_FILE}.csv").is_file():
            with reading(folder / f"{RUN_FILE}.csv") as run:
                model = pd.read_csv(run, index_col="setting")["value"]["model"]
            return number_table(folder / table, what), str(model)
        if (path / "featureLoadings.csv").is_file() or (suffix_of(path) == ".h5ad" and _is_fit(path)):
            source = load(path, Factorization)
    if not isinstance(source, Factorization):
        return None
    names = source.gene_names if field == "gene_mean" else source.cell_names
    model = "counts" if source.transform.kind == "to_counts" else "cogaps"  # R's folder names no model.
    return pd.DataFrame(getattr(source, field), names, source.pattern_names), model


def _is_fit(path: Path) -> bool:
    """An .h5ad file with an X is a table of weights, like any other."""
    with reading(path), open_hdf5(path) as file:
        return "X" not in file
