"""Any matrix as canonical CSR, without changing the original or making it dense."""

from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import scipy.sparse as sp

from cellgaps.errors import InputError
from cellgaps.io.limits import require_memory

Matrix: TypeAlias = "sp.csr_matrix[Any]"

_BLOCK_ENTRIES = 2**20
_EXACT_IN_FLOAT32 = 2**24


def to_csr(matrix: Any) -> Matrix:
    """CSR with sorted, distinct columns and no stored zeros, in float32 unless that would change a value.

    `matrix` is sparse or dense, and in memory, on disk or in Dask. If it is such a CSR already, its memory is shared.
    """
    if len(matrix.shape) != 2:
        raise InputError(f"the matrix must have two dimensions, cells x genes, not the shape {tuple(matrix.shape)}")
    if np.dtype(matrix.dtype).kind not in "biuf":
        raise InputError(f"the matrix must hold real numbers, not values of type {matrix.dtype}")
    if hasattr(matrix, "to_memory"):
        matrix = matrix.to_memory()
    if sp.issparse(matrix):
        return _from_sparse(matrix)
    return stacked([_from_block(block) for block in _row_blocks(matrix)], matrix.shape[1])


def stacked(blocks: list[Matrix], n_columns: int) -> Matrix:
    if len(blocks) <= 1:
        return blocks[0] if blocks else sp.csr_matrix(np.zeros((0, n_columns), np.float32))
    require_memory(sum(block.data.nbytes + block.indices.nbytes for block in blocks), "holding the matrix")
    return sp.csr_matrix(sp.vstack(blocks, format="csr"))


def _row_blocks(matrix: Any) -> Iterator[Any]:
    n_rows, n_columns = matrix.shape
    if hasattr(matrix, "dask"):
        for start, stop in pairwise(accumulate(matrix.chunks[0], initial=0)):
            yield matrix[start:stop].compute()
        return
    chunk = (getattr(matrix, "chunks", None) or (1,))[0]  # a compressed chunk is best decoded once
    step = max(_BLOCK_ENTRIES // max(n_columns, 1) // chunk, 1) * chunk
    if chunk > 1:
        require_memory(min(step, n_rows) * n_columns * (matrix.dtype.itemsize + 1), "reading a chunk of the matrix")
    for start in range(0, n_rows, step):
        yield matrix[start : start + step]


def _from_block(block: Any) -> Matrix:
    if sp.issparse(block):
        return _from_sparse(block)
    if np.ma.is_masked(block):
        block = block.astype(np.float64).filled(np.nan)
    dense = np.ascontiguousarray(block)
    n_rows, n_columns = dense.shape
    entries = np.flatnonzero(dense != 0)
    row_starts = np.arange(n_rows + 1) * n_columns
    offsets = np.searchsorted(entries, row_starts)
    values = _as_floats(dense.ravel()[entries])
    entries -= np.repeat(row_starts[:-1], np.diff(offsets))
    return sp.csr_matrix((values, entries, offsets), shape=dense.shape)


def _from_sparse(matrix: Any) -> Matrix:
    # SciPy tidies a matrix in place and caches what it found, so it is only handed new wrappers of the arrays.
    try:
        if matrix.format in ("csr", "csc"):
            kind: Any = sp.csr_matrix if matrix.format == "csr" else sp.csc_matrix
            wrapper = kind((_as_floats(matrix.data), matrix.indices, matrix.indptr), shape=matrix.shape)
            wrapper.check_format(full_check=True)
        else:
            entries = matrix.tocoo(copy=False)
            wrapper = sp.coo_matrix((_as_floats(entries.data), (entries.row, entries.col)), shape=matrix.shape)
    except ValueError as error:
        raise InputError(f"the sparse matrix is damaged: {error}") from error
    csr: Matrix = wrapper.tocsr()
    if not csr.has_canonical_format or not csr.data.all():
        if csr is wrapper:
            csr = csr.copy()
        csr.sum_duplicates()
        csr.eliminate_zeros()
    return csr


def _as_floats(values: npt.NDArray[Any]) -> npt.NDArray[np.floating[Any]]:
    wide = values.itemsize > 4 if values.dtype.kind == "f" else values.max(initial=0) > np.int32(_EXACT_IN_FLOAT32)
    return np.asarray(values, np.float64 if wide else np.float32)
