"""Progress bars for long calls."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import TqdmWarning

with warnings.catch_warnings(action="ignore", category=TqdmWarning):  # no ipywidgets: the text bar serves
    from tqdm.auto import tqdm

Advance = Callable[[int], object]


@contextmanager
def progress_bar(show: bool | None, label: str, total: int, unit: str, *, done: int = 0) -> Iterator[Advance]:
    """Yields a function that advances a bar. `show=None` draws it in a terminal or a notebook, and not in a log."""
    if show is None:
        show = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    with tqdm(desc=label, total=total, initial=done, unit=unit, disable=not show, delay=0.5, smoothing=0.05) as bar:
        yield bar.update
