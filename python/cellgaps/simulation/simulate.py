"""Simulates into memory or into a file."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import anndata
import numpy as np
import scipy.sparse as sp

from cellgaps.errors import InputError
from cellgaps.io.atomic import atomic_output, check_output
from cellgaps.io.files import FilePath
from cellgaps.io.kinds import check_replaceable
from cellgaps.io.stores import append_rows, write_anndata
from cellgaps.memory import require_memory
from cellgaps.options import RunOptions, documented
from cellgaps.running.execution import Execution
from cellgaps.simulation.design import Design, checked_design
from cellgaps.simulation.population import Population
from cellgaps.simulation.sequencer import Counts, Sequencer

BYTES_PER_COUNT = 16
"""A value and its column, in its block and again in the whole."""


@documented(Design, RunOptions)
def simulate(
    n_cells: int = Design.n_cells,
    n_genes: int = Design.n_genes,
    *,
    truth: bool = True,
    seed: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> anndata.AnnData:
    """Simulates counts with dropouts, by the Splatter model.

    Args:
        truth: False leaves out the counts before dropout, to save memory.

    Returns:
        An AnnData with `X` (CSR float32 counts), `layers["truth"]` (before dropout), `obs["label"]`,
        `obs["library_size"]`, `var["is_de"]`, `var["base_mean"]`, `varm["de_factors"]` and `uns["simulation"]` (the
        options and seed). Paths add `obs["time"]`; programmes add `obsm["true_patterns"]` and `varm["true_patterns"]`.

    >>> data = simulate(100, 200, groups=[0.3, 0.7], seed=0)
    >>> data.shape, int((data.obs["label"] == "group1").sum())
    ((100, 200), 30)
    """
    data, blocks = _start(checked_design(n_cells, n_genes, options), truth, Execution.of(locals()))
    first = next(blocks)
    per_cell = sum(matrix.nnz / matrix.shape[0] for matrix in first if matrix is not None)
    require_memory(BYTES_PER_COUNT * per_cell * n_cells, "simulating in memory (simulate_to_file needs little)")
    observed, true = zip(first, *blocks, strict=True)
    data.X = sp.vstack(observed, format="csr")
    if truth:
        data.layers["truth"] = sp.vstack(true, format="csr")
    return data


def simulate_to_file(
    path: FilePath, n_cells: int = Design.n_cells, n_genes: int = Design.n_genes, *, truth: bool = True, **options: Any
) -> None:
    """Writes what `simulate` would return to an .h5ad file, holding only a few blocks of cells in memory."""
    path = check_output(path)
    if path.suffix.lower() != ".h5ad":
        raise InputError(f"cannot write {path}: the name must end in .h5ad")
    check_replaceable(path, "simulation")
    execution = Execution(**{name: options.pop(name, None) for name in ("seed", "threads", "progress")})
    data, blocks = _start(checked_design(n_cells, n_genes, options), truth, execution)
    with atomic_output(path) as draft:
        write_anndata(data, draft)
        for block in blocks:
            append_rows(draft, {"X": block.observed} | ({} if block.truth is None else {"layers/truth": block.truth}))


def _start(design: Design, truth: bool, execution: Execution) -> tuple[anndata.AnnData, Iterator[Counts]]:
    """The annotations, and the counts to come."""
    seed = execution.seed
    require_memory(design.bytes_besides_counts, f"simulating {design.n_cells:,} cells x {design.n_genes:,} genes")
    population = Population(design, np.random.default_rng([seed, 0]))
    sequencer = Sequencer(population, seed)
    data = population.annotations()
    options = {name: np.asarray(value).tolist() for name, value in asdict(design).items() if value is not None}
    data.uns["simulation"] = options | {"seed": seed, "dropout_midpoint": sequencer.midpoint}

    def blocks() -> Iterator[Counts]:
        with execution.bar("simulating", design.n_cells, "cell") as advance:
            for block in sequencer.blocks(execution.threads, truth):
                yield block
                advance(block.observed.shape[0])

    return data, blocks()
