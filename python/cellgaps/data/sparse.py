"""Any matrix as canonical CSR, without changing the original or making it dense."""

from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt
import scipy.sparse as sp

from cellgaps.errors import InputError
from cellgaps.memory import require_memory

Matrix: TypeAlias = "sp.csr_matrix[Any]"

_BLOCK_ENTRIES = 2**20
_SPARSE_BLOCK_ENTRIES = 2**25  # most of them zeros
_CACHED_VALUES = 2**18
_EXACT_IN_FLOAT32 = 2**24


class NativeCsr(NamedTuple):
    """A CSR matrix in the types that the Rust core borrows."""

    offsets: npt.NDArray[np.uint64]
    columns: npt.NDArray[np.uint32]
    values: npt.NDArray[np.float32]
    n_columns: int


def to_native(matrix: Matrix) -> NativeCsr:
    columns = np.ascontiguousarray(matrix.indices, np.int32).view(np.uint32)
    values = np.ascontiguousarray(matrix.data, np.float32)
    if matrix.dtype == np.float64 and not values.all():  # what was observed must not round to a stored zero
        values[(values == 0) & (matrix.data > 0)] = np.finfo(np.float32).smallest_subnormal
    return NativeCsr(matrix.indptr.astype(np.uint64), columns, values, matrix.shape[1])


def check_matrix(matrix: Any) -> None:
    if len(matrix.shape) != 2:
        raise InputError(f"the matrix must have two dimensions, cells x genes, not the shape {tuple(matrix.shape)}")
    if np.dtype(matrix.dtype).kind not in "biuf":
        raise InputError(f"the matrix must hold real numbers, not values of type {matrix.dtype}")


def to_csr(matrix: Any) -> Matrix:
    """CSR with sorted, distinct columns and no stored zeros, in float32 unless that would change a value.

    `matrix` is sparse or dense, and in memory, on disk or in Dask. If it is such a CSR already, its memory is shared.
    """
    check_matrix(matrix)
    if sp.issparse(matrix):
        return _from_sparse(matrix)
    n_rows, n_columns = matrix.shape
    if is_stored_by_column(matrix):
        return stacked((_from_block(matrix[:, span]).T.tocsr() for span in spans_of(matrix, 1)), n_rows).T.tocsr()
    return stacked((_from_block(matrix[span]) for span in spans_of(matrix, 0)), n_columns)


