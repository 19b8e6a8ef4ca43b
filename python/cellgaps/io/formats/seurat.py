"""Seurat objects of versions 3 to 5."""

import logging
from functools import reduce
from typing import NamedTuple

import anndata
import numpy as np
import pandas as pd

from cellgaps.data.annotated import annotate
from cellgaps.data.names import Names, some
from cellgaps.data.sparse import Matrix, stacked
from cellgaps.errors import InputError
from cellgaps.io.formats.r_values import RValue

log = logging.getLogger("cellgaps")


class _Layer(NamedTuple):
    """Genes are the rows of its `values`."""

    values: RValue
    cells: Names
    genes: Names


def is_seurat(saved: RValue) -> bool:
    return bool(saved["assays"] and saved["active.assay"])


def read_seurat(saved: RValue, assay: str | None, layer: str | None) -> anndata.AnnData:
    """X is the counts of the RNA assay, because the active one often holds integrated values."""
    assays = saved["assays"].items()
    assay = assay or ("RNA" if "RNA" in assays else saved["active.assay"].texts()[0])
    if assay not in assays:
        raise InputError(f"there is no assay {assay!r}; the assays are: {some(assays, 20)}")
    all_cells, all_genes, layers = _layers(assays[assay])
    main = next((name for name in (layer, "counts", "data") if name in layers), None)
    if main is None:
        raise InputError(f"the assay {assay!r} has no counts: choose a layer (--layer) from {some(layers, 20)}")
    log.info("taking %r of the assay %r", main, assay)
    cells, genes = _covered(layers[main], all_cells)
    if lost := len(reduce(pd.Index.union, (part.genes for part in layers[main]))) - len(genes):
        log.warning("left out %d genes that not every one of the split layers has, and kept %d", lost, len(genes))
    matrices = {main: _joined(layers[main], cells, genes)}
    for name, parts in layers.items():
        has_all = sum(part.cells.isin(cells).sum() for part in parts) == len(cells)
        if name != main and has_all and all(part.values.is_matrix() and genes.isin(part.genes).all() for part in parts):
            matrix = _joined(parts, cells, genes)
            # Until they are normalised, Seurat 4 keeps the counts as data too.
            if not np.array_equal(matrix.data, matrices[main].data) or name != "data":
                matrices[name] = matrix
    var = (assays[assay]["meta.features"] or assays[assay]["meta.data"]).table(all_genes)
    data = annotate(
        matrices[main] if layer == main else matrices.pop(main), _obs(saved, cells), _rows(var, genes), layers=matrices
    )
    for name, reduction in saved["reductions"].items().items():
        embedding, (rows, _) = reduction["cell.embeddings"].dense(), reduction["cell.embeddings"].dimnames()
        if embedding is not None and rows is not None and rows.is_unique and cells.isin(rows).all():
            data.obsm[f"X_{name}"] = embedding[rows.get_indexer(cells)]
    return data


def _layers(assay: RValue) -> tuple[Names, Names, dict[str, list[_Layer]]]:
    """Returns the assay's cells and genes, and the parts of each layer, such as Seurat 5's counts.a and counts.b."""
    layers: dict[str, list[_Layer]] = {}
    if not assay["layers"]:
        for name in ("counts", "data", "scale.data"):
            genes, cells = assay[name].dimnames()
            if genes is not None and cells is not None and len(genes):
                layers[name] = [_Layer(assay[name], cells, genes)]
        if not layers:
            raise InputError(f"its assay is a {assay.kind} without a named matrix")
        (whole,) = layers.get("data") or next(iter(layers.values()))
        return whole.cells, whole.genes, layers
    (cells, has_cell), (genes, has_gene) = _members(assay["cells"]), _members(assay["features"])
    stored = assay["layers"].items()
    for name, values in stored.items():
        stem = next((stem for stem in ("counts", "data", "scale.data") if name.startswith(f"{stem}.")), name)
        layers.setdefault(name if stem in stored else stem, []).append(
            _Layer(values, cells[has_cell[name]], genes[has_gene[name]])
        )
    return cells, genes, layers


def _members(logical_map: RValue) -> tuple[Names, dict[str, np.ndarray]]:
    """The names of the cells or genes, and for each layer which of them it has."""
    names, layers = logical_map.dimnames()
    if names is None or layers is None:
        raise InputError("its assay does not name its cells and genes")
    return names, dict(zip(layers, logical_map.dense().T.astype(np.bool_), strict=True))


def _covered(parts: list[_Layer], all_cells: Names) -> tuple[Names, Names]:
    """The cells of any part, and the genes of every part. A gene that a part lacks is unknown there, not zero."""
    if len(parts) == 1:
        return parts[0].cells, parts[0].genes
    cells = parts[0].cells.append([part.cells for part in parts[1:]])
    if not cells.is_unique:
        raise InputError(f"several of its split layers hold the cells {some(cells[cells.duplicated()])}")
    genes = reduce(lambda so_far, more: so_far[so_far.isin(more)], (part.genes for part in parts))
    return all_cells[all_cells.isin(cells)], genes


def _joined(parts: list[_Layer], cells: Names, genes: Names) -> Matrix:
    def with_genes(part: _Layer) -> Matrix:
        matrix = part.values.transposed()
        if matrix.shape != (len(part.cells), len(part.genes)):
            raise InputError(f"a layer has the shape {matrix.shape[::-1]}, which its names do not fit")
        return matrix if part.genes.equals(genes) else matrix[:, part.genes.get_indexer(genes)].sorted_indices()

    matrix = with_genes(parts[0]) if len(parts) == 1 else stacked(map(with_genes, parts), len(genes))
    order = parts[0].cells.append([part.cells for part in parts[1:]])
    return matrix if order.equals(cells) else matrix[order.get_indexer(cells)]


def _obs(saved: RValue, cells: Names) -> pd.DataFrame:
    names = saved["meta.data"]["row.names"].names()
    obs = _rows(saved["meta.data"].table(cells if names is None else names), cells)
    identities, names = saved["active.ident"], saved["active.ident"]["names"].names()
    if names is not None and "ident" not in obs:
        obs["ident"] = _rows(pd.DataFrame({"ident": identities.column()}, names), cells)["ident"].array
    return obs


def _rows(table: pd.DataFrame, names: Names) -> pd.DataFrame:
    return table if table.index.equals(names) else table.reindex(names)
