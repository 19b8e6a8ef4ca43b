"""Cells with their depths, which make their values comparable and say how many molecules stand behind them."""

from functools import partial
from pathlib import Path
from typing import NamedTuple, Self, TypeAlias

import numpy as np
import numpy.typing as npt

from cellgaps.data.rows import InMemory
from cellgaps.data.scale import Scale
from cellgaps.data.sparse import Matrix, NativeCsr, to_native, with_values
from cellgaps.running.row_file import RowFile
from cellgaps.running.shards import Shards

Floats: TypeAlias = npt.NDArray[np.float32]
Totals: TypeAlias = npt.NDArray[np.float64]
Rows: TypeAlias = npt.NDArray[np.intp]

TOTAL_WITHOUT_COUNTS = 1e6
"""Values that are no counts, such as FPKM, are compared as parts per million."""
UNKNOWN_DEPTHS = np.empty(0, np.float32), np.empty(0, np.float32)


class NativeCells(NamedTuple):
    rows: NativeCsr
    sizes: Floats
    exposures: Floats


class Cells(NamedTuple):
    """A cell's linear value over its size is a *level*, and a level times its exposure is a number of molecules."""

    measured: Matrix
    scale: Scale
    sizes: Floats
    exposures: Floats

    def take(self, rows: Rows) -> Self:
        return self._replace(measured=self.measured[rows], sizes=self.sizes[rows], exposures=self.exposures[rows])

    @property
    def lengths(self) -> npt.NDArray[np.integer]:
        return np.diff(self.measured.indptr)

    def loaded(self) -> Self:
        return self

    def rows_of(self, span: range) -> Matrix:
        return InMemory(self.measured).read(span)

    def native(self) -> NativeCells:
        return NativeCells(to_native(linear_of(self.scale, self.measured)), self.sizes, self.exposures)


class UnreadCells(NamedTuple):
    """`Cells` whose rows are still in a file."""

    measured: RowFile
    linear: RowFile
    """The values as the core takes them. It reads each some 30 times, so they are converted beforehand."""
    scale: Scale
    sizes: Floats
    exposures: Floats

    @classmethod
    def copied(cls, shards: Shards, scale: Scale, folder: Path) -> Self:
        """Copies the rows into `folder`. The sizes and exposures are left empty."""
        measured = linear = RowFile.write(shards, folder / "measured")
        if not scale.is_linear or measured.dtype != np.float32:
            linear = RowFile.write(shards, folder / "linear", partial(linear_of, scale))
        return cls(measured, linear, scale, *UNKNOWN_DEPTHS)

    def take(self, rows: Rows) -> Self:
        measured = self.measured[rows]
        linear = measured if self.linear is self.measured else self.linear[rows]
        return type(self)(measured, linear, self.scale, self.sizes[rows], self.exposures[rows])

    @property
    def lengths(self) -> npt.NDArray[np.integer]:
        return self.measured.lengths

    def loaded(self) -> Cells:
        return Cells(self.measured.read(), self.scale, self.sizes, self.exposures)

    def rows_of(self, span: range) -> Matrix:
        return self.measured[span.start : span.stop].read()


AnyCells: TypeAlias = Cells | UnreadCells


def linear_of(scale: Scale, block: Matrix) -> Matrix:
    """The block on the linear scale, in single precision."""
    return with_values(block, to_native(with_values(block, scale.to_linear(block.data))).values)


def totals_of(scale: Scale, block: Matrix) -> tuple[Totals, Totals]:
    """Each cell's sum on the linear scale, and in counts if those are known."""
    linear = _row_sums(block, scale.to_linear(block.data))
    if not scale.holds_counts:
        return linear, np.where(linear > 0, TOTAL_WITHOUT_COUNTS, 0)
    return linear, linear if scale.kind == "counts" else _row_sums(block, scale.counts(block).data)


def depths_in_batch(linear: Totals, counted: Totals) -> tuple[Floats, Floats]:
    """The sizes and exposures that bring cells to their median count. The bounds keep sums within single precision."""
    median = float(np.median(counted))
    sizes, exposures = linear / np.clip(median, 1, 1e7), counted / median
    return sizes.clip(1e-30, 1e35).astype(np.float32), exposures.clip(1e-6, 1e6).astype(np.float32)


def _row_sums(block: Matrix, values: npt.NDArray[np.floating]) -> Totals:
    sums, has_entries = np.zeros(block.shape[0]), np.diff(block.indptr) > 0
    sums[has_entries] = np.add.reduceat(values, block.indptr[:-1][has_entries], dtype=np.float64)
    return sums
