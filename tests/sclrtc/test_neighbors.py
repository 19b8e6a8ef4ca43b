import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist

import cellgaps as cg
from cellgaps import _native
from cellgaps.data.sparse import to_native
from cellgaps.sclrtc import approximate, neighbors
from cellgaps.sclrtc.settings import PRESETS
from reference import sclrtc as reference


def nothing(_):
    pass


JOB = _native.Job(2, nothing)


@pytest.mark.parametrize(("n", "dimensions", "count"), [(1, 3, 4), (5, 1, 9), (64, 20, 1), (65, 7, 30), (333, 20, 30)])
def test_the_exact_search_finds_the_nearest(n, dimensions, count):
    points = np.random.default_rng(n).normal(size=(n, dimensions)).astype(np.float32)
    squares, found = (table.reshape(n, count) for table in _native.nearest(JOB, points, count))
    distances = cdist(points, points, "sqeuclidean")
    assert np.array_equal(found[:, :n], reference.closest(distances, count))
    assert np.allclose(squares[:, 1:n], np.sort(distances)[:, 1:count], rtol=1e-5)
    assert (found[:, n:] == _native.ABSENT).all()


@pytest.mark.parametrize("n_cells", [400, 60_000])
def test_components_are_the_leading_ones_whether_or_not_they_are_fitted_to_a_sample(n_cells):
    random = np.random.default_rng(0)
    means = random.gamma(1, size=(n_cells, 4)) * [8, 4, 2, 1] @ random.gamma(0.3, size=(4, 50))
    dense = random.poisson(means).astype(np.float32)
    found = _native.principal_components(JOB, to_native(sp.csr_matrix(dense)), 0).reshape(n_cells, -1)
    u, s, _ = np.linalg.svd(dense - dense.mean(axis=0, dtype=float), full_matrices=False)
    assert np.allclose(np.abs((found[:, :4] * u[:, :4]).sum(axis=0)), s[:4], rtol=1e-3)
    assert np.allclose(np.linalg.norm(found[:, :4], axis=0), s[:4], rtol=1e-3)


def test_the_papers_tensors_hold_the_cells_of_the_slow_version():
    logged = np.log2(
        1 + np.random.default_rng(0).gamma(1, 9, (150, 60)) * (np.random.default_rng(1).random((150, 60)) < 0.5)
    )
    natural = sp.csr_matrix(np.c_[logged, np.zeros((150, 500))] * np.log(2), dtype=np.float32)
    members, weights = neighbors.find_members(natural, PRESETS["paper"], 0, 2, nothing)
    assert np.array_equal(members.reshape(-1, 5, 5), reference.paper_members(logged, 5, 5))
    assert (weights == 1).all()


@pytest.fixture
def sparing(monkeypatch):
    """Makes small inputs take the approximate search, which then scans a fraction of them."""
    monkeypatch.setattr(neighbors, "LARGEST_EXACT_SEARCH", 100)
    monkeypatch.setattr(approximate, "SCANNED", 600)
    monkeypatch.setattr(approximate, "SCANNED_PART", 1)
    monkeypatch.setattr(approximate, "SHARE", 500)


def test_the_approximate_search_finds_most_and_is_repeatable(sparing):
    points = (np.random.default_rng(0).normal(size=(4000, 20)) * 0.8 ** np.arange(20)).astype(np.float32)
    (squares, found), *others = (approximate.approximate_nearest(points, 30, 5, n, nothing) for n in (1, 2, 7))
    exact = _native.nearest(JOB, points, 30)[1].reshape(found.shape)
    assert 0.9 < (found[:, :, None] == exact[:, None]).any(axis=2).mean() < 1
    assert np.array_equal(found[:, 0], np.arange(4000))
    assert np.allclose(squares[:, 1:], np.square(points[found[:, 1:]] - points[:, None]).sum(axis=2), rtol=0.01)
    assert all(np.array_equal(squares, other[0]) and np.array_equal(found, other[1]) for other in others)


def test_the_approximate_search_puts_each_of_many_twins_first(sparing):
    found = approximate.approximate_nearest(
        np.repeat(np.eye(20, dtype=np.float32)[:2], 1500, axis=0), 30, 0, 2, nothing
    )[1]
    assert np.array_equal(found[:, 0], np.arange(3000))
    assert (found[:, 1:] != found[:, :1]).all()
    assert (found // 1500 == found[:, :1] // 1500).all()


def test_imputing_through_the_approximate_search_gives_nearly_the_same(sparing, data, imputed):
    gap = cg.impute(data, seed=0).matrix - imputed.matrix
    assert 0 < np.linalg.norm(gap.data) < 0.01 * np.linalg.norm(imputed.matrix.data)
