"""From the user's data to the problem that chains run on."""

import logging
import zlib
from typing import Any, NamedTuple, Self

import numpy as np
import numpy.typing as npt

from cellgaps.cogaps.problem import Problem, read_uncertainty
from cellgaps.cogaps.transform import Transform, TransformName, choose_transform
from cellgaps.io.inputs import Expression, Matrix
from cellgaps.io.side.labels import GeneSelection, gene_mask
from cellgaps.running.checkpoint import fingerprint

log = logging.getLogger("cellgaps")


class Given(NamedTuple):
    n_genes: int
    """Of the input, before `mask_var`."""
    shape: tuple[int, int]
    """Of what was fitted."""
    total: float
    """Of the values that were fitted, after the transform."""

    @classmethod
    def of(cls, fitted: Matrix, n_genes: int) -> Self:
        return cls(n_genes, fitted.shape, float(fitted.data.sum(dtype=np.float64)))


class Prepared(NamedTuple):
    problem: Problem
    transform: Transform
    chosen_genes: npt.NDArray[np.bool_]


def prepare(
    expression: Expression, transform: TransformName | Transform, mask_var: "GeneSelection | None", uncertainty: Any
) -> Prepared:
    chosen = gene_mask(mask_var, expression.annotations.var, "mask_var")
    scale = choose_transform(transform, expression, has_uncertainty=uncertainty is not None)
    log.info("factorizing %s", scale)
    matrix = scale.apply(expression.matrix)
    origin = f"{zlib.crc32(np.ascontiguousarray(expression.matrix.data).data)} {fingerprint(chosen)} {scale!r}"
    problem = Problem(matrix if chosen.all() else matrix[:, chosen], origin=origin)
    del matrix
    if uncertainty is not None:
        problem = problem.with_uncertainty(read_uncertainty(uncertainty, expression)[:, chosen])
    return Prepared(problem, scale, chosen)