class Stack:
    """Joins blocks, one below another. Each is copied as it comes, so that the matrix is never in memory twice."""

    def __init__(self, n_columns: int, n_expected: int = 0) -> None:
        """Room for the expected number of values is made at once, which is several times as quick as growing it."""
        if n_expected:
            require_memory(8 * n_expected, "holding the matrix")
        self._values: npt.NDArray[Any] = np.empty(n_expected, np.float32)
        self._columns, self._offsets = np.empty(n_expected, np.int32), [np.zeros(1, np.int64)]
        self._n_columns, self._filled = n_columns, 0

    def append(self, block: Matrix) -> None:
        start, end = self._filled, self._filled + block.nnz
        if (kind := np.result_type(self._values, block.dtype)) != self._values.dtype:
            self._values, narrower = np.empty(len(self._values), kind), self._values
            self._values[:start] = narrower[:start]
        if end > (held := len(self._values)):
            size = max(end, held * 9 // 8)
            require_memory((size - held) * (self._values.itemsize + 4), "holding more of the matrix")
            self._resize(size)
        self._values[start:end], self._columns[start:end] = block.data, block.indices
        self._offsets.append(block.indptr[1:] + np.int64(start))
        self._filled = end

    def matrix(self) -> Matrix:
        """Call this last, since the matrix takes over the stack's memory."""
        self._resize(self._filled)
        starts = np.concatenate(self._offsets)
        return sp.csr_matrix((self._values, self._columns, starts), shape=(len(starts) - 1, self._n_columns))

    def _resize(self, size: int) -> None:
        self._values.resize(size, refcheck=False)
        self._columns.resize(size, refcheck=False)


def stacked(blocks: Iterable[Matrix], n_columns: int, n_expected: int = 0) -> Matrix:
    stack = Stack(n_columns, n_expected)
    for block in blocks:
        stack.append(block)
    return stack.matrix()


def with_values(matrix: Matrix, values: npt.NDArray[Any]) -> Matrix:
    """Other values at the same places. The result shares its indices with `matrix`."""
    return sp.csr_matrix((values, matrix.indices, matrix.indptr), shape=matrix.shape)


def cell_totals(matrix: Matrix) -> npt.NDArray[np.float64]:
    """Summed in float32, so that the same values give the same bits in either precision."""
    return np.asarray(with_values(matrix, np.asarray(matrix.data, np.float32)).sum(axis=1), np.float64).ravel()


def scaled_to(matrix: Matrix, total: float) -> Matrix:
    """Every cell that is not empty scaled to this total, in float32."""
    totals = cell_totals(matrix)
    values = np.repeat((total / np.where(totals > 0, totals, total)).astype(np.float32), np.diff(matrix.indptr))
    values *= matrix.data
    return with_values(matrix, values)


def is_whole(matrix: Matrix) -> bool:
    chunks = (matrix.data[start : start + _CACHED_VALUES] for start in range(0, matrix.nnz, _CACHED_VALUES))
    return all(np.array_equal(chunk, np.rint(chunk)) for chunk in chunks)


def is_stored_by_column(matrix: Any) -> bool:
    if hasattr(matrix, "dask"):
        return bool(matrix.numblocks[0] < matrix.numblocks[1])
    return getattr(matrix, "format", None) == "csc"


def spans_of(matrix: Any, axis: int) -> list[slice]:
    """Runs of rows or of columns, each of which is small enough to hold as it is stored."""
    if hasattr(matrix, "dask"):
        return [slice(start, stop) for start, stop in pairwise(accumulate(matrix.chunks[axis], initial=0))]
    length, width = matrix.shape[axis], max(matrix.shape[1 - axis], 1)
    entries = _SPARSE_BLOCK_ENTRIES if hasattr(matrix, "format") else _BLOCK_ENTRIES
    chunk = (getattr(matrix, "chunks", None) or (1,))[0]  # a compressed chunk is best decoded once
    step = max(entries // width // chunk, 1) * chunk
    if chunk > 1:
        require_memory(min(step, length) * width * (matrix.dtype.itemsize + 1), "reading a chunk of the matrix")
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def _from_block(block: Any) -> Matrix:
    if hasattr(block, "dask"):
        block = block.compute()
    if sp.issparse(block):
        return _from_sparse(block)
    if np.ma.is_masked(block):
        block = block.astype(np.float64).filled(np.nan)
    dense = np.ascontiguousarray(block)
    entries = np.flatnonzero(dense != 0)
    return from_entries(_as_floats(dense.ravel()[entries]), entries, dense.shape)


def from_entries(values: npt.NDArray[Any], entries: npt.NDArray[np.intp], shape: tuple[int, int]) -> Matrix:
    """`entries` are the rising positions of the `values`, counted along each row in turn."""
    row_starts = np.arange(shape[0] + 1) * shape[1]
    offsets = np.searchsorted(entries, row_starts)
    return sp.csr_matrix((values, entries - np.repeat(row_starts[:-1], np.diff(offsets)), offsets), shape=shape)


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
            if (wrapper.row[1:] >= wrapper.row[:-1]).all():  # as in Cell Ranger's files, so nothing needs sorting
                offsets = np.searchsorted(wrapper.row, np.arange(matrix.shape[0] + 1, dtype=wrapper.row.dtype))
                wrapper = sp.csr_matrix((wrapper.data, wrapper.col, offsets), shape=matrix.shape)
    except ValueError as error:
        raise InputError(f"the sparse matrix is damaged: {error}") from error
    csr: Matrix = wrapper.tocsr()
    has_zeros = not (csr.data.min(initial=1) > 0 or csr.data.all())  # the first test is several times as quick
    if has_zeros or not csr.has_canonical_format:
        if csr is wrapper:
            csr = csr.copy()
        csr.sum_duplicates()
        csr.eliminate_zeros()
    return csr


def _as_floats(values: npt.NDArray[Any]) -> npt.NDArray[np.floating[Any]]:
    wide = values.itemsize > 4 if values.dtype.kind == "f" else values.max(initial=0) > np.int32(_EXACT_IN_FLOAT32)
    return np.asarray(values, np.float64 if wide else np.float32)
