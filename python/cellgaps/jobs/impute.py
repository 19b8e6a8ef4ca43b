"""`cellgaps.impute` and `cellgaps.impute_to_file`."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from cellgaps.data.scale import ScaleName
from cellgaps.errors import InputError
from cellgaps.io.files import FilePath, origins_of, suffix_of
from cellgaps.io.inputs import Data
from cellgaps.io.side.labels import CellValues, GeneSelection
from cellgaps.io.storable import receiver_of_key
from cellgaps.io.write import check_write
from cellgaps.jobs.imputing import ImputeJob
from cellgaps.jobs.stream import stream
from cellgaps.options import RunOptions, documented
from cellgaps.results.imputation import ANNOTATED, Imputation
from cellgaps.running.execution import Execution
from cellgaps.running.tasks import Executor
from cellgaps.sclrtc.settings import ImputeOptions, Neighbors, Preset, Settings, Solver, Zeros


@documented(ImputeOptions, Settings, RunOptions)
def impute(
    data: Data,
    *,
    preset: Preset = ImputeOptions.preset,
    scale: ScaleName = "auto",
    layer: str | None = None,
    batch_key: "CellValues | None" = None,
    genes: "GeneSelection | None" = None,
    sd: bool = ImputeOptions.sd,
    key_added: str | None = None,
    k: int | None = None,
    p: int | None = None,
    neighbors: Neighbors | None = None,
    zeros: Zeros | None = None,
    min_detection: float | None = None,
    min_chance: float | None = None,
    tucker_threshold: float | None = None,
    replace_observed: bool | None = None,
    alpha: Sequence[float] | None = None,
    solver: Solver | None = None,
    rho: float | None = None,
    tolerance: float | None = None,
    max_steps: int | None = None,
    checkpoint: FilePath | None = None,
    executor: "Executor | None" = None,
    seed: int | None = None,
    threads: int | None = None,
    max_memory: int | str | None = None,
    progress: bool | None = None,
) -> Imputation:
    """Fills dropouts, by completing for each cell a low-rank tensor of the cells that resemble it.

    The options from `k` to `max_steps` each change one setting of the preset.

    Args:
        data: A path, AnnData, array, sparse matrix or frame, with cells in rows. It is not changed.
        scale: What the values are: "counts", "linear", "sqrt", "log", or logarithms of a base ("ln", "log2", "log10"
            or a number). "auto" tells from the values and the file, and refuses where they leave it in doubt.
        layer: A layer to read in place of X, or "raw".
        key_added: Also writes into the AnnData `layers[key]`, `layers[key + "_filled"]`, any `layers[key + "_sd"]`,
            `uns[key]`, and the obs columns `key + "_filled"`, `"_steps"`, `"_converged"` and `"_left_alone"`.

    >>> import cellgaps as cg
    >>> data = cg.simulate(100, 200, seed=0)
    >>> result = cg.impute(data, seed=0)
    >>> result.matrix.nnz == data.X.nnz + result.cells["filled"].sum()
    True
    """
    options = dict(locals())
    target = receiver_of_key(data, key_added, layer)
    if key_added is not None and layer in (key_added, f"{key_added}_filled", f"{key_added}_sd"):
        raise InputError(f"key_added={key_added!r} would overwrite the input, layer {layer!r}")
    del options["key_added"]
    with Execution.of(options) as execution:
        job = ImputeJob(execution, **options)
        result = job.in_memory()
    if target is not None and key_added is not None:
        target.layers[key_added] = result.matrix.copy()
        result.record(target, key_added)
    job.report(result.cells)
    return result


def impute_to_file(data: Data, path: FilePath, **options: Any) -> pl.DataFrame:
    """Writes what `impute(data, **options).save(path)` would, and returns the table of cells.

    An .h5ad or .zarr output is written in blocks as they are computed, so it need not fit in memory.
    """
    with Execution.of(options) as execution:
        path = check_write(path, *origins_of(data), kind="imputation")
        if options.get("sd") and suffix_of(path) not in ANNOTATED:
            raise InputError(f"{path} has no place for the SDs: write an .h5ad or .zarr file, or leave out sd")
        job = ImputeJob(execution, data, **options)
        if suffix_of(path) in ANNOTATED:
            cells = stream(job, path)
        else:
            result = job.in_memory()
            result.save(path)
            cells = result.cells
    job.report(cells)
    return cells
