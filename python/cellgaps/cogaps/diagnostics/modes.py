"""Chains number their patterns at random, and may settle in different modes. This orders and compares them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cellgaps.cogaps.posterior import MATRICES, Posterior, Snapshot

SAME_PATTERN = 0.9
"""The similarity from which two chains are taken to have found the same pattern."""


def total_weights(posterior: Posterior, is_counted: np.ndarray | None = None) -> np.ndarray:
    """The sum of each pattern's part of the fitted matrix, over the cells that are counted."""
    cells = posterior.cell_mean.sum(axis=0, dtype=np.float64, where=True if is_counted is None else is_counted[:, None])
    return np.asarray(posterior.gene_mean.sum(axis=0, dtype=np.float64) * cells)


def order_by_weight(posterior: Posterior) -> np.ndarray:
    return np.argsort(-total_weights(posterior), kind="stable")


def heaviest_first(posterior: Posterior) -> Posterior:
    return reordered(posterior, order_by_weight(posterior))


def reordered(posterior: Posterior, order: np.ndarray, *, reuses_cells: bool = False) -> Posterior:
    """With `reuses_cells`, the cells' weights are moved in place, which spoils `posterior`."""
    copied = MATRICES["genes"] + (() if reuses_cells else MATRICES["cells"])
    matrices = {name: getattr(posterior, name).take(order, 1) for name in copied}
    for weights in (posterior.cell_mean, posterior.cell_sd) if reuses_cells else ():
        for rows in np.array_split(weights, 64):
            rows[:] = rows.take(order, 1)
    if posterior.margins is not None and posterior.refit_maps is not None:
        matrices |= {"margins": posterior.margins[order], "refit_maps": posterior.refit_maps[:, order][:, :, order]}
    snapshots = (Snapshot(at.iteration, at.genes.take(order, 1), at.cells.take(order, 1)) for at in posterior.snapshots)
    return replace(posterior, **matrices, snapshots=tuple(snapshots))


def best_of(chains: Sequence[Posterior]) -> Posterior:
    """The lowest misfit wins, except among several fits of counts, where the one most like the others does.

    A lower deviance would rather split a large type than find a rare one.
    """
    if chains[0].model == "counts" and len(chains) > 2:
        return max(chains, key=lambda chain: sum(similarities(chain, other).sum() for other in chains))
    return min(chains, key=lambda chain: chain.misfit)


def similarities(chain: Posterior, other: Posterior) -> np.ndarray:
    """For each pattern of `chain`, its likeness to its partner in `other`, once they are paired as well as they can be.

    Likeness is the lower of two Pearson correlations: that of the gene weights, and that of the cell weights.
    """
    if other is chain:
        return np.ones(chain.gene_mean.shape[1])
    from scipy.optimize import linear_sum_assignment

    alike = np.minimum(correlations(chain.gene_mean, other.gene_mean), correlations(chain.cell_mean, other.cell_mean))
    return np.asarray(alike[linear_sum_assignment(alike, maximize=True)])


def correlations(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Pearson's r of each column of `left` with each of `right`. A constant column has 0."""
    left, right = (columns - columns.mean(axis=0, dtype=np.float64) for columns in (left, right))
    lengths = [np.linalg.norm(columns, axis=0) for columns in (left, right)]
    left, right = left / np.where(lengths[0], lengths[0], 1), right / np.where(lengths[1], lengths[1], 1)
    return np.asarray(left.T @ right).clip(-1, 1)
