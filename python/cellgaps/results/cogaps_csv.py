"""The folder of CSV files that R CoGAPS's `toCSV` writes and its `fromCSV` reads."""

from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import polars as pl

from cellgaps._native import __version__
from cellgaps.cogaps.settings import Settings
from cellgaps.cogaps.transform import Transform
from cellgaps.data.annotated import annotate, named
from cellgaps.data.names import Names, as_names, some
from cellgaps.errors import InputError
from cellgaps.io.atomic import atomic_output, check_output
from cellgaps.io.files import FilePath, reading, suffix_of
from cellgaps.io.tables.decimals import NumberParser
from cellgaps.io.tables.text import Record, fitted, read_records
from cellgaps.io.tables.write import spreadsheet_safe, unescaped
from cellgaps.results.factorization import Factorization

# field: its file, and the file that names its rows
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
    names = {file: _read_names(folder, file) for file in ("geneNames", "sampleNames")}
    patterns, _ = _read_numbers(folder, "featureLoadings")
    factors: dict[str, Any] = {}
    for field, (file, rows) in _FACTORS.items():
        header, values = _read_numbers(folder, file)
        if header != patterns or len(values) != len(names[rows]):
            raise InputError(
                f"the parts disagree: {file}.csv has {len(values):,} rows of {some(header)}, but {rows}.csv lists"
                f" {len(names[rows]):,} and the patterns are {some(patterns)}"
            )
        if not ((values >= 0) & (values <= np.finfo(np.float32).max)).all():
            raise InputError(f"{file}.csv holds weights that are negative or too large")
        factors[field] = values.astype(np.float32)
    history = {column: _read_numbers(folder, file)[1].ravel() for column, file in _TRACE.items()}
    chi_square = _read_numbers(folder, "meanChiSq")[1]
    if len(set(map(len, history.values()))) > 1 or chi_square.size != 1:
        raise InputError(
            "atomsA.csv, atomsP.csv and chisqHistory.csv must be equally long, and meanChiSq.csv one number"
        )
    trace = pl.DataFrame(history).with_row_index("iteration", 1).with_columns(pl.exclude("chi_square").cast(pl.Int64))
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
        settings=Settings(
            len(patterns), 0, "queue", alpha=(np.nan, np.nan), max_mass=(np.nan, np.nan), snapshots=(0, 0)
        ),
        transform=Transform("none"),
    )


def _read_table(path: Path) -> tuple[list[str], list[Record]]:
    """R writes an empty vector as a lone pair of quotes, which reads as no line at all."""
    header, *rows = list(read_records(path, ",")) or [Record(1, ["x"])]
    return unescaped(pl.Series(header.fields)).to_list(), [Record(r.line, fitted(r, len(header.fields))) for r in rows]


def _read_names(folder: Path, file: str) -> Names:
    with reading(folder / f"{file}.csv") as path:
        _, rows = _read_table(path)
    return as_names(unescaped(pl.Series([row.fields[-1] for row in rows], dtype=pl.String)))


def _read_numbers(folder: Path, file: str) -> tuple[list[str], npt.NDArray[np.floating[Any]]]:
    with reading(folder / f"{file}.csv") as path:
        header, rows = _read_table(path)
        fields, width = [field for row in rows for field in row.fields], len(header)
        values: npt.NDArray[np.floating[Any]] = np.empty(0)
        if fields:
            values = NumberParser(".", ",", any_value=True).parse(
                "\n".join(fields), len(fields), lambda at: f"line {rows[at // width].line:,}, column {at % width + 1}"
            )
    return header, values.reshape(-1, width)


def write_folder(fit: Factorization, folder: FilePath) -> None:
    tables = {
        **{
            file: pl.DataFrame(getattr(fit, field), fit.pattern_names, orient="row")
            for field, (file, _) in _FACTORS.items()
        },
        **{file: fit.trace.select(x=column) for column, file in _TRACE.items()},
        "geneNames": pl.DataFrame({"x": list(fit.gene_names)}),
        "sampleNames": pl.DataFrame({"x": list(fit.cell_names)}),
        "meanChiSq": pl.DataFrame({"x": [fit.chi_square]}),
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
            spreadsheet_safe(table).write_csv(draft / f"{file}.csv", quote_style="non_numeric")
