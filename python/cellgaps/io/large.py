"""Decides whether a matrix is read into memory, and opens those that are not."""

import logging
import math
import shutil
import tempfile
import warnings
import weakref
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import anndata
import numpy as np
import scipy.sparse as sp

from cellgaps import memory
from cellgaps.data.annotated import ALIGNED, is_on_disk
from cellgaps.data.rows import InDask, InMemory, RowBlocks, Source
from cellgaps.data.sparse import check_matrix, is_stored_by_column, spans_of, to_csr
from cellgaps.errors import InputError
from cellgaps.io.atomic import scratch_folder
from cellgaps.io.files import is_zarr, suffix_of
from cellgaps.io.formats.h5ad import check_anndata
from cellgaps.io.formats.hdf5 import arrays_in, check_size, open_hdf5
from cellgaps.io.formats.zarr import check_store
from cellgaps.io.on_disk import OnDisk
from cellgaps.io.signals import sigterm_as_exit
from cellgaps.io.stores import append_rows
from cellgaps.progress import progress_bar

log = logging.getLogger("cellgaps")

COPIES_TO_WORK = 4
"""A job on a matrix in memory needs up to this many times its size."""
QUICKLY_READ_BYTES = 2**28
"""A larger file is read by blocks, so that a bar can show and Ctrl-C can stop it."""
ENTRIES_PER_BUCKET = 2**22
_BYTES_PER_TEXT = 280
"""While it is read, a name is held as bytes and as text, and is entered in a table."""


def open_large(path: Path) -> anndata.AnnData | None:
    """Opens a large .h5ad file or Zarr store, with X, the layers and raw's X left on disk. Otherwise returns None."""
    with warnings.catch_warnings(action="ignore"):  # of old formats, and of repeated names, which we report ourselves
        if is_zarr(path):
            import zarr

            root: Any = zarr.open_group(path.absolute(), mode="r")
        elif suffix_of(path) == ".h5ad":
            root = open_hdf5(path.absolute())
        else:
            return None
        if root.attrs.get("encoding-type") != "anndata":  # as before 2022; such a file is read whole
            return None
        check_anndata(root)
        matrices = {
            name: array for name, array in arrays_in(root) if (name + "/").startswith(("X/", "layers/", "raw/X/"))
        }
        n_bytes = sum(map(_n_bytes, matrices.values()))
        if n_bytes < QUICKLY_READ_BYTES and _is_worth_holding(n_bytes):
            return None
        check_size(root, but=tuple(matrices))
        n_texts = sum(math.prod(array.shape) for _, array in arrays_in(root["obs"]) if array.dtype.kind in "OTU")
        memory.require_memory(_BYTES_PER_TEXT * n_texts, "reading the names and notes of its cells")
        if path.is_dir():
            check_store(root, path)
        parts = {name: anndata.io.read_elem(root[name]) for name in ("obs", "var", "uns", *ALIGNED) if name in root}
        layers = {name: _handle(root["layers"][name]) for name in root.get("layers", ())}
        if "raw/X" in root:
            parts["raw"] = {name: anndata.io.read_elem(root["raw"][name]) for name in root["raw"] if name != "X"}
            parts["raw"]["X"] = _handle(root["raw/X"])
        return anndata.AnnData(_handle(root["X"]) if "X" in root else None, layers=layers, **parts)


def source_of(matrix: Any) -> Source:
    """Any matrix as a source of rows. One that is on disk or in Dask stays there, unless it is worth holding."""
    check_matrix(matrix)
    is_dask = hasattr(matrix, "dask")
    if not (is_dask or is_on_disk(matrix)) or 0 in matrix.shape:
        return InMemory(to_csr(matrix))
    n_bytes = _n_bytes(matrix) if not hasattr(matrix, "group") else 8 * matrix.group["data"].shape[0]
    if is_stored_by_column(matrix):
        return InMemory(to_csr(matrix)) if memory.has_room(COPIES_TO_WORK * n_bytes) else _by_rows(matrix)
    source = InDask(matrix) if is_dask else OnDisk(getattr(matrix, "group", matrix))
    return InMemory(RowBlocks.of(source).whole()) if _is_worth_holding(n_bytes) else source


def _is_worth_holding(n_bytes: float) -> bool:
    return not memory.budget().has_workers and memory.has_room(COPIES_TO_WORK * n_bytes)


def _n_bytes(array: Any) -> int:
    return int(math.prod(array.shape or ()) * array.dtype.itemsize)


def _handle(stored: Any) -> Any:
    return stored if hasattr(stored, "shape") else anndata.io.sparse_dataset(stored)


def _by_rows(matrix: Any) -> OnDisk:
    """Copies a matrix that is stored by column to a temporary file of rows, which lasts as long as the result."""
    with ExitStack() as stack, sigterm_as_exit():
        folder = stack.enter_context(scratch_folder(Path(tempfile.gettempdir(), "rows")))
        log.info("the matrix is stored by column: copying it by rows to %s", folder)
        _sort_by_cell(matrix, folder / "rows.h5")
        rows = OnDisk(stack.enter_context(open_hdf5(folder / "rows.h5"))["X"])
        weakref.finalize(rows, stack.pop_all().close)
    return rows


def _sort_by_cell(matrix: Any, path: Path) -> None:
    """Deals the entries into a file for each run of cells, and then sorts each of those in memory."""
    n_cells, n_genes = matrix.shape
    n_entries = matrix.group["data"].shape[0] if hasattr(matrix, "group") else n_cells * n_genes // 8
    entry = np.dtype([("cell", "i4"), ("gene", "i4"), ("value", "f8" if matrix.dtype.itemsize > 4 else "f4")])
    if (needed := n_entries * entry.itemsize) > shutil.disk_usage(path.parent).free:
        raise InputError(
            f"the matrix is stored by column and does not fit in memory. Copying it by rows needs {memory.size(needed)}"
            f" in {tempfile.gettempdir()}, which has less: set TMPDIR to a folder with room."
        )
    starts = range(0, n_cells, max(n_cells * ENTRIES_PER_BUCKET // max(n_entries, 1), 1))
    with progress_bar("sorting by cell", n_genes + len(starts), "step") as advance:
        for genes in spans_of(matrix, 1):
            slab = to_csr(matrix[:, genes])
            found = slab.tocoo()
            entries = np.rec.fromarrays([found.row, found.col + genes.start, found.data], dtype=entry)
            for start, part in zip(starts, np.split(entries, slab.indptr[starts[1:]]), strict=True):
                with path.with_name(str(start)).open("ab") as bucket:
                    bucket.write(part.tobytes())
            advance(slab.shape[1])
        for start in starts:
            held, shape = np.fromfile(path.with_name(str(start)), entry), (min(starts.step, n_cells - start), n_genes)
            append_rows(path, {"X": sp.csr_matrix((held["value"], (held["cell"] - start, held["gene"])), shape=shape)})
            path.with_name(str(start)).unlink()
            advance(1)
