"""AnnData's Zarr stores. Zarr reads a missing chunk as zeros, so a half-copied store must be found out here."""

import logging
import math
import re
import warnings
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any, TypeAlias

import anndata
import numpy as np
import numpy.typing as npt

from cellgaps.errors import InputError
from cellgaps.io.formats.h5ad import check_anndata
from cellgaps.io.formats.hdf5 import check_size
from cellgaps.io.watched import bytes_bar

log = logging.getLogger("cellgaps")

Chunk: TypeAlias = tuple[int, ...]

EVERY_CHUNK = "cellgaps-wrote-every-chunk"
"""The attribute of a group in which even the chunks of zeros were written, so that none may be missing."""

_CHUNK_KEY = re.compile(r"(c[./])?\d+([./]\d+)*")
_MOST_VALUES_BY_CHANCE = 100
_MOST_CHANGES_BY_CHANCE = 40


def read_zarr(path: Path) -> anndata.AnnData:
    import zarr

    with warnings.catch_warnings(action="ignore"):  # of old formats, and of repeated names, which we report ourselves
        group = zarr.open_group(path, mode="r")
        check_anndata(group)
        check_size(group)
        check_store(group, path)
        with bytes_bar(path, sum(file.stat().st_size for file in path.rglob("*") if file.is_file())) as advance:

            class Counted(zarr.storage.LocalStore):
                async def get(self, *place: Any, **options: Any) -> Any:
                    advance(len((found := await super().get(*place, **options)) or ()))
                    return found

            return anndata.read_zarr(zarr.open_group(Counted(path, read_only=True), mode="r"))


def check_store(group: Any, folder: Path, *, has_every_chunk: bool = False) -> None:
    """Refuses a store that lacks a part. `folder` is where the `group` lies."""
    members, has_every_chunk = {name: group[name] for name in group}, has_every_chunk or EVERY_CHUNK in group.attrs
    for path in folder.iterdir():
        if path.is_dir() and path.name not in members and path.name[0] not in ".@":
            raise _incomplete(f"{path} lacks its description")
    for name, member in members.items():
        if not hasattr(member, "shape"):
            check_store(member, folder / name, has_every_chunk=has_every_chunk)
            continue
        chunks = _Chunks(member, folder / name)
        for chunk in chunks.missing():
            if has_every_chunk or not _may_be_empty(group, name, chunks, chunk):
                raise _incomplete(f"chunk {'/'.join(map(str, chunk))} of {folder / name} is missing")


class _Chunks:
    """The files of one array."""

    def __init__(self, array: Any, folder: Path) -> None:
        self.array, self.folder, self._shape = array, folder, getattr(array, "shards", None) or array.chunks
        keys = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
        self.stored = {tuple(map(int, re.findall(r"\d+", key))) for key in keys if _CHUNK_KEY.fullmatch(key)}

    def missing(self) -> Iterator[Chunk]:
        counts = (math.ceil(size / max(step, 1)) for size, step in zip(self.array.shape, self._shape, strict=True))
        return (chunk for chunk in product(*map(range, counts)) if chunk and chunk not in self.stored)

    def span(self, chunk: Chunk) -> tuple[slice, ...]:
        return tuple(slice(at * step, (at + 1) * step) for at, step in zip(chunk, self._shape, strict=True))

    def nearest_like(self, chunk: Chunk) -> tuple[npt.NDArray[Any], float] | None:
        """The values of the nearest stored chunk of the same columns, and the size of `chunk` as a share of theirs."""
        if not (alike := [other for other in self.stored if other[1:] == chunk[1:]]):
            return None
        values = self.array[self.span(min(alike, key=lambda other: (abs(other[0] - chunk[0]), other)))]
        return values, len(range(self.array.shape[0])[self.span(chunk)[0]]) / len(values)


def _may_be_empty(group: Any, name: str, chunks: _Chunks, chunk: Chunk) -> bool:
    """Writers leave out a chunk that is all zeros. This tells whether the rest of the store allows for that."""
    array = chunks.array
    if "indptr" in group and "data" in group:
        offsets = group["indptr"][...]
        if name == "indptr":  # it cannot fall, must reach the end, and cannot pile many rows into one
            lengths = np.diff(offsets, append=group["data"].shape[0])
            return bool(lengths[-1] == 0 and ((lengths >= 0) & (lengths <= max(group.attrs["shape"]))).all())
        (entries,) = chunks.span(chunk)
        return name == "indices" and np.diff(offsets.clip(entries.start, entries.stop)).max(initial=0) <= 1
    if name == group.attrs.get("_index") or name == "categories":
        return array.shape == (1,) and name == "categories"
    if not chunks.stored and (chunks.folder / "c").is_dir():  # that folder is made for the first chunk
        return False
    if array.ndim == 1 and array.path.startswith(("obs/", "var/", "raw/var/")):
        return _may_be_blank(group, name, chunks, chunk)
    if array.ndim != 2:
        return True
    if (nearest := chunks.nearest_like(chunk)) is None:
        return bool(chunks.stored) or name != "X" or array.size <= _MOST_VALUES_BY_CHANCE
    # In a dense matrix, genes that have many values in other cells would have some here too.
    values, share = nearest
    return bool(np.count_nonzero(values) * share <= _MOST_VALUES_BY_CHANCE)


def _may_be_blank(group: Any, name: str, chunks: _Chunks, chunk: Chunk) -> bool:
    """Whether a stretch of an annotation may hold only zeros, or its first category, or empty text."""
    if chunks.array.dtype.kind not in "biuf":  # AnnData stores text that repeats as categories
        return chunks.array.size == 1 or ("mask" in group and bool(group["mask"][chunks.span(chunk)].all()))
    nearest = chunks.nearest_like(chunk)
    if name == "codes" and "categories" in group:  # AnnData drops the categories that no cell of a subset has
        if np.setdiff1d(np.arange(group["categories"].size), chunks.array[...]).size:
            return False
    elif nearest is None and name != "mask":
        log.warning("%s stores no values, and is read as zeros: check that the copy is whole", chunks.folder)
    if nearest is None:
        return True
    # A column that keeps changing among the cells nearby would not stand still for a whole chunk.
    values, share = nearest
    is_zero = values == 0
    changes = np.count_nonzero(is_zero[1:] != is_zero[:-1]) if is_zero.any() else len(np.unique(values)) - 1
    return bool(changes * share <= _MOST_CHANGES_BY_CHANCE)


def _incomplete(cause: str) -> InputError:
    return InputError(
        f"it is incomplete, as after an unfinished copy: {cause}. Copy it again."
        " If you are sure that this part is all zeros, open the store with anndata.read_zarr, and pass that."
    )
