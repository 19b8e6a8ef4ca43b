"""A fit, a projection and a sweep have the same bits in memory, from a file and on Dask."""

import numpy as np
import pytest

import cellgaps as cg
from cellgaps.data.rows import RowBlocks

pytestmark = pytest.mark.filterwarnings("ignore::cellgaps.ConvergenceWarning")


@pytest.fixture(autouse=True)
def as_an_atlas(monkeypatch, nothing_fits):
    """The patterns are learned from a sample, and nothing may load the whole matrix."""
    monkeypatch.setattr("cellgaps.cogaps.counts.sample.MAX_CELLS", 200)
    whole = RowBlocks.whole
    monkeypatch.setattr(RowBlocks, "whole", lambda rows: whole(rows) if rows.is_in_memory else pytest.fail("loaded"))


def assert_same(fit, other):
    for name in ("cell_mean", "cell_sd", "gene_mean", "gene_sd", "cell_totals", "misfit"):
        np.testing.assert_array_equal(getattr(fit, name), getattr(other, name))
    assert fit.markers().equals(other.markers())


@pytest.mark.parametrize("form", ["csr.h5ad", "csc.h5ad", "dense.h5ad backed", "csr.zarr lazy"])
def test_a_fit_from_disk(form, stored, counts):
    options = {"seed": 0, "batch_key": np.arange(300) % 2, "mask_var": np.arange(200) > 9}
    assert_same(cg.factorize(stored(form), 3, **options), cg.factorize(counts, 3, **options))


def test_counts_are_recovered_from_logarithms_on_disk(counts, tmp_path):
    logged = (counts.X.multiply(1e4 / counts.X.sum(axis=1))).tocsr().log1p()
    cg.write(logged, tmp_path / "logged.h5ad")
    fit = cg.factorize(tmp_path / "logged.h5ad", 3, seed=0)
    np.testing.assert_array_equal(fit.cell_mean, cg.factorize(counts, 3, seed=0).cell_mean)


@pytest.mark.parametrize("on_dask", [False, True])
def test_every_call_works_from_disk(request, on_dask, stored, counts):
    path, running = stored("csr.h5ad"), {"executor": request.getfixturevalue("client") if on_dask else None}
    fit = cg.factorize(counts, 3, seed=0)
    assert_same(cg.factorize(path, 3, seed=0, **running), fit)
    assert_same(fit.project(path, seed=0, **running), fit.project(counts, seed=0))
    swept = cg.choose_n_patterns(path, [2, 3], seed=0, **running)
    assert swept.table.equals(cg.choose_n_patterns(counts, [2, 3], seed=0).table)


def test_shares_and_order_are_those_of_all_the_cells_and_not_of_the_sample():
    data = cg.simulate(1000, 200, groups=[0.6, 0.37, 0.03], seed=0)
    fit = cg.factorize(data, 3, seed=0)
    np.testing.assert_allclose(fit.patterns["share"], fit.cell_mean.mean(axis=0), rtol=1e-3)
    assert fit.patterns["share"].is_sorted(descending=True)
