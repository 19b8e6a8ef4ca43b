from unittest.mock import patch

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist

import cellgaps as cg
from cellgaps import _native
from cellgaps.data.scale import Scale
from cellgaps.sclrtc import neighbors, prepare
from cellgaps.sclrtc.depths import Cells
from cellgaps.sclrtc.search import nearest
from reference import sclrtc as reference

JOB = _native.Job(2, int)


def as_cells(values):
    return Cells(sp.csr_matrix(values, dtype=np.float32), Scale("counts"), *np.ones((2, len(values)), np.float32))


def search(points, count, scanned, threads=2):
    with patch.multiple("cellgaps.sclrtc.search", FEWEST_SCANNED=scanned, MOST_SCANNED=scanned):
        return nearest(points, count, _native.Job(threads, int))


@pytest.mark.parametrize(("n", "dimensions", "count"), [(2, 3, 4), (5, 1, 9), (64, 20, 2), (65, 7, 30), (333, 32, 30)])
def test_the_exact_search_finds_and_weighs_the_nearest(n, dimensions, count):
    points = np.random.default_rng(n).normal(size=(n, dimensions)).astype(np.float32)
    found, weights = search(points, count, n)
    assert np.array_equal(found[:, :n], reference.closest(cdist(points, points), count))
    assert np.allclose(weights[:, :n], reference.neighbour_weights(points, found[:, :n]), rtol=1e-4)
    assert (found[:, n:] == _native.ABSENT).all()
    assert not weights[:, n:].any()


def test_the_axes_are_the_leading_components_of_the_scaled_genes():
    random = np.random.default_rng(0)
    counts = random.poisson(random.gamma(1, size=(400, 4)) * [8, 4, 2, 1] @ random.gamma(0.3, size=(4, 90)))
    cells = as_cells(counts).native()
    scalings, loadings, centre, variances = _native.learn_axes(JOB, cells, 0)
    found = _native.project_on_axes(JOB, cells, scalings, loadings.reshape(90, -1)).reshape(400, -1) - centre
    scaled = np.minimum(np.log1p(counts) * scalings[::2], scalings[1::2])
    assert np.all((scaled.std(axis=0) > 0.6) & (scaled.std(axis=0) < 2.001))
    u, s, _ = np.linalg.svd(scaled - scaled.mean(axis=0), full_matrices=False)
    assert np.allclose(np.abs((found[:, :4] * u[:, :4]).sum(axis=0)), s[:4], rtol=1e-3)
    assert np.allclose(variances[:4], s[:4] ** 2 / 400, rtol=1e-3)


def test_the_papers_tensors_hold_the_cells_of_the_slow_version():
    values = np.random.default_rng(0).gamma(1, 9, (150, 60)) * (np.random.default_rng(1).random((150, 60)) < 0.5)
    members, weights = neighbors.most_correlated(as_cells(np.c_[values, np.zeros((150, 500))]), 5, 5, JOB)
    assert np.array_equal(members.reshape(-1, 5, 5), reference.paper_members(np.log2(1 + values), 5, 5))
    assert (weights == 1).all()


def test_the_approximate_search_finds_most_and_is_repeatable():
    points = (np.random.default_rng(0).normal(size=(6000, 20)) * 0.8 ** np.arange(20)).astype(np.float32)
    (found, weights), *others = (search(points, 30, 1200, threads) for threads in (1, 2, 7))
    exact = search(points, 30, 6000)[0]
    assert 0.9 < (found[:, :, None] == exact[:, None]).any(axis=2).mean() < 1
    assert np.array_equal(found[:, 0], np.arange(6000))
    assert all(np.array_equal(found, other[0]) and np.array_equal(weights, other[1]) for other in others)


def test_the_approximate_search_puts_each_of_many_twins_first():
    found = search(np.repeat(np.eye(20, dtype=np.float32)[:2], 1500, axis=0), 30, 600)[0]
    assert np.array_equal(found[:, 0], np.arange(3000))
    assert (found[:, 1:] != found[:, :1]).all()
    assert (found // 1500 == found[:, :1] // 1500).all()


@pytest.mark.parametrize("preset", ["default", "denoise"])
def test_learning_from_a_sample_is_nearly_as_good(monkeypatch, data, preset):
    def error():
        found = cg.impute(data, preset=preset, seed=0).matrix
        return np.linalg.norm((found.log1p() - data.layers["truth"].log1p()).data)

    from_all = error()
    monkeypatch.setattr(prepare, "SAMPLE", 150)
    assert 0 < abs(error() / from_all - 1) < 0.05
