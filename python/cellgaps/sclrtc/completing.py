"""Imputes all the cells of a problem, here or on workers, and keeps the finished ones in the checkpoint."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self, cast

import numpy as np

from cellgaps import _native
from cellgaps.memory import has_room, require_memory
from cellgaps.running.checkpoint import Checkpoint
from cellgaps.running.crew import Crew
from cellgaps.running.execution import Execution
from cellgaps.running.journal import load_block, save_block
from cellgaps.running.tasks import Call
from cellgaps.sclrtc.problem import PARTS_PER_TASK, VALUES_PER_PART, Problem, complete_cells
from cellgaps.sclrtc.rows import ImputedRows, Summary

_BYTES_PER_VALUE = 24
"""For the rows of a part on their way to a worker, and for its result."""
_BYTES_PER_THREAD_ENTRY = 128 * 56
"""A thread works on 128 cells, whose entries are copied a few times on their way out."""
_BYTES_TO_RECEIVE = 10**8


class Finished(NamedTuple):
    """Consecutive imputed cells, whose values are at hand, in a file, or both."""

    summary: Summary
    at_hand: ImputedRows | None = None
    file: Path | None = None

    @classmethod
    def of(cls, rows: ImputedRows, file: Path | None = None) -> Self:
        return cls(rows.summary(), rows, file)

    def rows(self) -> ImputedRows:
        return self.at_hand or read_rows(cast(Path, self.file))

    def taken(self, scratch: Path | None) -> ImputedRows:
        """The rows, whose file is removed if it lies in `scratch`."""
        rows = self.rows()
        if self.file and self.file.parent == scratch:
            self.file.unlink()
        return rows

    def filed(self, folder: Path) -> Self:
        """With the values only in a file, which is made in `folder` if there is none yet."""
        return self._replace(at_hand=None, file=self.file or save_block(folder, self.rows()._asdict()))


def read_rows(file: Path) -> ImputedRows:
    return ImputedRows.from_journal(load_block(file))


def kept_in(checkpoint: Checkpoint) -> Iterator[Finished]:
    for block in checkpoint.replay():
        yield Finished.of(ImputedRows.from_journal(block), checkpoint.file_of(block))


def complete(
    problem: Problem,
    start: int,
    execution: Execution,
    crew: Crew | None,
    checkpoint: Checkpoint,
    receive: Callable[[Finished], None],
) -> None:
    """Hands `receive` the cells from `start` on, in order. The `crew` reads its own rows, and leaves them in files."""
    n_cells, done = len(problem.members), start
    kept_by = crew and Crew.at(crew.workers, checkpoint.folder_for_blocks())

    threads = _threads_that_fit(problem, execution.threads)

    def keep(block: Finished) -> None:
        nonlocal done
        cells = range(done, done := done + len(block.summary.lengths))
        if kept_by and block.file:
            checkpoint.append(cells, {"part": np.array(block.file.name)})
        elif checkpoint.path:
            checkpoint.append(cells, block.rows()._asdict())
        receive(block)
        advance(len(cells))

    with execution.bar("imputing", n_cells, "cell", done=start) as advance:
        if crew:
            leave = partial(_complete_and_leave, (kept_by or crew).folder)
            crew.map(leave, problem, problem.tasks(start, PARTS_PER_TASK), lambda _cells, block: keep(block))
        elif workers := execution.workers:
            calls = (Call(complete_cells, part) for part in problem.parts(start))
            workers.call(calls, lambda rows: keep(Finished.of(rows)), n_bytes=_BYTES_PER_VALUE * VALUES_PER_PART)
        else:
            problem.impute(
                range(start, n_cells), _native.Job(threads, lambda _done: None), lambda rows: keep(Finished.of(rows))
            )


def _threads_that_fit(problem: Problem, threads: int) -> int:
    settings, n_genes = problem.settings, len(problem.wanted)
    is_dense = settings.replace_observed or settings.zeros == "all"
    each = _BYTES_PER_THREAD_ENTRY * (n_genes if is_dense else min(4 * problem.cells.lengths.mean(), n_genes))
    require_memory(_BYTES_TO_RECEIVE + each, "imputing")
    return next(count for count in range(threads, 0, -1) if count == 1 or has_room(_BYTES_TO_RECEIVE + count * each))


def _complete_and_leave(folder: Path, problem: Problem, cells: range, job: _native.Job) -> Finished:
    return Finished.of(complete_cells(problem, job, cells)).filed(folder)
