"""Runs one command in this process, and prints as JSON its peak memory and the seconds of each of its steps.

    python -m benches.timing.steps impute counts.h5ad -o imputed.h5ad

Only `impute` and `factorize` are split. Whatever they do outside `STEPS` counts as validating and converting.
"""

import builtins
import json
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any

from benches.measure import status_mb

IMPORTING, READING, CONVERTING, COMPUTING, SAVING = "importing", "reading", "converting", "computing", "saving"
STEPS = {
    "cellgaps.io.inputs": {"as_anndata": READING},
    "cellgaps.cogaps.chains": {"Runner.run": COMPUTING},
    "cellgaps.results.factorization": {"Factorization.save": SAVING},
    "cellgaps.sclrtc.blocks": {"Block.finished": CONVERTING, "Block.marked": CONVERTING},
    "cellgaps.jobs.imputing": {"ImputeJob.impute": CONVERTING, "learn": COMPUTING},
    "cellgaps.sclrtc.problem": {"_native.impute_cells": COMPUTING},
    "cellgaps.jobs.stream": {"stream": SAVING, "_Writer.append": SAVING, "_Writer.flush": SAVING},
}


class Clock:
    """Charges each moment to the step that began last. So saving that runs beside computing counts as saving."""

    def __init__(self) -> None:
        self.seconds = defaultdict[str, float](float)
        self._open, self._since = ["other"], time.perf_counter()

    def charging(self, step: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def charged(*arguments: Any, **options: Any) -> Any:
            self._charge()
            self._open.append(step)
            try:
                return function(*arguments, **options)
            finally:
                self._charge()
                self._open.pop()

        return charged

    def _charge(self) -> None:
        now = time.perf_counter()
        self.seconds[self._open[-1]] += now - self._since
        self._since = now


def watch(clock: Clock) -> None:
    """Times every import, and puts the clock on each function of `STEPS` as soon as its module has loaded."""
    waiting, plain_import = dict(STEPS), builtins.__import__

    def import_and_watch(name: str, *arguments: Any, **options: Any) -> Any:
        is_new = name not in sys.modules
        module = (clock.charging(IMPORTING, plain_import) if is_new else plain_import)(name, *arguments, **options)
        for path, step in waiting.pop(name, {}).items() if is_new else ():
            owner, _, function = path.rpartition(".")
            holder = getattr(sys.modules[name], owner) if owner else sys.modules[name]
            setattr(holder, function, clock.charging(step, getattr(holder, function)))
        return module

    builtins.__import__ = import_and_watch


def main() -> None:
    clock = Clock()
    watch(clock)
    from cellgaps.cli import main as command

    with redirect_stdout(sys.stderr):
        if code := clock.charging(CONVERTING, command)():
            raise SystemExit(code)
    print(json.dumps({"peak_mb": status_mb("VmHWM"), "steps": clock.seconds}))


if __name__ == "__main__":
    main()
