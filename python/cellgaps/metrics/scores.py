"""Scores on labels, orderings and rankings. Two pandas Series are matched by name, and all else by position."""

import numpy as np
import numpy.typing as npt
import pandas as pd

from cellgaps.data.names import in_order_of
from cellgaps.errors import InputError
from cellgaps.metrics.checks import Codes, Floats, coordinates, finite, label_codes, same_length, stage_numbers
from cellgaps.options import one_of

DISTANCE_BLOCK_MB = 32


def ari(truth: npt.ArrayLike, found: npt.ArrayLike) -> float:
    """The adjusted Rand index: 1 for the same partition, and about 0 for an unrelated one.

    >>> ari(["T", "T", "B", "B"], [1, 1, 0, 0])
    1.0
    """
    from sklearn.metrics import adjusted_rand_score

    return float(adjusted_rand_score(*_partitions(truth, found)))


def nmi(truth: npt.ArrayLike, found: npt.ArrayLike) -> float:
    """Normalised mutual information, 2 I / (H1 + H2). It is 1 if both have one cluster, and 0 if only one has."""
    from sklearn.metrics import normalized_mutual_info_score

    return float(normalized_mutual_info_score(*_partitions(truth, found), average_method="arithmetic"))


def silhouette(points: npt.ArrayLike, labels: npt.ArrayLike, *, squared: bool = False) -> float:
    """The mean silhouette width of the labels among `points` (cells x coordinates), from -1 to 1.

    `squared` uses squared distances, as the scLRTC paper's script does. A cell alone in its label scores 0.
    """
    from sklearn import config_context
    from sklearn.metrics import silhouette_score

    places, codes = coordinates(points), label_codes(in_order_of(points, labels, "labels"), "labels")
    same_length(points=places, labels=codes)
    if not codes.any():
        raise InputError("a silhouette needs at least two different labels")
    if codes.max() + 1 == len(codes):
        return 0.0
    with config_context(working_memory=DISTANCE_BLOCK_MB):
        return float(silhouette_score(places, codes, metric="sqeuclidean" if squared else "euclidean"))


def pos(stages: npt.ArrayLike, pseudotime: npt.ArrayLike) -> float:
    """The pseudotemporal ordering score (Ji and Ji 2016): 1 for the order of the stages, and -1 for its reverse.

    Over all pairs, it sums the later-placed cell's stage minus the earlier-placed cell's, and divides by that sum for
    the perfect order. A pair tied in pseudotime adds nothing.

    >>> pos([0, 1, 2], [0.1, 0.9, 0.5])
    0.5
    """
    known, placed = _orderings(stages, pseudotime)

    def total(order: Floats) -> float:
        before_minus_after = 2 * pd.Series(order).rank().to_numpy() - len(order) - 1
        return float((known - known.min()) @ before_minus_after)

    return total(placed) / total(known)


def kendall_tau(stages: npt.ArrayLike, pseudotime: npt.ArrayLike) -> float:
    """Kendall's tau-b, which allows for ties. It is NaN if every cell has the same pseudotime."""
    from scipy.stats import kendalltau

    return float(kendalltau(*_orderings(stages, pseudotime)).statistic)


def roc_auc(positive: npt.ArrayLike, scores: npt.ArrayLike) -> float:
    """The area under the ROC curve: the chance that a positive outscores a negative, with a tie counting half."""
    from sklearn.metrics import roc_auc_score

    wanted, given = finite(positive, "positive"), finite(in_order_of(positive, scores, "scores"), "scores")
    same_length(positive=wanted, scores=given)
    if set(np.unique(wanted)) != {0, 1}:
        raise InputError("positive must hold True and False, and at least one of each")
    return float(roc_auc_score(wanted, given))


def rank_sum(first: npt.ArrayLike, second: npt.ArrayLike, *, alternative: str = "two-sided") -> float:
    """The Wilcoxon rank-sum p-value for two sets of scores. `alternative="greater"` asks if the first is higher."""
    from scipy.stats import mannwhitneyu

    one_of("alternative", alternative, ("two-sided", "greater", "less"))
    samples = finite(first, "first"), finite(second, "second")
    if not np.ptp(np.concatenate(samples)):
        return 1.0
    return float(mannwhitneyu(*samples, alternative=alternative).pvalue)  # type: ignore[call-overload]


def _partitions(truth: npt.ArrayLike, found: npt.ArrayLike) -> tuple[Codes, Codes]:
    known, given = label_codes(truth, "truth"), label_codes(in_order_of(truth, found, "found"), "found")
    same_length(truth=known, found=given)
    return known, given


def _orderings(stages: npt.ArrayLike, pseudotime: npt.ArrayLike) -> tuple[Floats, Floats]:
    pseudotime = in_order_of(stages, pseudotime, "pseudotime")
    known, placed = stage_numbers(stages, "stages"), finite(pseudotime, "pseudotime")
    same_length(stages=known, pseudotime=placed)
    if not np.ptp(known):
        raise InputError("an ordering can be scored only against at least two different stages")
    return known, placed
