"""`cellgaps.impute`."""

import logging
import os
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict
from typing import Any

import numpy as np
import numpy.typing as npt
import pandas as pd

from cellgaps import _native
from cellgaps.checkpoint import Checkpoint, State, fingerprint
from cellgaps.errors import ConvergenceWarning, InputError
from cellgaps.inputs import Data, as_expression, to_native
from cellgaps.io.labels import CellValues, GeneSelection, cell_values, gene_mask
from cellgaps.io.output import check_output
from cellgaps.options import receiver_of_key, resolve_seed, resolve_threads
from cellgaps.progress import progress_bar
from cellgaps.sclrtc.problem import Problem, find_all_members, split_batches, to_logged
from cellgaps.sclrtc.result import Imputation, cell_table
from cellgaps.sclrtc.rows import Rows
from cellgaps.sclrtc.scale import Scale, log_base
from cellgaps.sclrtc.settings import Neighbors, Preset, Solver, resolve_settings

log = logging.getLogger("cellgaps")

CELLS_PER_THREAD = 64
"""In one block of results. Threads wait for one another at the end of each."""


def impute(
    data: Data,
    *,
    preset: Preset = "default",
    scale: Scale = "auto",
    layer: str | None = None,
    batch_key: "CellValues | None" = None,
    genes: "GeneSelection | None" = None,
    key_added: str | None = None,
    k: int | None = None,
    p: int | None = None,
    neighbors: Neighbors | None = None,
    min_detection: float | None = None,
    shrinkage: float | None = None,
    tucker_threshold: float | None = None,
    replace_observed: bool | None = None,
    smoothing: float | None = None,
    alpha: Sequence[float] | None = None,
    solver: Solver | None = None,
    rho: float | None = None,
    tolerance: float | None = None,
    max_steps: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Imputation:
    """Fills dropouts, by completing for each cell a low-rank tensor of the cells that resemble it."""
    settings = resolve_settings(
        preset,
        k=k,
        p=p,
        neighbors=neighbors,
        min_detection=min_detection,
        shrinkage=shrinkage,
        tucker_threshold=tucker_threshold,
        replace_observed=replace_observed,
        smoothing=smoothing,
        alpha=alpha,
        solver=solver,
        rho=rho,
        tolerance=tolerance,
        max_steps=max_steps,
    )
    drawn, threads = resolve_seed(seed), resolve_threads(threads)
    target = receiver_of_key(data, key_added, layer)
    if key_added is not None and layer in (key_added, f"{key_added}_filled"):
        raise InputError(f"key_added={key_added!r} would overwrite the input, layer {layer!r}")
    expression = as_expression(data, layer=layer)
    matrix, annotations = expression.matrix, expression.annotations
    wanted = gene_mask(genes, annotations.var, "genes")
    labels = np.zeros(matrix.shape[0]) if batch_key is None else cell_values(batch_key, annotations.obs, "batch_key")
    codes = pd.factorize(labels)[0]
    base = log_base(expression, scale)
    options = {"preset": preset, "scale": "linear" if base is None else "log", "log_base": base} | asdict(settings)
    options["alpha"] = list(settings.alpha)
    if scale == "auto":
        log.info("taking the values as %s", "linear" if base is None else "logarithms (--scale overrides this)")

    store = stored = None
    if checkpoint is not None:
        inputs = {
            "data": fingerprint(np.array(matrix.shape), matrix.indptr, matrix.indices, matrix.data),
            "batches": fingerprint(codes),
            "genes": fingerprint(wanted),
        }
        store = Checkpoint(check_output(checkpoint, expression.source), job="impute", data=inputs, options=options)
        stored = store.read()
    if stored and seed is not None and drawn != stored["seed"]:
        raise InputError(f"{checkpoint} was made with seed={stored['seed']}, not {seed}")
    seed = int(stored["seed"]) if stored else drawn

    batches = split_batches(matrix, codes)
    logged, sizes = to_logged(matrix, batches, base, settings)
    if stored:
        members, weights = stored["members"], stored["weights"]
    else:
        with progress_bar(progress, "neighbours", 2 * sum(map(len, batches)), "step") as advance:
            members, weights = find_all_members(_native.Job(threads, advance), logged, batches, settings, seed)
    problem = Problem(to_native(logged), to_native(matrix).values, sizes, members, weights, wanted, base, settings)
    rows = _complete(problem, Rows(stored), store, seed, threads, progress)

    imputed = rows.to_matrix(matrix, problem.measured)
    cells = cell_table(list(expression.cell_names), rows["filled"], imputed.indptr, rows["steps"], rows["converged"])
    kept = expression.to_anndata(layers=True)
    result = Imputation(imputed, cells, options | {"seed": seed}, rows["filled"], kept, expression.source)
    if target is not None and key_added is not None:
        target.layers[key_added] = imputed.copy()
        result.record(target, key_added)
    if unsettled := np.count_nonzero(~rows["converged"]):
        problem_text = f"{unsettled:,} of {len(rows):,} cells did not converge in {settings.max_steps:,} steps"
        warnings.warn(f"{problem_text}: raise max_steps, or see `cells`", ConvergenceWarning, stacklevel=2)
    return result


def _complete(
    problem: Problem, rows: Rows, store: Checkpoint | None, seed: int, threads: int, progress: bool | None
) -> Rows:
    """Adds the cells that `rows` still lacks."""

    def state() -> State:
        return rows.state() | {"seed": np.array(seed), "members": problem.members, "weights": problem.weights}

    def receive(*block: npt.NDArray[Any]) -> None:  # called from another thread, where no signal can cut it short
        rows.append(*block)
        if store and store.is_due():
            store.write(state())

    n_cells = len(problem.sizes)
    with (
        store.written_on_exit(state) if store else nullcontext(),
        progress_bar(progress, "imputing", n_cells, "cell", done=len(rows)) as advance,
    ):
        job = _native.Job(threads, advance)
        _native.impute_cells(job, problem, len(rows), n_cells, CELLS_PER_THREAD * threads, receive)
    return rows
