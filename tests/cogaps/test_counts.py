"""The count model, on counts drawn from it."""

import signal
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linear_sum_assignment

import cellgaps as cg
from cellgaps.cli import main
from cellgaps.cogaps import chains


class Drawn(NamedTuple):
    data: anndata.AnnData
    shares: np.ndarray
    profiles: np.ndarray


def draw(shares, effects=1, n_genes=400, depth=1500, seed=0):
    random = np.random.default_rng(seed)
    profiles = random.gamma(0.7, 1, (n_genes, shares.shape[1])) * random.lognormal(0, 0.7, (n_genes, 1))
    profiles /= profiles.sum(axis=0)
    counts = random.poisson(shares @ profiles.T * effects * depth * random.lognormal(0, 0.4, (len(shares), 1)))
    obs, var = (
        pd.DataFrame(index=[f"{kind}{i}" for i in range(n)]) for kind, n in zip("cg", counts.shape, strict=True)
    )
    return Drawn(anndata.AnnData(sp.csr_matrix(counts, dtype=np.float32), obs, var), shares, profiles)


def mixtures(n_cells=500, k=4, shape=0.2):
    return np.random.default_rng(1).dirichlet([shape] * k, n_cells)


def partners(truth, fit):
    """The fit's pattern for each true one, and their correlations."""
    r = np.corrcoef(truth.T, fit.cell_mean.T)[: truth.shape[1], truth.shape[1] :]
    true, found = linear_sum_assignment(-r)
    return found, r[true, found]


def fit_of(data, k=4, **options):
    return cg.factorize(data, k, **{"seed": 0, "threads": 1} | options)


@pytest.fixture(scope="module")
def drawn():
    return draw(mixtures())


@pytest.fixture(scope="module")
def fit(drawn):
    return fit_of(drawn.data)


@pytest.fixture(scope="module")
def batched():
    """Three batches with strong effects. Only the last has the fourth programme."""
    shares, batch = mixtures(600), np.arange(600) % 3
    shares[batch < 2, 3] = 0
    shares = (shares + 1e-9) / (shares + 1e-9).sum(axis=1, keepdims=True)
    effects = np.random.default_rng(2).lognormal(0, 0.4, (3, 400))
    drawn = draw(shares, effects[batch])
    drawn.data.obs["batch"] = np.array(["a", "b", "c"])[batch]
    return drawn, effects, fit_of(drawn.data, batch_key="batch")


def test_the_default_finds_the_programmes_whatever_the_depth(drawn, fit):
    assert (fit.model, fit.diagnostics.converged) == ("counts", True)
    assert partners(drawn.shares, fit)[1].min() > 0.99
    assert_allclose(fit.cell_mean.sum(axis=1), 1, rtol=1e-5)
    totals = np.ravel(drawn.data.X.sum(axis=1))
    assert_allclose(fit.gene_mean.sum(axis=0), np.median(totals), rtol=1e-4)
    assert np.abs(np.corrcoef(totals, fit.cell_mean.T)[0, 1:]).max() < 0.12


@pytest.mark.parametrize("shape", [0.05, 0.3])
def test_intervals_cover_the_truth(shape):
    drawn = draw(mixtures(800, shape=shape), n_genes=600)
    fit = fit_of(drawn.data)
    order, _ = partners(drawn.shares, fit)
    genes = np.abs(fit.gene_mean[:, order] - drawn.profiles * fit.gene_mean[:, 0].sum()) < 1.96 * fit.gene_sd[:, order]
    cells = np.abs(fit.cell_mean[:, order] - drawn.shares) < 1.96 * fit.cell_sd[:, order]
    assert 0.9 < genes.mean() < 0.98
    assert 0.9 < cells.mean() < 0.98


def test_a_type_of_six_cells_gets_a_pattern():
    shares = np.pad(mixtures(600, 3), ((0, 6), (0, 1)))
    shares[-6:, -1] = 1
    assert partners(shares, fit_of(draw(shares).data))[1].min() > 0.97


