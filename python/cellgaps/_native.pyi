from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from cellgaps.cogaps.counts.batches import Batches
from cellgaps.cogaps.posterior import Floats
from cellgaps.cogaps.settings import Settings
from cellgaps.data.sparse import NativeCsr
from cellgaps.running.row_file import RowFile
from cellgaps.sclrtc.depths import NativeCells, UnreadCells
from cellgaps.sclrtc.problem import Problem
from cellgaps.sclrtc.search import Lists
from cellgaps.sclrtc.settings import Settings as ImputeSettings

__version__: str

class Job:
    def __init__(self, threads: int, advance: Callable[[int], object]) -> None: ...

def available_threads() -> int: ...
def gather_rows(file: RowFile, entries: npt.NDArray[np.uint8]) -> None: ...

class Chain:
    units_done: int
    sweeps_per_turn: int
    is_finished: bool
    def __init__(
        self,
        job: Job,
        matrix: NativeCsr,
        weights: npt.NDArray[np.float32] | None,
        fixed: Sequence[npt.NDArray[np.float32] | None],
        settings: Settings,
        seed: int,
    ) -> None: ...
    def advance(self, job: Job, seconds: float) -> None: ...
    def store(self) -> npt.NDArray[np.uint8]: ...
    def restore(self, stored: npt.NDArray[np.uint8]) -> None: ...
    def fit(self, job: Job) -> dict[str, Any]: ...

MAX_BATCH_SPREADS: float

class CountChain:
    UNITS: int
    units_done: int
    is_finished: bool
    def __init__(
        self,
        job: Job,
        matrix: NativeCsr,
        influence: Floats,
        batches: Batches,
        fixed_genes: Floats | None,
        settings: Settings,
        seed: int,
    ) -> None: ...
    def advance(self, job: Job, seconds: float) -> None: ...
    def store(self) -> npt.NDArray[np.uint8]: ...
    def restore(self, stored: npt.NDArray[np.uint8]) -> None: ...
    def fit(self, job: Job) -> dict[str, Any]: ...

def fit_genes(
    job: Job, matrix: NativeCsr, cells: Floats, batches: Batches, fixed: Floats | None
) -> tuple[Floats, Floats, Floats, Floats]: ...
def weigh_cells(
    job: Job, matrix: NativeCsr, influence: Floats, genes: Floats, effects: Floats, batches: Batches
) -> tuple[Floats, Floats, npt.NDArray[np.float64]]: ...

ABSENT: int
NEGLIGIBLE: float

def learn_axes(job: Job, cells: NativeCells, seed: int) -> list[npt.NDArray[np.float32]]: ...
def project_on_axes(
    job: Job, cells: NativeCells, scalings: npt.NDArray[np.float32], loadings: npt.NDArray[np.float32]
) -> npt.NDArray[np.float32]: ...
def find_centres(job: Job, points: Floats) -> Floats: ...
def find_homes(job: Job, points: Floats, centres: Floats) -> npt.NDArray[np.uint32]: ...
def search_lists(
    job: Job, lists: Lists, slots: Sequence[int], count: int, scanned: int
) -> tuple[npt.NDArray[np.uint32], Floats]: ...
def weigh_neighbors(job: Job, members: npt.NDArray[np.uint32], squares: Floats) -> None: ...
def local_means(
    job: Job, cells: NativeCells, members: npt.NDArray[np.uint32], weights: npt.NDArray[np.float32]
) -> npt.NDArray[np.float32]: ...
def paper_members(job: Job, linear: NativeCsr, k: int, p: int) -> npt.NDArray[np.uint32]: ...
def impute_cells(
    job: Job, cells: NativeCells, problem: Problem, span: Sequence[int], receive: Callable[..., None]
) -> None: ...
def impute_from_file(
    job: Job, cells: UnreadCells, problem: Problem, span: Sequence[int], receive: Callable[..., None]
) -> None: ...
def complete_tensor(
    job: Job, rows: npt.NDArray[np.float32], settings: ImputeSettings
) -> tuple[npt.NDArray[np.float32], int, bool]: ...
