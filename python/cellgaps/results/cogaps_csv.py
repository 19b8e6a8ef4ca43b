"""The folder of CSV files that R CoGAPS's `toCSV` writes and its `fromCSV` reads."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from cellgaps._native import __version__
from cellgaps.cogaps.settings import NormalSettings
from cellgaps.cogaps.transform import Transform
from cellgaps.data.annotated import annotate, named
from cellgaps.data.names import as_names, some
from cellgaps.errors import InputError
from cellgaps.io.atomic import atomic_output, check_output
from cellgaps.io.files import FilePath, reading, suffix_of
from cellgaps.io.tables.text import unescaped
from cellgaps.io.tables.write import spreadsheet_safe
from cellgaps.results.factorization import Factorization

# For each field, these are its file and the file that names its rows.
_FACTORS = {
    "gene_mean": ("featureLoadings", "geneNames"),
    "gene_sd": ("loadingStdDev", "geneNames"),
    "cell_mean": ("sampleFactors", "sampleNames"),
    "cell_sd": ("factorStdDev", "sampleNames"),
}
_TRACE = {"atoms_genes": "atomsA", "atoms_cells": "atomsP", "chi_square": "chisqHistory"}


def read_folder(folder: Path) -> Factorization:
    """What R does not write is NaN or 0, and the trace's `iteration` only counts its rows."""
    if not (folder / "featureLoadings.csv").is_file():
        raise InputError("this folder is not one that R CoGAPS's toCSV wrote: it has no featureLoadings.csv")
    names = {file: as_names(map(unescaped, _read(folder, file, str)[1][:, -1])) for _, file in _FACTORS.values()}
    patterns, _ = _read(folder, "featureLoadings", float)
    factors: dict[str, Any] = {}
    for field, (file, rows) in _FACTORS.items():
        header, values = _read(folder, file, float)
        if header != patterns or len(values) != len(names[rows]):
            raise InputError(
                f"the parts disagree: {file}.csv has {len(values):,} rows of {some(header)}, but {rows}.csv lists"
                f" {len(names[rows]):,} and the patterns are {some(patterns)}"
            )
        if not ((values >= 0) & (values <= np.finfo(np.float32).max)).all():
            raise InputError(f"{file}.csv holds weights that are negative or too large")
        factors[field] = values.astype(np.float32)
    history = {column: _read(folder, file, float)[1].ravel() for column, file in _TRACE.items()}
    chi_square = _read(folder, "meanChiSq", float)[1]
    if len(set(map(len, history.values()))) > 1 or chi_square.size != 1:
        raise InputError("atomsA, atomsP and chisqHistory must be equally long, and meanChiSq must be one number")
    trace = pl.DataFrame(history).with_row_index("iteration", 1).with_columns(pl.exclude("chi_square").cast(pl.Int64))
    # `write_folder` leaves the count model's history empty, and only that model's cell weights sum to 1.
    is_of_counts = trace.is_empty() and np.allclose(np.median(factors["cell_mean"].sum(axis=1)), 1)
    return Factorization(
        **factors,
        top_share=np.full_like(factors["gene_mean"], np.nan),
        model="cogaps",
        misfit=chi_square.item(),
        trace=trace,
        n_samples=0,
        seed=0,
        pattern_names=patterns,
        annotations=annotate(None, named(names["sampleNames"]), named(names["geneNames"])),
        settings=NormalSettings(
            len(patterns), 0, "queue", alpha=(np.nan,) * 2, max_mass=(np.nan,) * 2, snapshots=(0, 0)
        ),
        transform=Transform("to_counts" if is_of_counts else "none"),
    )


def _read(folder: Path, file: str, kind: type) -> tuple[list[str], np.ndarray]:
    """A file's header and its values. R writes an empty vector as a lone pair of quotes."""
    with reading(folder / f"{file}.csv") as path:
        table = pd.read_csv(path, dtype=str, na_filter=False)
        if kind is float and len(bad := np.argwhere(table.apply(pd.to_numeric, errors="coerce").isna())):
            row, column = bad[0]
            raise InputError(f"line {row + 2:,}, column {column + 1}: {table.iat[row, column]!r} is not a number")
    return list(map(unescaped, table.columns)), table.to_numpy().astype(kind)


def write_folder(fit: Factorization, folder: FilePath) -> None:
    """R has no place for another model's record: the count model's history is left empty, and its deviance is χ²."""
    trace = fit.trace if fit.model == "cogaps" else pl.DataFrame(schema=dict.fromkeys(_TRACE, pl.Float64))
    tables = {
        **{file: pl.DataFrame(getattr(fit, at), fit.pattern_names, orient="row") for at, (file, _) in _FACTORS.items()},
        **{file: trace.select(x=column) for column, file in _TRACE.items()},
        "geneNames": pl.DataFrame({"x": list(fit.gene_names)}),
        "sampleNames": pl.DataFrame({"x": list(fit.cell_names)}),
        "meanChiSq": pl.DataFrame({"x": [fit.misfit]}),
        "version": pl.DataFrame({"x": [__version__]}),
    }
    folder = check_output(folder, fit.source, folder=True)
    if suffix_of(folder) in (".h5ad", ".zarr", ".csv", ".tsv", ".txt", ".parquet", ".mtx"):
        raise InputError(f"cannot write {folder}: `write` makes a folder of a factorization, and `fit.save` an .h5ad")
    if folder.exists() and {path.name for path in folder.iterdir()} - {f"{file}.csv" for file in tables}:
        raise InputError(f"cannot write {folder}: it is a folder with other files in it")
    with atomic_output(folder) as draft:
        draft.mkdir()
        for file, table in tables.items():
            (draft / f"{file}.csv").write_bytes(spreadsheet_safe(table).write_csv(quote_style="non_numeric").encode())
