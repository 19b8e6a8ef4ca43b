"""How surely, and by how much, each gene belongs to each pattern and not to the others.

A gene's *level* in a pattern is its expression in a cell made wholly of that pattern. It is compared with the mean of
its levels in the other patterns, each weighted by how much the cells use it.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import scipy

from cellgaps.cogaps.counts.setup import count_rows
from cellgaps.cogaps.posterior import Floats, Posterior
from cellgaps.data.expression import Expression
from cellgaps.data.rows import RowBlocks
from cellgaps.data.sparse import Matrix, cell_totals, with_values
from cellgaps.errors import InputError
from cellgaps.running.execution import Execution
from cellgaps.running.shards import Arrays, in_pieces

MIN_FOLD = 1.25
"""A marker is tested against this fold, since a pattern that raises some genes lowers the share of all the others."""
MIN_CELLS = 30
"""With fewer cells or samples, their scatter says too little, and the posterior's SDs stand in for it."""
SD_INFLATION = {"cogaps": 3, "counts": 1}
"""The published model's SDs are about three times too small on counts."""
_ABUNDANCE = 2.5
"""A gene's scatter counts as at least this many times its mean. Ribosomal genes hardly scatter, so that a small
change in them would otherwise outrank a gene that is switched on."""
_CELLS_AT_ONCE = 256
"""The sums are in double precision, so small pieces of a block keep their copies slight beside the data."""


@dataclass(frozen=True, eq=False, repr=False)
class MarkerEvidence:
    """All but `expression` are genes x patterns."""

    expression: Floats
    """Each gene's mean share of a cell's total."""
    score: Floats
    """A lower bound on how far the level passes `MIN_FOLD` times the others', in units of the gene's scatter."""
    log2_fold: Floats
    z: Floats
    """How sure that excess is, as a normal deviate."""

    def take(self, genes: np.ndarray) -> Self:
        return type(self)(**{name: values[genes] for name, values in vars(self).items()})


def pattern_shares(fit: Posterior) -> np.ndarray:
    """Cells x patterns: the part of each cell's fitted values that each pattern makes."""
    return _shares(fit.cell_mean, fit.gene_mean.sum(axis=0, dtype=np.float64))


def _shares(cell_mean: np.ndarray, pattern_totals: np.ndarray) -> np.ndarray:
    parts = cell_mean * pattern_totals
    return _ratio(parts, parts.sum(axis=1, keepdims=True))


def from_data(
    fit: Posterior, expression: Expression, genes: np.ndarray, cells: np.ndarray, execution: Execution
) -> MarkerEvidence:
    """Regresses each gene's depth-normalised values on the cells' shares.

    `genes` is a mask of those that the fit has, and `cells` of those that count. This reads the data twice, block by
    block, and keeps only sums the size of the genes.
    """
    rows, k = _linear_rows(expression), fit.cell_mean.shape[1]
    effects, per_cell = None, list[np.ndarray]([fit.cell_mean, cells])
    if fit.batch_effects is not None and fit.batch_codes is not None and (fit.batch_effects != 1).any():
        effects = np.ones((len(genes), fit.batch_effects.shape[1]), np.float32)
        effects[genes] = fit.batch_effects
        per_cell.append(fit.batch_codes)
    shards = execution.shards(rows, here=rows.is_in_memory)

    def add_up(sums_of: Callable[..., Arrays]) -> Arrays:
        in_block = partial(_in_block, sums_of, fit.gene_mean.sum(axis=0, dtype=np.float64), effects)
        return shards.reduce(in_pieces(in_block, _CELLS_AT_ONCE), "finding markers", *per_cell)[1]

    gram, n_cells, seen = add_up(_design_sums)
    if n_cells < MIN_CELLS:
        return from_weights(fit, seen[genes])
    inverse, to_others = np.linalg.pinv(gram, hermitian=True), _others(gram.sum(axis=0))
    sums, squares, total_influence, squared_influence = add_up(partial(_gene_sums, inverse, to_others, gram.sum()))
    levels, local, mean = np.hsplit(sums[genes], [k, 2 * k])
    local_squares, mean_square = np.hsplit(squares[genes], [k])

    # The error comes from the scatter among the cells that decide the estimate, or among all cells if that is larger.
    # The fewer the former are, the less their own mean is trusted as the centre of that scatter.
    trust = 1 - np.sqrt(_ratio(squared_influence, np.square(total_influence)))
    variance = (mean_square - np.square(mean)).clip(min=0)
    local_scatter = local_squares - trust * _ratio(np.square(local), total_influence)
    found = _evidence(levels, to_others, np.sqrt(np.maximum(local_scatter, variance * total_influence)), mean, variance)
    if k == 1:
        return found
    # Where a pattern is a small part of every cell, the error is the background's, which the second test would miss.
    # So that counts only as far as the gene also stands out by twice the scatter of all cells.
    null_levels = np.maximum(MIN_FOLD * levels @ to_others, mean)
    by_background = _ratio(levels - null_levels, 2 * np.sqrt(variance * total_influence))
    z = np.minimum(_z_of_few_cells(levels, null_levels, local_squares), by_background)
    return replace(found, z=np.maximum(found.z, z, dtype=np.float32))