def test_fitted_values_and_residuals_follow_their_definitions(batched):
    (data, *_), _, fit = batched
    expected = fit.cell_sizes[:, None] * (fit.cell_mean @ fit.gene_mean.T) * fit.batch_effects.T[fit.batch_codes]
    assert_allclose(fit.reconstruct(), expected, rtol=1e-4)
    assert_allclose(expected.sum(axis=1), np.ravel(data.X.sum(axis=1)), rtol=1e-4)
    residuals = fit.residuals(data)
    assert_allclose(residuals, (data.X.toarray() - expected) / np.sqrt(expected * fit.gene_dispersion), atol=1e-3)
    assert residuals.std() == pytest.approx(1, abs=0.08)
    with pytest.raises(AttributeError, match="deviance"):
        _ = fit.chi_square


def test_batch_effects_are_kept_apart_and_a_programme_of_one_batch_stays(batched):
    drawn, effects, fit = batched
    assert partners(drawn.shares, fit)[1].min() > 0.97
    assert (fit.batch_names, list(fit.batches[:3])) == (("a", "b", "c"), ["a", "b", "c"])
    found = np.log(fit.batch_effects[:, 0] / fit.batch_effects[:, 1])
    assert np.corrcoef(found, np.log(effects[0] / effects[1]))[0, 1] > 0.9
    assert 1 - partners(drawn.shares, fit)[1].min() < (1 - partners(drawn.shares, fit_of(drawn.data))[1].min()) / 2


def test_random_batches_change_no_weight(drawn, fit):
    labelled = fit_of(drawn.data, batch_key=np.random.default_rng(3).integers(5, size=500))
    assert_array_equal(labelled.cell_mean, fit.cell_mean)
    assert_array_equal(labelled.batch_effects, np.ones((400, 5)))


def test_a_condition_that_fills_whole_batches_keeps_its_programme():
    random, is_treated = np.random.default_rng(4), np.arange(600) % 2 == 1
    dose = is_treated * random.uniform(0.5, 1, 600)
    drawn = draw(mixtures(600, 3), 1 + 12 * np.outer(dose, np.arange(400) < 30))
    fit = fit_of(drawn.data, batch_key=np.arange(600) % 8)
    assert partners(dose[:, None], fit)[1].item() > 0.9


def test_projection_repeats_the_fit_and_adapts_to_a_new_batch(batched):
    drawn, _, fit = batched
    assert_allclose(fit.project(drawn.data, batch_key="batch").cell_mean, fit.cell_mean, atol=1e-6)
    shares = mixtures(300)
    new = draw(shares, np.random.default_rng(5).lognormal(0, 0.4, 400)).data
    order, _ = partners(drawn.shares, fit)
    adapted, as_known = (fit.project(new, **given) for given in ({}, {"batch_key": ["a"] * 300}))
    errors = [np.abs(each.cell_mean[:, order] - shares).mean() for each in (adapted, as_known)]
    assert errors[0] < min(0.04, errors[1])


def test_a_fixed_factor_of_this_model_selects_it(drawn, fit):
    for_cells, for_genes = fit_of(drawn.data, fixed_genes=fit.gene_mean), fit_of(drawn.data, fixed_cells=fit.cell_mean)
    assert (for_cells.model, for_genes.model) == ("counts", "counts")
    assert_allclose(for_cells.cell_mean, fit.cell_mean, atol=0.01)
    assert (np.abs(for_genes.gene_mean - fit.gene_mean) <= fit.gene_sd).mean() > 0.95


def test_only_variable_genes_have_influence_but_all_have_weights(drawn, monkeypatch):
    monkeypatch.setattr("cellgaps.cogaps.counts.influence.N_VARIABLE_GENES", 100)
    fit = fit_of(drawn.data)
    order, _ = partners(drawn.shares, fit)
    others = fit.gene_influence == 0
    assert others.sum() == 300
    assert np.corrcoef(fit.gene_mean[others][:, order].ravel(), drawn.profiles[others].ravel())[0, 1] > 0.99
    masked = fit_of(drawn.data, mask_var=np.arange(400) < 150)
    assert (masked.gene_influence > 0).sum() == len(masked.gene_mean) == 150


