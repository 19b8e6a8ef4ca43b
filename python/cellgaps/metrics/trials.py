"""Tests that damage the data in a known way, and score what an imputer makes of it."""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

import numpy as np
import polars as pl
import scipy.sparse as sp

from cellgaps.data.scale import Scale
from cellgaps.data.sparse import Matrix, is_whole
from cellgaps.errors import InputError
from cellgaps.io.inputs import Data, as_expression
from cellgaps.metrics.checks import Floats, generator
from cellgaps.metrics.fidelity import pcc, sse
from cellgaps.metrics.matrices import (
    above_diagonal,
    column_correlations,
    divided,
    entries_where,
    estimate_of,
    log_normalized,
    scale_of,
    top,
    totals,
    values_at,
)
from cellgaps.options import number, whole_number

Imputer: TypeAlias = Callable[[Matrix], Any]

HIDDEN_VALUES, HIDDEN_MOLECULES = 0.05, 0.1
BACKGROUND = 0.01
BLENDS = (BACKGROUND, 0.1, 0.3, 0.5, 0.7, 1.0)
CORRELATED_GENES, CORRELATED = 500, 0.3


class Trial(Protocol):
    given: Matrix
    """What the imputer sees."""

    def score(self, imputed: Matrix) -> dict[str, Any]: ...


class Masking:
    def __init__(self, matrix: Matrix, scale: Scale, rng: np.random.Generator, fraction: float = HIDDEN_VALUES) -> None:
        if matrix.nnz < 2:
            raise InputError("masking needs at least two non-zero values")
        hide = np.zeros(matrix.nnz, bool)
        hide[rng.choice(matrix.nnz, np.clip(round(fraction * matrix.nnz), 1, matrix.nnz - 1), replace=False)] = True
        self.given, self.hidden = entries_where(matrix, matrix.data * ~hide), entries_where(matrix, matrix.data * hide)
        self.scale = scale

    def score(self, imputed: Matrix) -> dict[str, float]:
        truth, guess = (
            paper_scale(values, self.scale) for values in (self.hidden.data, values_at(imputed, self.hidden))
        )
        error = sse(truth, guess)
        return {"masked_sse": error, "masked_rmse": error / len(truth) ** 0.5, "masked_pcc": pcc(truth, guess)}


class HeldOutMolecules:
    def __init__(self, matrix: Matrix, rng: np.random.Generator, fraction: float = HIDDEN_MOLECULES) -> None:
        held = rng.binomial(matrix.data.astype(np.int64), fraction)
        self.given, self.held = entries_where(matrix, matrix.data - held), entries_where(matrix, held)
        if not self.given.nnz or not self.held.nnz:
            raise InputError("there are too few molecules to split")
        self.shares = _shares(self.held).data
        pooled = np.bincount(self.given.indices, self.given.data, matrix.shape[1]) + 1
        self.background = (pooled / pooled.sum())[self.held.indices]

    def score(self, imputed: Matrix) -> dict[str, float]:
        shares = _shares(imputed)
        predicted = values_at(shares, self.held)
        truth, guess = (np.log1p(1e4 * values.astype(np.float64)) for values in (self.shares, predicted))
        everywhere = shares.data  # a new array, so it can be worked on in place
        np.square(np.log1p(np.multiply(everywhere, 1e4, out=everywhere), out=everywhere), out=everywhere)
        squared_error = everywhere.sum(dtype=np.float64) + np.sum(truth * (truth - 2 * guess))
        # A prediction of zero would make the deviance infinite, so each is blended with the pooled profile.
        deviances = [
            2
            * float(
                np.average(
                    np.log(self.shares / ((1 - blend) * predicted + blend * self.background)), weights=self.held.data
                )
            )
            for blend in BLENDS
        ]
        return {
            "deviance_explained": 1 - min(deviances[:-1]) / deviances[-1] if deviances[-1] > 0 else float("nan"),
            "molecule_deviance": deviances[0],
            "molecule_mse": float(squared_error / imputed.shape[0] / imputed.shape[1]),
        }


