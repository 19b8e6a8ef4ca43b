"""Simulates into memory or into a file."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import anndata
import numpy as np
import scipy.sparse as sp

from cellgaps.options import resolve_seed, resolve_threads
from cellgaps.progress import progress_bar
from cellgaps.simulation.design import Design
from cellgaps.simulation.population import Population
from cellgaps.simulation.sequencer import Block, Sequencer


def simulate(
    n_cells: int = 500,
    n_genes: int = 1000,
    *,
    truth: bool = True,
    seed: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> anndata.AnnData:
    """Simulates counts with dropouts, by the Splatter model.

    Parameters
    ----------
    groups
        The number of equal groups of cells (3), or each group's share.
    paths
        True makes each group a continuous path that starts where the one before it ends. A list names each path's
        parent, with 0 for the origin: `[0, 1, 1]` is a trunk and two branches.
    n_patterns
        Plants this many programmes in place of groups. Each cell is a mixture, led by one of them.
    library_size, library_scale
        The median true total of a cell (5 x `n_genes`), and the SD of its logarithm (0.2).
    mean_shape
        The shape of the gamma distribution of gene means (0.6).
    outlier_probability, outlier_location, outlier_scale
        The chance that a gene is highly expressed (0.05), and the mean (4) and SD (0.5) of its log factor.
    de_probability, de_down, de_location, de_scale
        The chance that a gene is changed in a group (0.15), that a change is downwards (0.5), and the mean (2) and
        SD (0.7) of its log factor. Each is one number, or one for each group.
    nonlinear_probability
        The chance that a gene wanders along a path (0.1).
    bcv, bcv_df
        The common biological coefficient of variation (0.1), and the degrees of freedom of its spread (60).
    dropout, zeros
        Either the share of the true non-zeros that drop out (0.3), or the share of zeros to end with.
    dropout_shape
        The slope of the logistic dropout curve against the log mean (-1).
    truth
        False leaves out the counts before dropout, to save memory.

    Returns
    -------
    An AnnData with `X` (CSR float32 counts), `layers["truth"]` (before dropout), `obs["label"]`,
    `obs["library_size"]`, `var["is_de"]`, `var["base_mean"]`, `varm["de_factors"]` and `uns["simulation"]` (the
    options and seed). Paths add `obs["time"]`; programmes add `obsm["true_patterns"]` and `varm["true_patterns"]`.

    Examples
    --------
    >>> data = simulate(100, 200, groups=[0.3, 0.7], seed=0)
    >>> data.shape, int((data.obs["label"] == "group1").sum())
    ((100, 200), 30)
    """
    data, blocks = _start(Design(n_cells, n_genes, **options), seed, threads, progress)
    observed, true = zip(*((block.observed, block.truth if truth else None) for block in blocks), strict=True)
    data.X = sp.vstack(observed, format="csr")
    if truth:
        data.layers["truth"] = sp.vstack(true, format="csr")
    return data


def _start(
    design: Design, seed: int | None, threads: int | None, progress: bool | None
) -> tuple[anndata.AnnData, Iterator[Block]]:
    """The annotations, and the counts to come."""
    seed, threads = resolve_seed(seed), resolve_threads(threads)
    population = Population(design, np.random.default_rng([seed, 0]))
    sequencer = Sequencer(population, seed)
    data = population.annotations()
    options = {name: np.asarray(value).tolist() for name, value in asdict(design).items() if value is not None}
    data.uns["simulation"] = options | {"seed": seed, "dropout_midpoint": sequencer.midpoint}

    def blocks() -> Iterator[Block]:
        with progress_bar(progress, "simulating", design.n_cells, "cell") as advance:
            for block in sequencer.blocks(threads):
                yield block
                advance(block.observed.shape[0])

    return data, blocks()