def test_threads_an_executor_and_a_resume_change_no_bit(batched, tmp_path, monkeypatch):
    (data, *_), _, fit = batched
    start = chains._start

    class Interrupted:
        """A chain that is stopped by Ctrl-C after its first stage."""

        def __init__(self, *arguments):
            self._chain = start(*arguments)

        def __getattr__(self, name):
            return getattr(self._chain, name)

        def advance(self, job, _seconds):
            self._chain.advance(job, 0)
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch:
        patch.setattr(chains, "_start", Interrupted)
        for _ in range(3):
            with pytest.raises(KeyboardInterrupt):
                fit_of(data, batch_key="batch", checkpoint=tmp_path / "run")
    with ThreadPoolExecutor(2) as pool:
        for options in {"threads": 3}, {"executor": pool}, {"checkpoint": tmp_path / "run", "seed": None}:
            again = fit_of(data, batch_key="batch", **options)
            for name in "gene_mean", "gene_sd", "cell_mean", "cell_sd", "batch_effects":
                assert_array_equal(getattr(again, name), getattr(fit, name))
    with pytest.raises(cg.InputError, match="other batches"):
        fit_of(data, checkpoint=tmp_path / "run")


def test_the_command_saves_a_fit_that_opens_whole(batched, tmp_path):
    (data, *_), _, fit = batched
    cg.write(data, tmp_path / "in.h5ad")
    words = [str(tmp_path / "in.h5ad"), "-k4", "--seed=0", "--batch-key=batch", "-o", str(tmp_path / "fit.h5ad")]
    assert main(["factorize", *words]) == 0
    loaded = cg.load(tmp_path / "fit.h5ad")
    for name in "gene_sd", "cell_mean", "cell_sizes", "gene_influence", "gene_dispersion", "batches", "margins":
        assert_array_equal(getattr(loaded, name), getattr(fit, name))
    assert (loaded.settings, loaded.settled, loaded.misfit) == (fit.settings, True, fit.misfit)
    assert_array_equal(loaded.reconstruct(), fit.reconstruct())


@pytest.mark.filterwarnings("ignore::cellgaps.ConvergenceWarning")
@pytest.mark.parametrize(
    "given", [{"sampler": "blocks"}, {"transform": "counts"}, {"alpha": 0.01}, {"uncertainty": 1}, {"n_snapshots": 1}]
)
def test_an_option_of_the_published_model_selects_it_or_is_refused(drawn, given):
    assert fit_of(drawn.data, n_iterations=20, **given).model == "cogaps"
    for insisting in {"model": "counts"}, {"batch_key": np.zeros(500)}:
        with pytest.raises(cg.InputError, match=f"{next(iter(given))} belongs to the published model"):
            fit_of(drawn.data, **given, **insisting)


def test_a_fit_that_is_cut_short_says_so(drawn):
    with pytest.warns(cg.ConvergenceWarning, match="Not converged"):
        assert fit_of(drawn.data, n_iterations=5).settled is False


@pytest.mark.filterwarnings("ignore::cellgaps.ConvergenceWarning")
@pytest.mark.parametrize("shape", [(1, 1), (1, 30), (30, 1), (2, 2), (5, 40), (40, 5)])
@pytest.mark.parametrize("k", [1, 3, 20])
@pytest.mark.parametrize("level", [0.3, 1e6])
def test_odd_shapes_give_finite_weights(shape, k, level):
    counts = np.random.default_rng(0).poisson(level, shape)
    counts[0, 0] += 1
    for values in counts, np.full(shape, 3):
        fit = fit_of(values, k, model="counts", batch_key=np.arange(shape[0]) % 2)
        for weights in fit.gene_mean, fit.gene_sd, fit.cell_mean, fit.cell_sd, fit.reconstruct():
            assert (np.isfinite(weights) & (weights >= 0)).all()


def normalised(counts):
    logged = counts.copy()
    logged.X = sp.csr_matrix(counts.X.multiply(1e4 / counts.X.sum(axis=1))).log1p()
    return logged


@pytest.mark.parametrize("change", ["values", "mask"])
def test_a_checkpoint_is_refused_for_other_data_with_the_same_zeros(change, tmp_path):
    counts = draw(mixtures(60, 2), n_genes=80, depth=200).data
    first = cg.factorize(normalised(counts), 2, seed=0, checkpoint=tmp_path / "run")
    assert cg.factorize(normalised(counts), 2, checkpoint=tmp_path / "run").misfit == first.misfit
    if change == "values":
        counts.X.data[:] = counts.X.data[::-1].copy()
    mask = counts.var_names if change == "mask" else None
    with pytest.raises(cg.InputError, match="other data"):
        cg.factorize(normalised(counts), 2, mask_var=mask, checkpoint=tmp_path / "run")


