"""Names patterns by the gene sets that they favour."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain
from typing import Literal, NamedTuple, TypeAlias, get_args

import numpy as np
import numpy.typing as npt
import pandas as pd
import polars as pl
import scipy

from cellgaps.data.names import Names
from cellgaps.errors import InputError
from cellgaps.io.side import labels
from cellgaps.memory import require_memory
from cellgaps.options import MAX_SEED, one_of, resolve_threads, whole_number
from cellgaps.patterns.fit import Fit
from cellgaps.patterns.like_genes import LikeGenes
from cellgaps.patterns.markers import Distances, Ranking, Threshold
from cellgaps.patterns.naming import mismatch_advice, n_shared, namings
from cellgaps.patterns.permutation import RankedGenes, Statistic, Tested, enrichment_score, mean_value, running_sums
from cellgaps.patterns.weights import alphabetical_order, pattern_vector, table_of, z_scores

log = logging.getLogger("cellgaps")

Method: TypeAlias = Literal["specific", "z", "ranked", "markers"]

DEFAULT_PERMUTATIONS = 10_000
MIN_MATCHED_SHARE = 0.05


class _Matched(NamedTuple):
    """The fit's genes that have counts, in alphabetical order, so that their order in the data can change nothing."""

    rows: np.ndarray
    """Where each lies in the fit."""
    names: np.ndarray
    sets: dict[str, np.ndarray]
    """Each set's positions among `rows`."""


def enrich(
    fit: Fit,
    gene_sets: labels.GeneSets,
    method: Method = "specific",
    *,
    min_size: int = 2,
    max_size: int | None = None,
    threshold: Threshold | None = None,
    n_permutations: int | None = None,
    gene_key: str | None = None,
    seed: int = 0,
    threads: int | None = None,
) -> pl.DataFrame:
    """Finds the gene sets that are particular to each pattern. Genes without counts are left out of every method.

    Args:
        gene_sets: A GMT file, or a dict from names to lists of genes.
        method: "specific" asks whether a set lies higher in the pattern's ranking of markers than random genes of like
            expression do. The others are R CoGAPS's statistics, which are not calibrated, since they favour any set of
            abundant genes: "z" is the set's mean Z-score, "ranked" is GSEA's positive score on the gene weights, and
            "markers" is the hypergeometric test of the overlap with `markers(threshold)`.
        min_size, max_size: Test the sets that have this many of the fitted genes.
        threshold: For "markers": "all" (the default) or "cut".
        n_permutations: The most random sets to draw, by default 10,000 for "z" and "ranked". "specific" computes its
            null, and draws random sets only if this is given.
        gene_key: The column of var that names genes as the sets do. By default, whichever matches best.

    Returns:
        By pattern, best first: `pattern`, `gene_set`, `listed` (its genes), `size` (those that were fitted), `score`,
        `fold` (the score over a random set's), `p_value`, `q_value` (Benjamini-Hochberg, within the pattern), `genes`
        (the members that make the score, best first) and `method`.
    """
    one_of("method", method, get_args(Method))
    if (n_permutations if method == "markers" else threshold) is not None:
        raise InputError("threshold is for method='markers', and n_permutations for the other methods")
    seed, threads = whole_number("seed", seed, 0, MAX_SEED), resolve_threads(threads)
    listed = labels.gene_sets(gene_sets)
    matched = _match(fit, listed, gene_key, min_size, max_size)
    sets = list(matched.sets.values())
    if method == "specific":
        evidence = Ranking(fit).evidence
        like = LikeGenes(evidence.score[matched.rows] * fit.gene_mean.any(axis=0), evidence.expression[matched.rows])
        count = None if n_permutations is None else _checked_permutations(n_permutations, sets, fit.n_patterns)
        tested, drivers = like.test(sets, count, seed), like.leading_genes(sets)
    elif method == "markers":
        tested, drivers = _test_markers(fit, matched, threshold or "all")
    else:
        ranked = RankedGenes((fit.gene_mean if method == "ranked" else z_scores(fit))[matched.rows])
        statistic: Statistic = enrichment_score if method == "ranked" else mean_value
        count = _checked_permutations(n_permutations, sets, fit.n_patterns)
        tested, drivers = ranked.test(statistic, sets, count, seed, threads), _leading_genes(ranked, sets, method)

    of_set, of_pattern = np.indices(tested.score.shape).reshape(2, -1)
    columns = {
        "pattern": np.array(fit.pattern_names, object)[of_pattern],
        "gene_set": np.array(list(matched.sets), object)[of_set],
        "listed": np.array([len(listed[name]) for name in matched.sets])[of_set],
        "size": np.array(list(map(len, sets)))[of_set],
        "score": tested.score.ravel(),
        "fold": (tested.score / np.where(tested.expected > 0, tested.expected, np.nan)).ravel(),
        "p_value": tested.p_value.ravel(),
        "q_value": scipy.stats.false_discovery_control(tested.p_value).ravel(),
    }
    order = np.lexsort((-columns["fold"], columns["p_value"], of_pattern))
    genes = pl.Series("genes", [matched.names[drivers[row]].tolist() for row in order], pl.List(pl.String))
    label = method if method == "specific" else f"{method} (R's statistic, not calibrated)"
    return pl.DataFrame([*table_of(columns, order), genes, pl.Series("method", [label] * len(order))])


