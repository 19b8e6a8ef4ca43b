"""Progress bars for long calls."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tqdm import TqdmWarning

with warnings.catch_warnings(action="ignore", category=TqdmWarning):  # no ipywidgets: the text bar serves
    from tqdm.auto import tqdm

Advance = Callable[[int], object]

_asked: ContextVar[bool | None] = ContextVar("progress", default=None)


@contextmanager
def showing(show: bool | None) -> Iterator[None]:
    """Sets what the bars within the block do: show, or not. None leaves it as it was."""
    token = _asked.set(_asked.get() if show is None else show)
    try:
        yield
    finally:
        _asked.reset(token)


@contextmanager
def progress_bar(label: str, total: int, unit: str, *, done: int = 0) -> Iterator[Advance]:
    """Yields a function that advances a bar. By default it shows in a terminal or a notebook, and not in a log."""
    if (show := _asked.get()) is None:
        show = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    manner: dict[str, Any] = {"unit": unit, "unit_scale": unit == "B", "delay": 0.5, "smoothing": 0.05}
    with tqdm(desc=label, total=total, initial=done, disable=not show, **manner) as bar:
        yield bar.update