def test_residuals_take_the_scale_that_the_fit_was_told():
    counts = draw(mixtures(60, 2), n_genes=80, depth=200).data
    told = cg.factorize(normalised(counts), 2, scale="counts", seed=0)
    expected = (normalised(counts).X.toarray() - told.reconstruct()) / np.sqrt(
        told.reconstruct() * told.gene_dispersion
    )
    seen = told.reconstruct() > 0
    assert_allclose(told.residuals(normalised(counts))[seen], expected[seen], atol=1e-3)
    judged = cg.factorize(normalised(counts), 2, seed=0)
    assert_allclose(judged.residuals(counts), judged.residuals(normalised(counts)), atol=1e-3)


def test_weights_in_rs_folder_are_not_taken_for_the_published_models(tmp_path):
    counts = draw(mixtures(60, 2), n_genes=80, depth=200).data
    fit = cg.factorize(counts, 2, seed=0)
    cg.write(fit, tmp_path / "for_r")
    assert_allclose(cg.factorize(counts, fixed_genes=tmp_path / "for_r", seed=0).cell_mean, fit.cell_mean, atol=0.05)
    with pytest.raises(cg.InputError, match="project from the"):
        cg.load(tmp_path / "for_r").project(counts)


@pytest.mark.parametrize("most_cells", [1000, 200], ids=["all", "a sample"])
def test_empty_cells_change_no_pattern(most_cells, monkeypatch):
    monkeypatch.setattr("cellgaps.cogaps.counts.sample.MAX_CELLS", most_cells)
    counts = draw(mixtures(300, 3), n_genes=100, depth=200).data.X
    padded = np.zeros((1200, 100), np.float32)
    padded[::4] = counts.toarray()
    clean, found = cg.factorize(counts, 3, seed=0), cg.factorize(padded, 3, seed=0)
    assert_array_equal(found.gene_mean, clean.gene_mean)
    assert_array_equal(found.cell_mean[::4], clean.cell_mean)
    assert_allclose(found.patterns["share"], clean.patterns["share"])
    assert found.markers()["gene"].equals(clean.markers()["gene"])
    assert found.empty_cells.sum() == 900


def test_droplets_of_ambient_rna_are_not_learned_from(caplog):
    counts = draw(mixtures(200, 3), n_genes=200, depth=600).data.X
    soup = np.random.default_rng(0).poisson(2 * np.ravel(counts.sum(axis=0)) / counts.sum(), (2000, 200))
    clean, found = (cg.factorize(each, 3, seed=0) for each in (counts, np.vstack([counts.toarray(), soup])))
    assert_array_equal(found.gene_mean, clean.gene_mean)
    assert found.markers()["gene"].equals(clean.markers()["gene"])
    assert_array_equal(found.empty_cells, np.arange(2200) >= 200)
    assert f"{soup.any(axis=1).sum():,} cells show so few genes" in caplog.text
    assert np.isfinite(found.residuals(np.vstack([counts.toarray(), soup]))).all()


@pytest.mark.parametrize("seed", [0, 1])
def test_two_rare_subtypes_among_very_different_types_each_get_a_pattern(seed):
    random = np.random.default_rng(seed)
    profiles = random.gamma(0.2, 1, (6, 1500))
    profiles[5] = profiles[4] * np.where(random.random(1500) < 0.15, random.lognormal(0, 1.5, 1500), 1)
    types = np.repeat(range(6), [200, 200, 200, 200, 20, 20])
    counts = random.poisson(300 * (profiles / profiles.sum(axis=1, keepdims=True))[types])
    found = cg.factorize(counts, 6, seed=seed).cell_mean.argmax(axis=1)
    usual = np.array([np.bincount(found[types == each]).argmax() for each in range(6)])
    assert len(set(usual)) == 6
    assert (found == usual[types])[types >= 4].mean() > 0.9