def _z_of_few_cells(levels: np.ndarray, null_levels: np.ndarray, local_squares: np.ndarray) -> np.ndarray:
    """A second test, for rare patterns, where the scatter of a true marker hides how unlikely it is under the null.

    A level rests on an effective number of cells, which under the null is Poisson, and smaller in proportion. The
    p-value is doubled, since a gene has two chances.
    """
    n_cells = _ratio(np.square(levels), local_squares)
    p_values = 2 * scipy.special.gammainc(n_cells, n_cells * _ratio(null_levels, levels))
    is_raised = (levels > null_levels) & (p_values < 0.5)
    return np.where(is_raised, -scipy.special.ndtri(p_values.clip(1e-300, 0.5)), -np.inf)


def _in_block(
    sums_of: Callable[..., Arrays],
    pattern_totals: np.ndarray,
    effects: np.ndarray | None,
    _job: object,
    block: Matrix,
    cell_mean: np.ndarray,
    is_counted: np.ndarray,
    batches: np.ndarray | None = None,
) -> tuple[Arrays, Arrays]:
    """Gives `sums_of` the block without the batches' effects, and its cells' shares and weights.

    Deep cells are measured better, but vary as much as others do, so a cell's weight is only the root of its depth.
    """
    if effects is not None and batches is not None:
        block = with_values(block, block.data / effects[block.indices, batches.repeat(np.diff(block.indptr))])
    return (), sums_of(block, _shares(cell_mean, pattern_totals), np.sqrt(cell_totals(block) * is_counted)[:, None])


# These two use einsum, because the bits of a product in BLAS can depend on its threads, which differ on workers.
def _design_sums(block: Matrix, shares: np.ndarray, weights: np.ndarray) -> Arrays:
    seen = np.zeros(block.shape[1], np.bool_)
    seen[block.indices] = True
    return np.einsum("cj,ck->jk", shares * weights, shares), np.array(np.count_nonzero(weights)), seen


def _gene_sums(
    inverse: np.ndarray, to_others: np.ndarray, total: float, block: Matrix, shares: np.ndarray, weights: np.ndarray
) -> Arrays:
    """A cell's influence is the square of its coefficient in the estimate of a gene's excess."""
    to_levels = np.einsum("cj,jk->ck", shares * weights, inverse)
    influence = np.square(to_levels - MIN_FOLD * np.einsum("cj,jk->ck", to_levels, to_others))
    multipliers, depths = np.hstack([to_levels, influence, _ratio(weights, np.array(total))]), np.square(weights)
    squared = with_values(block, np.square(block.data, dtype=np.float64))
    squares = squared.T @ _ratio(multipliers[:, len(inverse) :], np.square(depths))
    return block.T @ _ratio(multipliers, depths), squares, influence.sum(axis=0), np.square(influence).sum(axis=0)


def from_weights(fit: Posterior, has_counts: np.ndarray) -> MarkerEvidence:
    """The same from the posterior means and SDs alone, for a result that holds no record of its data."""
    shares, totals = pattern_shares(fit), fit.gene_mean.sum(axis=0, dtype=np.float64)
    levels, to_others = _ratio(fit.gene_mean, totals), _others(usage := shares.mean(axis=0))
    contrasts = np.eye(len(usage)) - MIN_FOLD * to_others
    errors = SD_INFLATION[fit.model] * np.sqrt(np.square(_ratio(fit.gene_sd, totals)) @ np.square(contrasts))
    mean, centred = (levels @ usage * has_counts)[:, None], shares - usage
    explained = ((levels @ (centred.T @ centred / len(shares))) * levels).sum(axis=1, keepdims=True)
    # Noise is taken to be like that of counts, where an abundant gene has about one count in each cell.
    return _evidence(levels, to_others, errors, mean, explained + mean * np.quantile(mean, 0.99))


def _evidence(
    levels: np.ndarray, to_others: np.ndarray, errors: np.ndarray, mean: np.ndarray, variance: np.ndarray
) -> MarkerEvidence:
    others = (levels @ to_others).clip(min=0)
    excess = levels - MIN_FOLD * others
    floor = np.minimum(errors, mean) / 4 + 1e-6 * mean  # This keeps a fold over next to nothing finite.
    score = _ratio(excess - 2 * errors, np.sqrt(variance + np.square(_ABUNDANCE * mean)))
    fold = np.log2(np.where(floor > 0, _ratio(levels.clip(min=0) + floor, others + floor), 1))
    z = _ratio(excess, np.maximum(errors, 1e-6 * mean))
    if len(to_others) == 1:  # A lone pattern has no others to differ from, so its genes rank by their level.
        score, fold, z = levels, 0 * fold, 0 * z
    return MarkerEvidence(*(np.asarray(each, np.float32) for each in (mean.ravel(), score, fold, z)))


def _others(usage: np.ndarray) -> np.ndarray:
    """Levels times this matrix give, for each pattern, the mean level in the others."""
    weights = usage[:, None] * (1 - np.eye(len(usage)))
    return _ratio(weights, weights.sum(axis=0))


def _linear_rows(expression: Expression) -> RowBlocks:
    """Values of a doubtful scale, or logarithms of an unknown base, are taken as they are."""
    with suppress(InputError):
        if expression.scale.kind != "log" or expression.scale.base:
            return count_rows(expression)
    return expression.rows


def _ratio(above: np.ndarray | float, below: np.ndarray) -> np.ndarray:
    return np.asarray(above / np.where(below > 0, below, np.inf))
