"""One imputation, from a matrix to blocks of imputed rows."""

from collections.abc import Callable

import numpy as np
import numpy.typing as npt

from cellgaps import _native
from cellgaps.data.sparse import Matrix, to_native
from cellgaps.running.checkpoint import Checkpoint
from cellgaps.running.execution import Execution
from cellgaps.sclrtc.problem import Problem, find_all_members, split_batches, to_logged
from cellgaps.sclrtc.rows import ImputedRows, complete_cells
from cellgaps.sclrtc.settings import Settings


def prepare(
    matrix: Matrix,
    batch_codes: npt.NDArray[np.intp],
    wanted: npt.NDArray[np.bool_],
    log_base: float | None,
    settings: Settings,
    execution: Execution,
    checkpoint: Checkpoint,
) -> Problem:
    """Takes logarithms and finds every cell's neighbours, unless the checkpoint has them."""
    measured, batches = to_native(matrix), split_batches(matrix, batch_codes)
    logged, limits, sizes = to_logged(measured, batches, log_base, settings, execution.job())
    if not (state := checkpoint.state):
        with execution.bar("neighbours", 2 * sum(map(len, batches)), "step") as advance:
            members, weights = find_all_members(logged, batches, settings, execution.seed, execution.threads, advance)
        checkpoint.save(state := {"members": members, "weights": weights})
    tensors = state["members"], state["weights"]
    return Problem(to_native(logged), limits, measured.values, sizes, *tensors, wanted, log_base, settings)


def complete(
    problem: Problem, execution: Execution, checkpoint: Checkpoint, receive: Callable[[ImputedRows], None]
) -> None:
    """Hands every block of cells to `receive`, in order: first those that the checkpoint kept, and then the rest."""
    done = 0
    for arrays in checkpoint.replay():
        receive(ImputedRows(**arrays))
        done += len(arrays["lengths"])

    def keep(rows: ImputedRows) -> None:  # The core calls this from another thread, where no signal can cut it short.
        nonlocal done
        start, done = done, done + len(rows.lengths)
        checkpoint.append(range(start, done), rows._asdict())
        receive(rows)

    with execution.bar("imputing", len(problem.sizes), "cell", done=done) as advance:

        def keep_and_count(rows: ImputedRows) -> None:
            keep(rows)
            advance(len(rows.lengths))

        if execution.workers:
            execution.map(complete_cells, problem.parts(done), keep_and_count)
        else:
            _native.impute_cells(execution.job(advance), problem, done, lambda *fields: keep(ImputedRows(*fields)))
