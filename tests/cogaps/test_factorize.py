import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linear_sum_assignment

import cellgaps as cg

both_samplers = pytest.mark.parametrize("sampler", ["blocks", "queue"])


def chi_square(data, fit, sigma=None):
    data = np.asarray(data, float)
    sigma = np.maximum(0.1 * data, 0.1) if sigma is None else sigma
    return (((data - fit.cell_mean.astype(float) @ fit.gene_mean.T) / sigma) ** 2).sum()


def worst_match(found, true):
    k = found.shape[1]
    r = np.corrcoef(found.T, np.asarray(true).T)[:k, k:]
    return r[linear_sum_assignment(-r)].min()


def assert_same(a, b):
    for field in ("gene_mean", "gene_sd", "cell_mean", "cell_sd", "top_share", "chi_square"):
        assert_array_equal(getattr(a, field), getattr(b, field))
    assert a.trace.equals(b.trace)


@both_samplers
def test_planted_patterns_are_recovered(quick, planted, sampler):
    data, cells, genes = planted
    fit = quick(data, n_iterations=1500, sampler=sampler, transform="none")
    assert worst_match(fit.cell_mean, cells) > 0.99
    assert worst_match(fit.gene_mean, genes) > 0.99
    assert fit.chi_square == pytest.approx(chi_square(data, fit), rel=1e-6)
    assert fit.chi_square < data.size
    assert_allclose(fit.cell_mean.max(axis=0), 1, atol=0.05)
    assert set(fit.mean_queue_length) == ({"genes", "cells"} if sampler == "queue" else set())


@both_samplers
def test_bits_depend_on_the_seed_alone(quick, planted, sampler):
    data = planted[0].to_numpy()
    fit = quick(data, sampler=sampler, seed=None, threads=1)
    assert_same(fit, quick(sp.csc_array(data), sampler=sampler, seed=fit.seed, threads=2))
    assert_same(fit, quick(np.asfortranarray(data, float), sampler=sampler, seed=fit.seed, threads=7))
    assert quick(data, sampler=sampler, seed=fit.seed + 1).chi_square != fit.chi_square


@both_samplers
@pytest.mark.parametrize("scale", [0.1, 1e4, 1e9])
def test_small_and_large_values_are_fitted_to_their_noise(quick, planted, sampler, scale):
    _, cells, genes = planted
    mean = scale * (cells.to_numpy() + 0.2) @ (genes.to_numpy() + 0.2).T
    data = np.maximum(np.random.default_rng(0).normal(mean, 0.1 * np.maximum(mean, 1)), 0).astype(np.float32)
    fit = quick(data, n_iterations=1500, sampler=sampler, transform="none")
    assert fit.chi_square == pytest.approx(chi_square(data, fit), rel=1e-6)
    assert fit.chi_square < 1.2 * data.size


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    arrays(
        np.float32,
        array_shapes(min_dims=2, max_dims=2, max_side=9),
        elements=st.sampled_from([0, 2**-140, 0.5, 3, 2**30]),
    ).filter(np.any),
    st.integers(1, 20),
    st.sampled_from(["blocks", "queue"]),
)
def test_any_small_matrix_gives_a_finite_fit(quick, data, k, sampler):
    fit = quick(data, k, n_iterations=30, sampler=sampler, transform="none")
    for weights in (fit.gene_mean, fit.gene_sd, fit.cell_mean, fit.cell_sd):
        assert np.isfinite(weights).all()
        assert weights.min() >= 0
    assert fit.chi_square == pytest.approx(chi_square(data, fit), rel=1e-5, abs=1e-9)


@both_samplers
def test_infinite_uncertainty_ignores_an_entry(quick, planted, sampler):
    data = planted[0].to_numpy()
    hidden = np.random.default_rng(1).random(data.shape) < 0.1
    sigma = np.where(hidden, np.inf, 0.2 + 0.1 * data)
    fit = quick(np.where(hidden, 500, data), uncertainty=sigma, sampler=sampler, n_iterations=1000)
    assert fit.chi_square == pytest.approx(chi_square(data, fit, sigma), rel=1e-5)
    assert np.corrcoef((fit.cell_mean @ fit.gene_mean.T)[hidden], data[hidden])[0, 1] > 0.97


def test_uncertainty_from_a_file_is_matched_by_name(quick, planted, tmp_path):
    data = planted[0]
    sigma = (0.5 + data.round()).astype(float)
    sigma.iloc[3, 4] = np.inf
    sigma.iloc[::-1, ::-1].T.to_csv(tmp_path / "sigma.csv")
    assert_same(quick(data, uncertainty=tmp_path / "sigma.csv"), quick(data, uncertainty=sigma.to_numpy()))


