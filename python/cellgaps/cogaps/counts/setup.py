"""From the user's data to the count model's problem."""

import logging
import zlib
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cellgaps.cogaps.counts.batches import MAX_BATCHES, Batches
from cellgaps.cogaps.counts.influence import gene_influence
from cellgaps.cogaps.counts.sample import learning_cells
from cellgaps.cogaps.models.counts import CountProblem
from cellgaps.cogaps.posterior import Posterior
from cellgaps.cogaps.problem import MAX_VALUE
from cellgaps.data.expression import Expression
from cellgaps.data.rows import RowBlocks
from cellgaps.data.scale import Scale
from cellgaps.data.sparse import Matrix, with_values
from cellgaps.errors import InputError
from cellgaps.io.side.labels import cell_values
from cellgaps.memory import require_memory
from cellgaps.running.execution import Execution

log = logging.getLogger("cellgaps")

_BYTES_TO_JUDGE_GENES = 9


def count_rows(expression: Expression, scale: Scale | None = None) -> RowBlocks:
    """The counts behind the values or, where there are none, the values on a linear scale.

    A `scale` that is known already takes the place of the expression's own judgement.
    """
    scale = scale or expression.scale
    if scale.kind == "counts" or (scale.is_linear and not scale.holds_counts):
        return expression.rows
    return expression.rows.mapped(scale.counts if scale.holds_counts else partial(_linear, scale))


def _linear(scale: Scale, block: Matrix) -> Matrix:
    return with_values(block, scale.to_linear(block.data))


def read_batches(batch_key: Any, obs: pd.DataFrame) -> tuple[Batches, tuple[str, ...]]:
    """Each cell's batch, as yet without effects, and the batches' names. There are none without a `batch_key`."""
    if batch_key is None:
        return Batches.without_effects(np.zeros(len(obs), np.uint32)), ()
    codes, labels = pd.factorize(cell_values(batch_key, obs, "batch_key"))
    names, renumbered = np.unique(np.array(list(map(str, labels))), return_inverse=True)
    if len(names) > MAX_BATCHES:
        raise InputError(f"batch_key has {len(names):,} different values, and the limit is {MAX_BATCHES:,} batches")
    return Batches.without_effects(renumbered[codes], len(names)), tuple(names.tolist())


def count_problem(
    expression: Expression,
    chosen: np.ndarray,
    has_counts: np.ndarray,
    batch_key: Any,
    fixed: dict[str, Any],
    earlier: tuple[Posterior, np.ndarray] | None,
    picks: bool,
    execution: Execution,
) -> CountProblem:
    """`earlier` is the fit whose gene weights are fixed, with the row in it of each chosen gene.

    Cells that lack counts in the `chosen` genes, as in an unfiltered matrix, have no say in the patterns.
    """
    if not has_counts.any():
        raise InputError("nothing is left to fit: every chosen gene is zero")
    shards = execution.shards(count_rows(expression).of_genes(chosen))
    batches, names = read_batches(batch_key, expression.annotations.obs)
    cells = None
    if "fixed_cells" not in fixed:
        cells = learning_cells(shards, batches, has_counts, execution, keeps_rare=not fixed)
    counts = shards.rows.whole() if cells is None else shards.take(cells, "reading a sample")
    if (largest := counts.data.max()) > MAX_VALUE:
        raise InputError(f"the largest value, {largest:g}, is past the limit of {MAX_VALUE:g}")
    require_memory(_BYTES_TO_JUDGE_GENES * counts.nnz, f"judging the genes of {counts.shape[0]:,} cells")
    counts, sampled = counts.astype(np.float32, copy=False), batches if cells is None else batches.of_cells(cells)
    origin = "" if execution.asked.checkpoint is None else _origin(expression, counts, picks, execution)

    if (genes := fixed.get("fixed_genes")) is None:
        sampled = sampled.measured(counts).in_effect()
        influence = gene_influence(counts, sampled, picks=picks)
    elif earlier is None:
        influence = gene_influence(counts, sampled, picks=False, keeps_unseen=True) * genes.any(axis=1)
    else:
        influence = np.asarray(earlier[0].gene_influence)[earlier[1]]
    if not influence.any():
        raise InputError("the data have none of the genes that tell these patterns apart")
    problem = CountProblem(counts, **fixed, origin=origin, influence=influence, batches=sampled, batch_names=names)
    if genes is not None:
        problem = _with_effects(problem, earlier, execution)
    if len(names) > 1 and problem.known_effects is None:
        found = "differ" if problem.batches.spreads.any() else "differ no more than by chance, so they get no effects"
        log.info("the %d batches %s", len(names), found)
    return replace(problem, all_codes=batches.codes, shards=None if cells is None else shards)


def _origin(expression: Expression, counts: Matrix, picks: bool, execution: Execution) -> str:
    """What tells this problem from others with the same zeros. Logarithms are identified as they were given."""
    if expression.scale.is_linear:
        values = str(zlib.crc32(np.ascontiguousarray(counts.data).data))
    else:
        rows = expression.rows
        values = f"{execution.shards(rows, here=rows.is_in_memory).fingerprint()} {expression.scale}"
    return values if picks else f"{values} masked"


def _with_effects(
    problem: CountProblem, earlier: tuple[Posterior, np.ndarray] | None, execution: Execution
) -> CountProblem:
    """Batches that the earlier fit knows keep their effects. Others learn theirs against the fixed patterns."""
    names, had_effects = problem.batch_names, False
    if earlier and (effects := earlier[0].batch_effects) is not None:
        known, had_effects = earlier[0].batch_names, bool((effects != 1).any())
        if names and set(names) <= set(known):
            return replace(problem, known_effects=effects[earlier[1]][:, list(map(known.index, names))])
    if not names and not had_effects:
        return problem
    assert problem.fixed_genes is not None
    batches = problem.batches
    expected = batches.sums(problem.unadjusted_loadings(execution.job())) @ problem.fixed_genes.T
    return replace(problem, batches=batches.measured_against(batches.sums(problem.matrix), expected))
