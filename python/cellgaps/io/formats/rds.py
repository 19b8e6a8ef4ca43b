"""R's .rds and .RData files, read without R."""

from itertools import islice
from pathlib import Path
from typing import Any

import anndata
import pandas as pd

from cellgaps.data.annotated import annotate, named
from cellgaps.errors import InputError
from cellgaps.io.formats.bioconductor import is_experiment, read_experiment
from cellgaps.io.formats.r_values import RValue, read_r_file
from cellgaps.io.formats.seurat import is_seurat, read_seurat
from cellgaps.io.options import ReadOptions
from cellgaps.io.tables.frames import from_pandas
from cellgaps.io.tables.grid import Grid


def read_rds(path: Path, layer: str | None, options: ReadOptions) -> anndata.AnnData:
    objects = read_r_file(path)
    usable = [each for each in objects.values() if is_seurat(each) or is_experiment(each) or _is_table(each)]
    if len(usable) != 1:
        held = ", ".join(
            _described(each) + f" called {name}" * bool(name) for name, each in islice(objects.items(), 10)
        )
        raise InputError(
            f"it holds {held}. It must hold one Seurat object (version 3 or later), SingleCellExperiment, matrix or"
            " data frame: save that alone with saveRDS."
        )
    (saved,) = usable
    if not _is_table(saved):
        options.allow(f"a {saved.kind} object", "assay")
        return (read_seurat if is_seurat(saved) else read_experiment)(saved, options.assay, layer)
    options.allow(f"a {saved.kind} of R", "cells")
    if saved.is_matrix():
        genes, cells = saved.dimnames()
        values: Any = saved.transposed()  # turning it round and back again copies nothing
        grid = Grid(values.T, named(genes, values.shape[1]), named(cells, values.shape[0]))
    else:
        names = saved["row.names"].names()
        first, *_ = saved.elements() or [RValue()]
        grid = from_pandas(saved.table(pd.RangeIndex(len(first.column())) if names is None else names))
    grid = grid.cells_by_genes(options.cells)
    return annotate(grid.values, grid.rows, grid.columns)


def _is_table(saved: RValue) -> bool:
    return saved.is_matrix() or "data.frame" in saved["class"].texts()


def _described(saved: RValue) -> str:
    parts = (f"{name} ({each.kind})" for name, each in saved.items().items())
    return f"a list of {', '.join(islice(parts, 4)) or 'nothing'}" if saved.kind == "list" else f"a {saved.kind}"
