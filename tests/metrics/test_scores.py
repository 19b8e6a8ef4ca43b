"""Each score against its definition, written out as loops over pairs."""

import math
import tracemalloc
from collections import Counter
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from anndata import AnnData
from hypothesis import assume, given
from hypothesis import strategies as st

from cellgaps import InputError, metrics

TIED_PAIRS = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=2, max_size=12)


def columns(pairs):
    return [list(column) for column in zip(*pairs, strict=True)]


def entropy(items):
    return -sum(n / len(items) * math.log(n / len(items)) for n in Counter(items).values())


@given(TIED_PAIRS)
def test_ari_counts_pairs(pairs):
    both, first, second = (sum(a == b for a, b in combinations(items, 2)) for items in (pairs, *columns(pairs)))
    chance, best = first * second / math.comb(len(pairs), 2), (first + second) / 2
    assert metrics.ari(*columns(pairs)) == pytest.approx((both - chance) / (best - chance) if best > chance else 1)


@given(TIED_PAIRS)
def test_nmi_is_twice_the_information_over_the_entropies(pairs):
    total = sum(map(entropy, columns(pairs)))
    assert metrics.nmi(*columns(pairs)) == pytest.approx(2 * (total - entropy(pairs)) / total if total else 1, abs=1e-9)


@pytest.mark.parametrize("score", [metrics.ari, metrics.nmi])
def test_one_cluster(score):
    assert score(["a"] * 4, [7] * 4) == 1
    assert score(["a", "a", "b", "b"], [7] * 4) == 0


@given(TIED_PAIRS, st.booleans())
def test_silhouette_compares_own_and_nearest_label(pairs, squared):
    places, labels = columns(pairs)
    assume(len(set(labels)) > 1)

    def width(i):
        def mean_distance(label):
            return np.mean(
                [abs(x - places[i]) ** (1 + squared) for j, (x, y) in enumerate(pairs) if y == label and j != i]
            )

        if labels.count(labels[i]) == 1:
            return 0
        own, other = mean_distance(labels[i]), min(map(mean_distance, set(labels) - {labels[i]}))
        return (other - own) / (max(own, other) or 1)

    expected = np.mean([width(i) for i in range(len(pairs))])
    assert metrics.silhouette(np.array(places)[:, None], labels, squared=squared) == pytest.approx(expected, abs=1e-9)


