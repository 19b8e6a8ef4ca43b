from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from cellgaps.cogaps.settings import Settings
from cellgaps.inputs import NativeCsr

__version__: str

class Job:
    def __init__(self, threads: int, advance: Callable[[int], object]) -> None: ...

def available_threads() -> int: ...

class Chain:
    sweeps_done: int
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
