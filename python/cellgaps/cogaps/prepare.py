"""From the user's data to the problem that chains run on."""

import logging
import zlib
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from cellgaps.cogaps.counts.setup import count_problem
from cellgaps.cogaps.models.normal import NormalProblem, as_one_sigma, read_uncertainty, shard_count
from cellgaps.cogaps.models.unread import UnreadProblem
from cellgaps.cogaps.posterior import Floats
from cellgaps.cogaps.problem import FixedFactor, Problem
from cellgaps.cogaps.settings import FitOptions, ModelOptions
from cellgaps.cogaps.transform import Transform, choose_transform
from cellgaps.data.droplets import are_droplets
from cellgaps.data.expression import Expression
from cellgaps.data.sparse import Matrix
from cellgaps.errors import InputError
from cellgaps.io.side.labels import gene_mask
from cellgaps.running.checkpoint import fingerprint
from cellgaps.running.execution import Execution
from cellgaps.running.shards import Shards

log = logging.getLogger("cellgaps")


class Prepared(NamedTuple):
    problem: Problem
    transform: Transform
    """What gave the problem its values."""
    chosen: npt.NDArray[np.bool_]
    """A mask of the genes that the problem has."""
    fixed: FixedFactor | None
    cell_totals: Floats
    """Each cell's sum over those genes, as they were given. It is zero for an empty droplet."""


def prepare(expression: Expression, options: ModelOptions, execution: Execution) -> Prepared:
    chosen = gene_mask(options.mask_var, expression.annotations.var, "mask_var")
    fixed = None
    if isinstance(options, FitOptions) and options.fixed_genes is not None:
        fixed = FixedFactor.read(options.fixed_genes, expression.gene_names[chosen], "gene")
    elif isinstance(options, FitOptions) and options.fixed_cells is not None:
        fixed = FixedFactor.read(options.fixed_cells, expression.cell_names, "cell")
    held: dict[str, Any] = {fixed.option: fixed.values} if fixed else {}

    model = _model(expression, options, fixed, execution)
    shards = execution.shards(expression.rows, here=expression.rows.is_in_memory)
    (totals, n_seen), _ = shards.reduce(partial(_cell_sums, chosen), "adding up")
    if model == "counts":
        if count := np.count_nonzero(is_droplet := are_droplets(n_seen)):
            log.warning("%s cells show so few genes that they are taken as empty droplets (empty_cells)", f"{count:,}")
            totals[is_droplet] = 0
        log.info("factorizing with the count model")
        picks = options.mask_var is None
        counts = count_problem(
            expression, chosen, totals > 0, options.batch_key, held, options.earlier, picks, execution
        )
        return Prepared(counts, Transform.to_counts(expression.scale), chosen, fixed, totals)
    transform = choose_transform(options.transform, expression, shards, has_uncertainty=options.uncertainty is not None)
    log.info("factorizing %s with the published model", transform)
    origin = "" if execution.asked.checkpoint is None else _origin(expression, chosen, transform)
    shards.release()
    if _stays_unread(shards, options, execution):
        unread = UnreadProblem.of(execution.shards(expression.rows.mapped(transform.apply).of_genes(chosen)), origin)
        return Prepared(replace(unread, **held), transform, chosen, fixed, totals)
    matrix = transform.apply(expression.matrix)
    problem = NormalProblem(matrix if chosen.all() else matrix[:, chosen], origin=origin)
    del matrix
    if sigma := as_one_sigma(options.uncertainty):
        problem = problem.with_one_sigma(sigma)
    elif options.uncertainty is not None:
        problem = problem.with_uncertainty(read_uncertainty(options.uncertainty, expression)[:, chosen])
    return Prepared(replace(problem, **held), transform, chosen, fixed, totals)


def _cell_sums(genes: np.ndarray, _job: object, block: Matrix) -> tuple[list[np.ndarray], tuple[()]]:
    return [(block @ genes).astype(np.float32), np.diff(block.indptr).astype(np.int32)], ()


def _origin(expression: Expression, chosen: npt.NDArray[np.bool_], transform: Transform) -> str:
    checksum = 0
    for block in expression.rows.with_progress("checking"):
        checksum = zlib.crc32(np.ascontiguousarray(block.data).data, checksum)
    return f"{checksum} {fingerprint(chosen)} {transform!r}"


def _stays_unread(shards: Shards, options: ModelOptions, execution: Execution) -> bool:
    """Whether the published model will run sharded, on workers that read their own rows."""
    is_plain = isinstance(options, FitOptions) and not options.has_subsets and options.uncertainty is None
    can_shard = is_plain and options.sampler != "queue" and shard_count(shards.rows.shape[0]) > 1
    return bool(can_shard and execution.workers and execution.workers.client and shards.is_spread)


def _model(expression: Expression, options: ModelOptions, fixed: FixedFactor | None, execution: Execution) -> str:
    """Settles "auto". The options have already done so if one of them belongs to the published model."""
    if options.model != "auto":
        return options.model
    if stored := execution.stored():
        reason = None if "n_refits" in stored.options else "the checkpoint was made with the published model"
    elif fixed and not fixed.is_of_count_model:
        reason = f"{fixed.option} is not scaled as the count model's weights are"
    else:
        reason = None if expression.scale.holds_counts else f"no counts lie behind these values ({expression.scale})"
    if reason and options.batch_key is not None:
        raise InputError(f"batch_key needs the count model, but {reason}. Give counts, or insist with model='counts'.")
    return "cogaps" if reason else "counts"
