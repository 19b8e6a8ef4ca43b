import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from cellgaps.cogaps.diagnostics.modes import correlations
from cellgaps.cogaps.subsets.consensus import find_consensus

TRUE = np.random.default_rng(0).gamma(1, size=(300, 4))


def noisy_copies(*columns, noise=0.1):
    return TRUE[:, columns] + noise * np.random.default_rng(1).random((len(TRUE), len(columns)))


def sources(found):
    alike = correlations(found.patterns, TRUE)
    assert (alike.max(axis=1) > 0.9).all()
    return alike.argmax(axis=1).tolist()


def test_the_consensus_equals_that_of_r(shared):
    given, expected = (
        pd.read_csv(shared / f"reference/cogaps/consensus.{name}.csv.gz", index_col=0).to_numpy()
        for name in ("input", "output")
    )
    assert_allclose(find_consensus(given, 3, 4).patterns, expected, rtol=1e-12)


def test_members_are_weighted_by_the_cube_of_their_correlation():
    members = noisy_copies(0, 0, 0) + np.random.default_rng(2).random((300, 3)) * [0, 2, 8]
    r = np.array([np.corrcoef(member, members.mean(axis=1))[0, 1] for member in members.T])
    mean = sum(round(each, 3) ** 3 * member for each, member in zip(r, members.T, strict=True))
    found = find_consensus(members, 1, 3)
    assert_allclose(found.patterns[:, 0], mean / mean.max())
    assert_allclose(found.correlations, r)


def test_patterns_are_matched_in_any_order():
    found = find_consensus(noisy_copies(0, 1, 2, 2, 0, 1, 1, 2, 0), 3, 3)
    assert sources(found) == [0, 1, 2]
    assert found.clusters.tolist() == [0, 1, 2, 2, 0, 1, 1, 2, 0]


def test_a_lone_pattern_gives_way_to_the_halves_of_a_large_cluster():
    candidates = noisy_copies(0, 0, 0, 0, 0, 0, 0, 1)
    candidates[:, :3] += 0.3 * TRUE[:, [2]]
    assert find_consensus(candidates, 2, 4).clusters.tolist() == [0, 0, 0, 1, 1, 1, 1, 2]


def test_a_lone_pattern_is_kept_if_there_would_be_too_few():
    assert sources(find_consensus(noisy_copies(0, 0, 0, 0, 1, 1, 1, 1, 2), 3, 4)) == [0, 1, 2]


def test_the_most_redundant_cluster_goes_if_there_would_be_too_many():
    candidates = noisy_copies(*[0] * 7, 1, 1, 2, 2, 2)
    candidates[:, :3] += 0.3 * TRUE[:, [3]]
    assert sorted(sources(find_consensus(candidates, 3, 4))) == [0, 1, 2]


@given(st.integers(1, 5), st.integers(2, 6), st.integers(0, 2**32), st.floats(0, 1))
def test_any_candidates_give_the_patterns_asked_for(n_patterns, n_subsets, seed, share):
    random = np.random.default_rng(seed)
    count = round(share * n_patterns * n_subsets)
    candidates = random.integers(1, 3, (4, count)).astype(np.float32)  # with ties, copies and constant columns
    found = find_consensus(candidates, n_patterns, n_subsets)
    assert found.patterns.max(axis=0).tolist() == [float(number < count) for number in range(n_patterns)]
    assert (found.patterns >= 0).all()
    assert set(found.clusters) >= set(range(min(count, n_patterns)))