def membership(
    fit: Fit,
    genes: Iterable[str],
    *,
    pattern_weights: npt.ArrayLike | None = None,
    n_permutations: int | None = None,
    gene_key: str | None = None,
    seed: int = 0,
) -> pl.DataFrame:
    """Whether each gene of one set behaves like the set: R CoGAPS's membership statistic, which is not calibrated.

    Each pattern counts by -log p of the set's "z" test in it, times its `pattern_weights`. A gene's `score` is the
    mean, so weighted, of each pattern's share of its Z-scores. Its `p_value` is the share of the genes outside the
    set that score as well, and `q_value` corrects that over the set.
    """
    given = np.ones(fit.n_patterns) if pattern_weights is None else pattern_weights
    emphasis = pattern_vector(fit, given, "pattern_weights", 1e12)
    matched = _match(fit, labels.gene_sets({"genes": genes}), gene_key, 2, None)
    members, z = matched.sets["genes"], z_scores(fit)[matched.rows]
    count = _checked_permutations(n_permutations, [members], fit.n_patterns)
    seed = whole_number("seed", seed, 0, MAX_SEED)
    [p_values] = RankedGenes(z).test(mean_value, [members], count, seed, threads=1).p_value
    activity = -np.log(np.maximum(p_values, 1 / (count + 1))) * emphasis
    totals = z.sum(axis=1)
    scores = (z * activity).sum(axis=1) / (activity.sum() or 1) / np.where(totals > 0, totals, 1)
    others = np.sort(np.delete(scores, members))
    p_values = (len(others) - np.searchsorted(others, scores[members]) + 1) / (len(others) + 1)
    table = {"gene": matched.names[members], "score": scores[members], "p_value": p_values}
    table["q_value"] = scipy.stats.false_discovery_control(p_values)
    return table_of(table, np.argsort(-scores[members], kind="stable"))


def naming_of_sets(var: pd.DataFrame, listed: dict[str, list[str]], gene_key: str | None = None) -> tuple[Names, str]:
    """The genes' names as the sets spell them, and in words how many match. Too few are refused."""
    wanted = set(chain.from_iterable(listed.values()))
    column, names = max(namings(var, gene_key).items(), key=lambda item: n_shared(item[1], wanted))
    n_matched = n_shared(names, wanted)
    found = f"{n_matched:,} of the {len(wanted):,} genes in the sets are among the {len(names):,} fitted ({column})"
    if n_matched <= MIN_MATCHED_SHARE * min(len(wanted), len(names)):
        raise InputError(f"only {found}. {mismatch_advice(names, wanted)}")
    return names, found


def _match(
    fit: Fit, listed: dict[str, list[str]], gene_key: str | None, min_size: int, max_size: int | None
) -> _Matched:
    min_size = whole_number("min_size", min_size, 1, 2**31)
    max_size = 2**31 if max_size is None else whole_number("max_size", max_size, min_size, 2**31)
    names, found = naming_of_sets(fit.annotations.var, listed, gene_key)
    rows = alphabetical_order(fit.gene_names)
    rows = rows[~fit.empty_genes[rows]]
    positions = defaultdict(list)  # Several identifiers may share a symbol.
    for position, name in enumerate(names[rows]):
        positions[name].append(position)
    sets = {name: [at for gene in listed[name] for at in positions.get(gene, ())] for name in sorted(listed)}
    max_size = min(max_size, len(rows) - 1)
    sized = {name: np.sort(members) for name, members in sets.items() if min_size <= len(members) <= max_size}
    if not sized:
        raise InputError(f"no gene set has from {min_size:,} to {max_size:,} of the fitted genes: {found}")
    log.info("%s; testing %d of %d sets", found, len(sized), len(sets))
    return _Matched(rows, names.to_numpy()[rows], sized)


def _checked_permutations(asked: int | None, sets: list[np.ndarray], n_patterns: int) -> int:
    count = DEFAULT_PERMUTATIONS if asked is None else whole_number("n_permutations", asked, 100, 10**7)
    largest = max(map(len, sets))  # Each draw keeps its genes, and a score for each pattern at up to 80 sizes.
    each = 5 * largest + 8 * n_patterns * min(2 * len(sets), largest, 80)
    require_memory(count * each, f"drawing {count:,} random gene sets")
    return count


def _test_markers(fit: Fit, matched: _Matched, threshold: Threshold) -> tuple[Tested, list[np.ndarray]]:
    ranking = Distances(fit)
    is_marker = np.zeros(fit.gene_mean.shape, np.bool_)
    for pattern, rows in enumerate(ranking.markers(threshold)):
        is_marker[rows, pattern] = True
    is_marker, ranks = is_marker[matched.rows], ranking.ranks[matched.rows]
    drivers = []
    for members in matched.sets.values():
        for pattern in range(fit.n_patterns):
            hits = members[is_marker[members, pattern]]
            drivers.append(hits[np.argsort(ranks[hits, pattern])])
    overlaps = np.array(list(map(len, drivers)), np.float64).reshape(-1, fit.n_patterns)
    sizes, n_markers = np.array([[len(members)] for members in matched.sets.values()]), is_marker.sum(axis=0)
    p_values = np.asarray(scipy.stats.hypergeom.sf(overlaps - 1, len(is_marker), n_markers, sizes))
    return Tested(overlaps, sizes * n_markers / len(is_marker), p_values), drivers


def _leading_genes(ranked: RankedGenes, sets: list[np.ndarray], method: Method) -> list[np.ndarray]:
    """For each set and then each pattern, the members that make its score, best first."""
    drivers, typical = [], ranked.values.mean(axis=0)
    for members in sets:
        values, places, n_genes = ranked.of([members])
        if method == "ranked":
            walk = running_sums(values, places, n_genes)[:, 0]
            counts = (walk.argmax(axis=0) + 1) * (walk.max(axis=0) > 0)
        else:
            counts = (values[:, 0] > typical).sum(axis=0)
        drivers += [ranked.orders[places[:count, 0, pattern], pattern] for pattern, count in enumerate(counts)]
    return drivers
