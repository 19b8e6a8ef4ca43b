"""From the user's data to the problem that chains run on."""

import logging
import zlib

import numpy as np
import numpy.typing as npt

from cellgaps.cogaps.models.normal import NormalProblem, read_uncertainty
from cellgaps.cogaps.problem import Problem
from cellgaps.cogaps.settings import ModelOptions
from cellgaps.cogaps.transform import Transform, choose_transform
from cellgaps.data.expression import Expression
from cellgaps.io.side.labels import gene_mask
from cellgaps.running.checkpoint import fingerprint

log = logging.getLogger("cellgaps")


def prepare(expression: Expression, options: ModelOptions) -> tuple[Problem, Transform, npt.NDArray[np.bool_]]:
    """Returns the problem, the transform that gave its values, and a mask of the genes that it has."""
    chosen = gene_mask(options.mask_var, expression.annotations.var, "mask_var")
    transform = choose_transform(options.transform, expression, has_uncertainty=options.uncertainty is not None)
    log.info("factorizing %s", transform)
    matrix = transform.apply(expression.matrix)
    origin = f"{zlib.crc32(np.ascontiguousarray(expression.matrix.data).data)} {fingerprint(chosen)} {transform!r}"
    problem = NormalProblem(matrix if chosen.all() else matrix[:, chosen], origin=origin)
    del matrix
    if options.uncertainty is not None:
        problem = problem.with_uncertainty(read_uncertainty(options.uncertainty, expression)[:, chosen])
    return problem, transform, chosen
