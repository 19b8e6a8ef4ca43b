"""`cellgaps.impute` and `cellgaps.impute_to_file`."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from cellgaps.errors import InputError
from cellgaps.io.files import FilePath, as_path, suffix_of
from cellgaps.io.inputs import Data
from cellgaps.io.side.labels import CellValues, GeneSelection
from cellgaps.io.storable import receiver_of_key
from cellgaps.io.write import check_write
from cellgaps.jobs.stream import stream
from cellgaps.results.imputation import ANNOTATED, Imputation
from cellgaps.running.tasks import Executor
from cellgaps.sclrtc.run import Run
from cellgaps.sclrtc.scale import Scale
from cellgaps.sclrtc.settings import Neighbors, Preset, Solver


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
    min_chance: float | None = None,
    shrinkage: float | None = None,
    tucker_threshold: float | None = None,
    replace_observed: bool | None = None,
    smoothing: float | None = None,
    alpha: Sequence[float] | None = None,
    solver: Solver | None = None,
    rho: float | None = None,
    tolerance: float | None = None,
    max_steps: int | None = None,
    checkpoint: FilePath | None = None,
    executor: "Executor | None" = None,
    seed: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Imputation:
    """Fills dropouts, by completing for each cell a low-rank tensor of the cells that resemble it.

    Args:
        data: A path, AnnData, array, sparse matrix or frame, with cells in rows. It is not changed.
        preset: "default" fills likely dropouts and leaves observed values alone. "paper" is scLRTC as published,
            which fills nearly every zero. "denoise" also replaces observed values, for plots and embeddings.
        scale: Whether the values are "linear" (counts, TPM) or "log" (log1p). "auto" tells from the values.
        layer: A layer to read in place of X, or "raw".
        batch_key: A column of obs, or a label for each cell. No value then passes from one batch to another.
        genes: Change only these: names, a mask, a file of names or a column of var. All genes still inform the fit.
        key_added: Also writes into the AnnData `layers[key]`, `layers[key + "_filled"]`, `uns[key]`, and the obs
            columns `key + "_filled"`, `key + "_steps"` and `key + "_converged"`.
        k: The cells in each matrix of a tensor (6). This and the options down to `max_steps` each change one
            setting of the preset; the values in brackets are the default preset's.
        p: The matrices in a tensor (5).
        neighbors: Nearest in principal "components" of size-normalised data, or by the paper's "correlation".
        min_detection: Fill a gene only where this weighted share of the neighbours has it (0.08).
        min_chance: Fill a zero only where its chance of being a dropout reaches this (0.03).
        shrinkage: How steeply that chance, which multiplies the estimate, falls with the share (2.25). 0 makes it 1.
        tucker_threshold: Before completing, drop Tucker components under this share of the strongest (0: none).
        replace_observed: Replace observed values by their estimates too (False).
        smoothing: With `replace_observed`, drop the completed tensor's components under this share.
        alpha: The weights of the gene, K and P modes (1, 0.01, 0.002).
        solver: "reweighted" least squares or the paper's "admm". Both reach the same optimum.
        rho: ADMM's first penalty, for a tensor of log2(x + 1). By default, 2 over the tensor's norm.
        tolerance: Stop once both relative residuals are this small.
        max_steps: The most steps for one cell (500). A `ConvergenceWarning` counts the cells that need more.
        checkpoint: A file to resume from and write to. Finished cells are kept beside it, in NAME.cells.
        executor: A `concurrent.futures` executor or a Dask client to complete blocks of cells. It changes no bit.
        seed: The same seed gives the same bits for any number of threads. Without one, it is drawn and recorded.
        threads: By default, the cores that this process may use. With an executor, also the threads of each task.
        progress: Whether to draw a bar. By default, in a terminal or a notebook.

    >>> import cellgaps as cg
    >>> data = cg.simulate(100, 200, seed=0)
    >>> result = cg.impute(data, seed=0)
    >>> result.matrix.nnz == data.X.nnz + result.cells["filled"].sum()
    True
    """
    target = receiver_of_key(data, key_added, layer)
    if key_added is not None and layer in (key_added, f"{key_added}_filled"):
        raise InputError(f"key_added={key_added!r} would overwrite the input, layer {layer!r}")
    run = Run(
        data,
        preset=preset,
        scale=scale,
        layer=layer,
        batch_key=batch_key,
        genes=genes,
        checkpoint=checkpoint,
        executor=executor,
        seed=seed,
        threads=threads,
        progress=progress,
        k=k,
        p=p,
        neighbors=neighbors,
        min_detection=min_detection,
        min_chance=min_chance,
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
    result = run.in_memory()
    if target is not None and key_added is not None:
        target.layers[key_added] = result.matrix.copy()
        result.record(target, key_added)
    run.warn_of_unsettled(result.cells)
    return result


def impute_to_file(data: Data, path: FilePath, **options: Any) -> pl.DataFrame:
    """Writes what `impute(data, **options).save(path)` would, and returns the table of cells.

    An .h5ad or .zarr output is written in blocks as they are computed, so it need not fit in memory.
    """
    path = check_write(path)
    if (checkpoint := options.get("checkpoint")) is not None and as_path(checkpoint).resolve().is_relative_to(
        path.resolve()
    ):
        raise InputError("the output and the checkpoint must be different files")
    run = Run(data, **options)
    check_write(path, run.expression.source)
    if suffix_of(path) in ANNOTATED:
        cells = stream(run, path)
    else:
        result = run.in_memory()
        result.save(path)
        cells = result.cells
    run.warn_of_unsettled(cells)
    return cells