def test_silhouette_holds_no_square_matrix(monkeypatch):
    monkeypatch.setattr("cellgaps.metrics.scores.DISTANCE_BLOCK_MB", 1)
    points, labels = np.random.default_rng(0).random((3000, 2)), np.arange(3000) % 3
    metrics.silhouette(points[:9], labels[:9])  # loads the library
    tracemalloc.start()
    metrics.silhouette(points, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000**2


@given(TIED_PAIRS)
def test_pos_and_kendall_sum_over_pairs(pairs):
    stages, times = columns(pairs)
    assume(len(set(stages)) > 1)
    gaps, order = np.array([(b[0] - a[0], np.sign(b[1] - a[1])) for a, b in combinations(pairs, 2)]).T
    assert metrics.pos(stages, times) == pytest.approx(gaps @ order / np.abs(gaps).sum())
    untied = np.count_nonzero(gaps) * np.count_nonzero(order)
    tau = np.sign(gaps) @ order / math.sqrt(untied) if untied else math.nan
    assert metrics.kendall_tau(stages, times) == pytest.approx(tau, nan_ok=True)


def test_ordered_categories_are_stages():
    stages = pd.Series(pd.Categorical(["late", "early", "mid"], ["early", "mid", "late"], ordered=True))
    assert metrics.pos(stages, [3, 1, 2]) == 1
    assert metrics.pos(stages, [1, 3, 2]) == -1


@given(TIED_PAIRS)
def test_roc_area_is_the_chance_that_a_positive_wins(pairs):
    hits, misses = ([score for kind, score in pairs if (kind > 1) == wanted] for wanted in (True, False))
    assume(hits and misses)
    kinds, scores = columns(pairs)
    wins = np.mean([(a > b) + (a == b) / 2 for a, b in product(hits, misses)])
    assert metrics.roc_auc(np.array(kinds) > 1, scores) == pytest.approx(wins)


def test_rank_sum():
    assert metrics.rank_sum([4, 5, 6], [1, 2, 3], alternative="greater") == pytest.approx(1 / math.comb(6, 3))
    assert metrics.rank_sum([4, 5, 6], [1, 2, 3]) == pytest.approx(2 / math.comb(6, 3))
    assert metrics.rank_sum([1, 1], [1, 1]) == 1


@pytest.fixture
def pair():
    rng = np.random.default_rng(0)
    truth = rng.poisson(1, (30, 12)).astype(float)
    return truth, (truth + rng.normal(size=truth.shape)) * (rng.random(truth.shape) < 0.7)


@pytest.mark.parametrize("form", [np.asarray, np.ravel, sp.csr_matrix, sp.csc_array, AnnData, pd.DataFrame])
def test_sse_and_pcc_cover_every_entry(pair, form, monkeypatch):
    monkeypatch.setattr("cellgaps.metrics.fidelity.BLOCK_ENTRIES", 20)
    truth, estimate = pair
    assert metrics.sse(form(truth), form(estimate)) == pytest.approx(np.linalg.norm(truth - estimate))
    assert metrics.pcc(form(truth), form(estimate)) == pytest.approx(np.corrcoef(truth.ravel(), estimate.ravel())[0, 1])


def test_named_matrices_are_matched_by_name(pair):
    frame = pd.DataFrame(pair[0]).rename(index="c{}".format, columns="g{}".format)
    assert metrics.sse(frame, frame.iloc[::-1, ::-1]) == 0


def test_a_constant_has_no_correlation():
    assert math.isnan(metrics.pcc([1, 2, 3], [0, 0, 0]))


@pytest.mark.parametrize("between", ["genes", "cells"])
def test_correlation_agreement(pair, between):
    true, found = (np.corrcoef(x, rowvar=between == "cells") for x in pair)
    upper = np.triu_indices_from(true, 1)
    expected = np.corrcoef(true[upper], found[upper])[0, 1]
    assert metrics.correlation_agreement(*pair, between=between) == pytest.approx(expected)


PAIRED = [metrics.ari, metrics.nmi, metrics.sse, metrics.pcc, metrics.pos, metrics.kendall_tau, metrics.roc_auc]


@pytest.mark.parametrize("score", PAIRED)
@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ([0, 1, 1], [0, 1], "lengths differ"),
        ([0, None, 1], [0, 1, 1], "missing"),
        ([0, 1, 1], [0, 1, np.nan], "position 2"),
        ([], [], "list of"),
    ],
)
def test_bad_vectors_are_refused(score, first, second, message):
    with pytest.raises(InputError, match=message):
        score(first, second)


@pytest.mark.parametrize(
    ("score", "arguments", "message"),
    [
        (metrics.silhouette, (np.eye(3), "aaa"), "list of labels"),
        (metrics.silhouette, (np.eye(3), [1, 1, 1]), "two different labels"),
        (metrics.silhouette, (np.eye(3), [1, 2]), "lengths differ"),
        (metrics.silhouette, (sp.eye(3), [1, 2, 2]), "principal_components"),
        (metrics.pos, ([1, 1], [1, 2]), "two different stages"),
        (metrics.pos, (["6h", "24h"], [1, 2]), "ordered pandas Categorical"),
        (metrics.roc_auc, ([1, 1], [1, 2]), "one of each"),
        (metrics.sse, (np.ones((3, 2)), np.ones((2, 3))), "2 cells and the data has 3"),
        (metrics.pcc, (np.eye(2), np.full((2, 2), np.inf)), "infinite"),
        (metrics.correlation_agreement, (np.ones((4, 4)), np.eye(4)), "that vary"),
    ],
)
def test_other_bad_arguments_are_refused(score, arguments, message):
    with pytest.raises(InputError, match=message):
        score(*arguments)
