"""Joins several samples into one matrix, with each cell's sample in `obs`."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any, TypeAlias

import anndata
import numpy as np
import pandas as pd

from cellgaps.data.annotated import annotate, annotations_of, layers_of, matrix_of
from cellgaps.data.judgement import judge
from cellgaps.data.names import Names, are_real, as_names, some
from cellgaps.data.rows import InMemory, RowBlocks
from cellgaps.data.sparse import Matrix, stacked
from cellgaps.errors import InputError
from cellgaps.io.files import FilePath, as_path, reading
from cellgaps.io.pipelines import USUAL_NAME

log = logging.getLogger("cellgaps")

Samples: TypeAlias = Sequence[FilePath] | Mapping[str, FilePath]

_SUFFIXES = re.compile(r"(\.tar)?(\.[a-z][a-z\d]{1,6})?(\.(gz|bz2|xz|zst))?$", re.IGNORECASE)
_FEWEST_SHARED = 0.1


def read_samples(paths: Samples, layer: str | None, open_file: Callable[[Path], anndata.AnnData]) -> anndata.AnnData:
    """X is the `layer` of each sample. The result has it under that name too, so that callers can take it as usual."""
    files = [as_path(path) for path in (paths.values() if isinstance(paths, Mapping) else paths)]
    if repeated := [file for file, count in Counter(map(Path.resolve, files)).items() if count > 1]:
        raise InputError(f"each sample must be given once, but these are repeated: {some(repeated)}")
    samples: dict[str, anndata.AnnData] = {}
    for name, file in zip(map(str, paths) if isinstance(paths, Mapping) else sample_names(files), files, strict=True):
        with reading(file) as path:
            data = open_file(path)
            matrix, samples[name] = matrix_of(data, layer), annotations_of(data, layer)
            samples[name].X = matrix
    _refuse_mixed_scales(samples, layer)
    columns = _shared_genes(samples)
    first = next(iter(samples))
    var = samples[first].var.iloc[columns[first]]
    for name, at in columns.items():  # what the samples say differently about a gene is dropped
        var = var[[key for key in var if _has_column(samples[name].var.iloc[at], var[key])]]

    def joined(key: str | None) -> Matrix:
        blocks = (matrix_of(samples[name], key)[:, at].sorted_indices() for name, at in columns.items())
        return stacked(blocks, len(var))

    shared = [key for key in layers_of(samples[first]) if all(key in data.layers for data in samples.values())]
    matrix, layers = joined(None), {key: joined(key) for key in shared if key != layer}
    return annotate(matrix, _joined_obs(samples), var, layers=layers | ({layer: matrix} if layer else {}))


def sample_names(files: list[Path]) -> list[str]:
    """The parts of the paths that tell them apart: `day1` for `runs/day1/outs/filtered_feature_bc_matrix`."""
    whole = [[*file.absolute().parts[1:]] for file in files]
    stems = [
        [*parts[:-1], parts[-1] if file.is_dir() and file.suffix != ".zarr" else _SUFFIXES.sub("", parts[-1])]
        for parts, file in zip(whole, files, strict=True)
    ]
    telling = [[short for part in parts if (short := USUAL_NAME.sub("", part))] for parts in stems]
    for candidates in (telling, stems, whole):
        for depth in range(1, max(map(len, candidates)) + 1):
            ends = [([""] * depth + parts)[-depth:] for parts in candidates]
            differ = [at for at in range(depth) if len({end[at] for end in ends}) > 1 or len(ends) == 1]
            names = ["_".join(filter(None, (end[at] for at in differ))) for end in ends]
            if len(set(names)) == len(names) and all(names):
                return names
    return list(map(str, files))


def _refuse_mixed_scales(samples: dict[str, anndata.AnnData], layer: str | None) -> None:
    scales = {}
    for name, data in samples.items():
        with suppress(InputError):  # what is unclear in one sample is judged, or stated, for the whole
            if data.X.nnz and data.X.data.min() > 0 and np.isfinite(data.X.data.max()):
                scales[name] = judge(RowBlocks.of(InMemory(data.X)), "auto", data.uns, layer)
    known = {(scale.kind, scale.base): name for name, scale in scales.items() if scale.kind != "other"}
    if len({kind for kind, _ in known}) > 1 or len({base for _, base in known} - {None}) > 1:
        found = ", and ".join(f"{name!r} holds {scales[name]}" for name in known.values())
        raise InputError(f"the samples are on different scales: {found}. Give the counts of each.")


def _shared_genes(samples: dict[str, anndata.AnnData]) -> dict[str, np.ndarray]:
    """For each sample, the positions of the genes that all have. One that a sample lacks is unknown there, not zero."""
    keys = _keys({name: data.var for name, data in samples.items()})
    shared = reduce(lambda so_far, more: so_far[so_far.isin(more)], (each.dropna() for each in keys.values()))
    if len(shared) < max(_FEWEST_SHARED * min(map(len, keys.values())), 1):
        examples = "; ".join(f"{name!r} has {some(data.var_names)}" for name, data in list(samples.items())[:4])
        raise InputError(f"the samples share only {len(shared):,} genes, so they may name them differently: {examples}")
    lost = [name for sample, each in keys.items() for name in samples[sample].var_names[~each.isin(shared)]]
    if lost := list(dict.fromkeys(lost)):
        log.warning("left out %d genes that not every sample has, and kept %d: %s", len(lost), len(shared), some(lost))
    return {
        name: pd.Series(np.arange(len(each)), each)[each.notna()].loc[shared].to_numpy() for name, each in keys.items()
    }


def _keys(tables: dict[str, pd.DataFrame]) -> dict[str, Names]:
    """What each gene is matched by. That is its name, unless a sample repeats the name: then it is its ID, or None."""
    first, *others = tables.values()
    has_ids = all("gene_ids" in table for table in tables.values())

    def is_like_first(table: pd.DataFrame) -> bool:
        return table.index.equals(first.index) and (not has_ids or _has_column(table, first["gene_ids"]))

    if all(map(is_like_first, others)):
        return {name: table.index for name, table in tables.items()}
    if nameless := [name for name, table in tables.items() if not are_real(table.index)]:
        raise InputError(f"the genes of {some(nameless)} have no names, so they cannot be matched with the others'")
    # Reading has made the repeats of NAME into NAME-1, NAME-2 and so on.
    repeated = {name for table in tables.values() for name in table.index if f"{name}-1" in table.index}
    keys = {}
    for sample, table in tables.items():
        is_repeat = table.index.isin(repeated) | table.index.str.replace(r"-\d+$", "", regex=True).isin(repeated)
        ids: Any = "ID " + as_names(table["gene_ids"]) if has_ids else None
        each = pd.Index(np.where(is_repeat, ids, table.index))
        keys[sample] = each.where(~each.duplicated(keep=False), None)
    return keys


def _has_column(table: pd.DataFrame, column: "pd.Series[Any]") -> bool:
    return column.name in table and list(map(str, table[column.name])) == list(map(str, column))


def _joined_obs(samples: dict[str, anndata.AnnData]) -> pd.DataFrame:
    obs: pd.DataFrame = pd.concat([data.obs.rename(columns={"sample": "sample_in_file"}) for data in samples.values()])
    codes = np.repeat(np.arange(len(samples)), [data.n_obs for data in samples.values()])
    obs["sample"] = pd.Categorical.from_codes(codes, as_names(samples))
    if not obs.index.is_unique:
        log.info("barcodes recur between samples, so each cell is now called SAMPLE_BARCODE")
        obs.index = as_names(f"{sample}_{barcode}" for barcode, sample in obs["sample"].items())
    return obs
