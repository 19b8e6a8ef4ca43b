"""AnnData's Zarr stores. Zarr reads a missing chunk as zeros, so a half-copied store must be found out here."""

import math
import re
import warnings
from itertools import product
from pathlib import Path
from typing import Any

import anndata
import numpy as np

from cellgaps.errors import InputError
from cellgaps.io.formats.h5ad import check_anndata
from cellgaps.io.formats.hdf5 import check_size

_CHUNK_KEY = re.compile(r"(c[./])?\d+([./]\d+)*")
_MOST_VALUES_BY_CHANCE = 100


def read_zarr(path: Path) -> anndata.AnnData:
    import zarr

    with warnings.catch_warnings(action="ignore"):  # of old formats, and of repeated names, which we report ourselves
        group = zarr.open_group(path, mode="r")
        check_anndata(group)
        check_size(group)
        check_store(group, path)
        return anndata.read_zarr(group)


def check_store(group: Any, folder: Path) -> None:
    """Refuses a store that lacks a part. `folder` is where the `group` lies."""
    members = {name: group[name] for name in group}
    for path in folder.iterdir():
        if path.is_dir() and path.name not in members and path.name[0] not in ".@":
            raise _incomplete(f"{path} lacks its description")
    for name, member in members.items():
        if not hasattr(member, "shape"):
            check_store(member, folder / name)
            continue
        chunk_shape = getattr(member, "shards", None) or member.chunks
        counts = (math.ceil(size / max(step, 1)) for size, step in zip(member.shape, chunk_shape, strict=True))
        keys = (path.relative_to(folder / name).as_posix() for path in (folder / name).rglob("*") if path.is_file())
        stored = {tuple(map(int, re.findall(r"\d+", key))) for key in keys if _CHUNK_KEY.fullmatch(key)}
        for chunk in product(*map(range, counts)):
            if chunk and chunk not in stored and not _may_be_empty(group, name, chunk, chunk_shape, stored):
                raise _incomplete(f"chunk {'/'.join(map(str, chunk))} of {folder / name} is missing")


def _may_be_empty(
    group: Any, name: str, chunk: tuple[int, ...], chunk_shape: tuple[int, ...], stored: set[tuple[int, ...]]
) -> bool:
    """Writers leave out a chunk that is all zeros. This tells whether the rest of the store allows for that."""
    array = group[name]

    def span(chunk: tuple[int, ...]) -> tuple[slice, ...]:
        return tuple(slice(at * step, (at + 1) * step) for at, step in zip(chunk, chunk_shape, strict=True))

    if "indptr" in group and "data" in group:
        offsets = group["indptr"][...]
        if name == "indptr":  # it cannot fall, must reach the end, and cannot pile many rows into one
            lengths = np.diff(offsets, append=group["data"].shape[0])
            return bool(lengths[-1] == 0 and ((lengths >= 0) & (lengths <= max(group.attrs["shape"]))).all())
        (entries,) = span(chunk)
        return name == "indices" and np.diff(offsets.clip(entries.start, entries.stop)).max(initial=0) <= 1
    if name == group.attrs.get("_index") or name == "categories":
        return array.shape == (1,) and name == "categories"
    if array.ndim != 2:
        return True
    # In a dense matrix, genes that have many values in other cells would have some here too.
    same_genes = (other for other in stored if other[1] == chunk[1])
    neighbour = min(same_genes, key=lambda other: abs(other[0] - chunk[0]), default=None)
    if neighbour is None:
        return bool(stored) or name != "X" or array.size <= _MOST_VALUES_BY_CHANCE
    values = array[span(neighbour)]
    n_rows = len(range(array.shape[0])[span(chunk)[0]])
    return bool(np.count_nonzero(values) * n_rows / len(values) <= _MOST_VALUES_BY_CHANCE)


def _incomplete(cause: str) -> InputError:
    return InputError(
        f"it is incomplete, as after an unfinished copy: {cause}. Copy it again."
        " If you are sure that this part is all zeros, open the store with anndata.read_zarr, and pass that."
    )
