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
from pathlib import Path
from typing import Any

import cellgaps
from benches.measure import status_mb

_PACKAGE = Path(cellgaps.__file__).parents[1]
IMPORTING, READING, CONVERTING, COMPUTING, SAVING = "importing", "reading", "converting", "computing", "saving"
STEPS = {
    "cellgaps.cli.arguments": {"read_input": READING},
    "cellgaps.data.expression": {"judge": CONVERTING},
    "cellgaps.cogaps.prepare": {"count_problem": COMPUTING},
    "cellgaps.patterns.fitting": {"_sample": COMPUTING, "from_data": COMPUTING},
    "cellgaps.results.factorization": {"Factorization.save": SAVING},
    "cellgaps.jobs.imputing": {"ImputeJob.impute": CONVERTING, "learn": COMPUTING},
    "cellgaps.sclrtc.problem": {"_native.impute_cells": COMPUTING, "_native.impute_from_file": COMPUTING},
    "cellgaps.sclrtc.rows": {"ImputedRows.finished": CONVERTING, "ImputedRows.summary": CONVERTING},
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
    if gone := [name for name in STEPS if not (_PACKAGE / name.replace(".", "/")).with_suffix(".py").exists()]:
        raise SystemExit(f"STEPS names modules that do not exist: {gone}")
    clock = Clock()
    watch(clock)
    from cellgaps.cli import main as command

    with redirect_stdout(sys.stderr):
        if code := clock.charging(CONVERTING, command)():
            raise SystemExit(code)
    print(json.dumps({"peak_mb": status_mb("VmHWM"), "cpu_seconds": time.process_time(), "steps": clock.seconds}))


if __name__ == "__main__":
    main()