@both_samplers
@pytest.mark.parametrize("side", ["gene", "cell"])
def test_a_fixed_factor_is_matched_by_name_and_returned(quick, planted, sampler, side):
    data, cells, genes = planted
    fixed, free, other = (genes, cells, "cell") if side == "gene" else (cells, genes, "gene")
    fit = quick(data, None, sampler=sampler, n_iterations=500, transform="none", **{f"fixed_{side}s": fixed[::-1]})
    assert fit.pattern_names == ["a", "b", "c"]
    assert_array_equal(getattr(fit, f"{side}_mean"), fixed.to_numpy(np.float32))
    assert not getattr(fit, f"{side}_sd").any()
    assert np.abs(getattr(fit, f"{other}_mean") - free.to_numpy()).mean() < 0.03
    assert fit.chi_square == pytest.approx(chi_square(data, fit), rel=1e-6)


def test_the_sd_is_that_of_the_exact_posterior(quick):
    # With one fixed pattern and weights far from zero, a cell's posterior is normal with a known variance.
    rng = np.random.default_rng(0)
    genes = rng.uniform(1, 2, (50, 1))
    data = rng.normal(rng.uniform(3, 5, (40, 1)) @ genes.T, 0.5)
    fit = quick(data, None, fixed_genes=genes, uncertainty=np.full(data.shape, 0.5), n_iterations=3000)
    assert_allclose(fit.cell_mean, data @ genes / (genes**2).sum(), atol=0.01)
    assert fit.cell_sd.mean() == pytest.approx(0.5 / np.linalg.norm(genes), rel=0.05)


def test_summaries_are_those_of_the_samples(quick, planted):
    fit = quick(planted[0], n_iterations=60, sweeps_per_turn=3, n_snapshots=20, snapshot_phase="both")
    assert [at.iteration for at in fit.snapshots] == list(range(3, 121, 3))
    genes, cells = (np.array([getattr(at, side) for at in fit.snapshots[20:]]) for side in ("genes", "cells"))
    assert fit.n_samples == 20
    assert_allclose(cells.max(axis=1), 1, rtol=1e-6)
    for samples, mean, sd in [(genes, fit.gene_mean, fit.gene_sd), (cells, fit.cell_mean, fit.cell_sd)]:
        assert_allclose(mean, samples.mean(axis=0), atol=1e-5)
        assert_allclose(sd, samples.std(axis=0, ddof=1), atol=1e-5)
    assert_allclose(fit.top_share, ((genes == genes.max(axis=2, keepdims=True)) & (genes > 0)).mean(axis=0), atol=1e-6)


def test_each_side_has_its_own_prior(quick, planted):
    def atoms(**options):
        return np.array(quick(planted[0], **options).trace.row(-1)[1:3])

    usual = atoms()
    assert list(atoms(alpha=(1, 0.01)) > 2 * usual) == [True, False]
    assert list(atoms(alpha=(0.01, 1)) > 2 * usual) == [False, True]
    data, _, genes = planted
    capped = [quick(data, None, fixed_genes=genes, max_mass=cap).cell_mean.sum() for cap in [(1e-3, 100), (100, 1e-3)]]
    assert capped[1] < capped[0] / 2


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        ([[1, 3], [0, 8], [6, 6]], "counts", np.log1p([[2, 6], [0, 8], [4, 4]])),
        ([[0.5, 3], [0, 80], [6, 6]], "log1p", np.log1p([[0.5, 3], [0, 80], [6, 6]])),
        ([[0.5, 3], [0, 8], [6, 6]], "none", np.array([[0.5, 3], [0, 8], [6, 6]])),
    ],
)
def test_the_transform_suits_the_values(quick, values, kind, expected):
    fit = quick(np.array(values), 1)
    assert fit.transform.kind == kind
    assert fit.chi_square == pytest.approx(chi_square(expected, fit), rel=1e-4)


def test_masked_genes_count_towards_the_library_size(quick):
    data = cg.simulate(60, 80, seed=0)
    data.var["chosen"] = chosen = np.arange(80) % 2 == 0
    before = data.X.copy()
    fit = quick(data, mask_var="chosen", key_added="nmf")
    totals = np.asarray(data.X.sum(axis=1))
    logs = np.log1p(data.X.toarray() / totals * np.median(totals))
    assert fit.chi_square == pytest.approx(chi_square(logs[:, chosen], fit), rel=1e-5)
    assert list(fit.gene_names) == list(data.var_names[chosen])
    assert_array_equal(data.obsm["nmf"], fit.cell_mean)
    assert_array_equal(data.varm["nmf_sd"][chosen], fit.gene_sd)
    assert np.isnan(data.varm["nmf"][~chosen]).all()
    assert (before != data.X).nnz == 0