class Shuffling:
    def __init__(self, matrix: Matrix, scale: Scale, rng: np.random.Generator) -> None:
        if min(matrix.shape) < 2:
            raise InputError("correlations need at least two cells and two genes")
        by_gene = matrix.tocsc()
        seen, n_cells = np.diff(by_gene.indptr), matrix.shape[0]
        cells = np.concatenate([rng.choice(n_cells, count, replace=False) for count in seen[seen > 0].tolist()])
        self.given = sp.csc_matrix((by_gene.data, cells, by_gene.indptr), shape=matrix.shape).tocsr()
        self.genes = top(
            seen / n_cells * (1 - seen / n_cells), int(np.clip(np.count_nonzero(seen), 2, CORRELATED_GENES))
        )
        self.scale = scale

    def score(self, imputed: Matrix) -> dict[str, float]:
        r = above_diagonal(column_correlations(log_normalized(imputed, self.scale, self.genes)))
        return {"false_correlations": float(np.mean(np.abs(r) > CORRELATED))}


def masking(
    data: Data,
    imputer: Imputer,
    *,
    fraction: float = HIDDEN_VALUES,
    repeats: int = 5,
    scale: str = "auto",
    seed: int | None = 0,
) -> pl.DataFrame:
    """Hides a `fraction` of the non-zeros and scores their imputed values on log10(x + 1).

    `imputer` takes a SciPy CSR matrix of cells x genes, and returns values of the same shape and scale. There is a row
    for each `repeat`, with `masked_sse`, `masked_rmse` and `masked_pcc`.
    """
    number("fraction", fraction, 1e-6, 0.9)
    expression, rng = as_expression(data), generator(seed)
    matrix, judged = expression.matrix, scale_of(expression, scale)
    rounds = range(1, whole_number("repeats", repeats, 1, 1000) + 1)
    return pl.DataFrame([{"repeat": i} | _run(Masking(matrix, judged, rng, fraction), imputer) for i in rounds])


def held_out_molecules(
    data: Data, imputer: Imputer, *, fraction: float = HIDDEN_MOLECULES, seed: int | None = 0
) -> dict[str, float]:
    """Sets aside each molecule with probability `fraction`, imputes the rest, and compares the two.

    `deviance_explained` is the share of the pooled profile's Poisson deviance that the imputer explains, when blended
    with that profile in the best of five proportions. `molecule_deviance` is the deviance for each held-out molecule
    at a blend of 1%. `molecule_mse`, the mean squared error of log1p(counts per 10,000), rewards shrinking.
    """
    number("fraction", fraction, 1e-6, 0.9)
    matrix = as_expression(data).matrix
    if not can_split(matrix):
        raise InputError("only whole-number counts can be split into molecules")
    return _run(HeldOutMolecules(matrix, generator(seed), fraction), imputer)


def false_correlations(data: Data, imputer: Imputer, *, scale: str = "auto", seed: int | None = 0) -> float:
    """Shuffles each gene across the cells, imputes, and gives the share of gene pairs with `|r| > 0.3`.

    The pairs are those of the 500 genes that are seen in nearest to half the cells.
    """
    expression = as_expression(data)
    trial = Shuffling(expression.matrix, scale_of(expression, scale), generator(seed))
    return _run(trial, imputer)["false_correlations"]


def apply(imputer: Imputer, matrix: Matrix, name: str = "the imputer") -> Matrix:
    """Runs somebody's function on a copy that it may change, and checks its answer."""
    if not callable(imputer):
        raise InputError(f"{name} must be a function from a matrix to a matrix, not {type(imputer).__name__}")
    imputed = estimate_of(imputer(matrix.copy()), f"the result of {name}").matrix
    if imputed.shape != matrix.shape:
        raise InputError(f"{name} was given {matrix.shape} cells x genes, but returned {imputed.shape}")
    return imputed


def can_split(matrix: Matrix) -> bool:
    return is_whole(matrix) and bool(matrix.data.max() < 2**53)


def paper_scale(values: Floats, scale: Scale) -> Floats:
    """log10(x + 1) of the linear values. Logarithms are taken as they are."""
    if scale.kind == "log":
        return values
    return np.asarray(np.log1p(scale.to_linear(values), dtype=np.float64) / np.log(10))


def _run(trial: Trial, imputer: Imputer) -> dict[str, float]:
    return trial.score(apply(imputer, trial.given))


def _shares(matrix: Matrix) -> Matrix:
    sums = totals(matrix)
    return divided(matrix, np.where(sums > 0, sums, 1))