def test_a_saved_fit_loads_whole(quick, planted, tmp_path):
    fit = quick(planted[0], sampler="queue", n_snapshots=2, alpha=(0.02, 0.03))
    fit.save(tmp_path / "fit.h5ad")
    loaded = cg.load(tmp_path / "fit.h5ad")
    assert_same(loaded, fit)
    for field in ("settings", "transform", "seed", "mean_queue_length", "pattern_names", "n_samples"):
        assert getattr(loaded, field) == getattr(fit, field)
    assert_array_equal(loaded.snapshots[1].cells, fit.snapshots[1].cells)
    assert_array_equal(anndata.read_h5ad(tmp_path / "fit.h5ad").obsm["cogaps"], fit.cell_mean)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"n_patterns": 0}, "n_patterns"),
        ({"n_patterns": 2.5}, "n_patterns"),
        ({"n_patterns": None}, "n_patterns"),
        ({"n_patterns": 10**6}, "1,000"),
        ({"n_iterations": 1}, "n_iterations"),
        ({"sampler": "gibbs"}, "'blocks', 'queue'"),
        ({"alpha": (0.1, 0)}, "alpha"),
        ({"max_mass": (1, 2, 3)}, "max_mass"),
        ({"seed": -1}, "seed"),
        ({"threads": 0}, "threads"),
        ({"snapshot_phase": "both"}, "needs n_snapshots"),
        ({"n_snapshots": 150, "sweeps_per_turn": 4}, "room for"),
        ({"key_added": "x"}, "AnnData"),
        ({"uncertainty": np.ones((3, 3))}, "uncertainty"),
        ({"uncertainty": np.zeros((80, 120))}, "cell 'cell0', gene 'gene0'"),
        ({"uncertainty": np.full((80, 120), np.inf)}, "nothing is left"),
        ({"fixed_genes": np.ones((120, 2))}, "has 2 patterns"),
        ({"fixed_genes": -np.ones((120, 3))}, "gene 'gene0'"),
        ({"fixed_genes": pd.DataFrame(np.ones((1, 3)), ["gene0"])}, "gene1"),
        ({"fixed_genes": np.ones((120, 3)), "fixed_cells": np.ones((80, 3))}, "not both"),
    ],
)
def test_impossible_options_are_refused(quick, planted, options, cause):
    with pytest.raises(cg.InputError, match=cause):
        quick(planted[0], **options)


def test_the_fit_agrees_with_r_on_pbmc(quick, shared):
    def table(name):
        return pd.read_csv(shared / "reference" / "cogaps" / f"{name}.csv.gz", index_col=0).to_numpy()

    fit = quick(table("pbmc.data").T, 5, n_iterations=5000, n_chains=2, transform="none")
    assert fit.chi_square == pytest.approx(8.909e6, rel=0.001)
    assert max(worst_match(fit.cell_mean, table(f"pbmc.seed{seed}.cell_mean")) for seed in (1, 3, 5, 7)) > 0.98
    assert fit.gene_sd.mean() == pytest.approx(table("pbmc.seed1.gene_sd").mean(), rel=0.15)


@pytest.mark.parametrize("sigma", [0.03, 0.5])
@pytest.mark.parametrize("held", [None, "fixed_genes", "fixed_cells"])
def test_one_uncertainty_acts_as_a_matrix_of_it(quick, planted, sigma, held):
    data, cells, genes = planted
    options = {"n_iterations": 1500} | ({held: genes if held == "fixed_genes" else cells} if held else {})
    one, each = (quick(data, uncertainty=given, **options) for given in (sigma, np.full(data.shape, sigma)))
    plain = (data.to_numpy() - one.cell_mean @ one.gene_mean.T) / sigma
    np.testing.assert_allclose(one.residuals(data, uncertainty=sigma), plain, atol=1e-3)
    assert one.chi_square == pytest.approx((plain**2).sum(), rel=1e-3)
    assert one.chi_square == pytest.approx(each.chi_square, rel=0.05)
    assert one.gene_sd.mean() + one.cell_sd.mean() == pytest.approx(each.gene_sd.mean() + each.cell_sd.mean(), rel=0.3)
