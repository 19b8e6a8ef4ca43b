from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.signal import lfilter

import cellgaps as cg
from cellgaps.cogaps.diagnostics.mixing import effective_samples, split_r_hat
from cellgaps.cogaps.diagnostics.modes import correlations, similarities, total_weights
from cellgaps.cogaps.diagnostics.verdict import diagnose
from cellgaps.cogaps.models.normal import NormalProblem
from cellgaps.cogaps.settings import FitOptions

FILTERED = pytest.mark.filterwarnings("ignore::cellgaps.ConvergenceWarning")


def test_r_hat_by_hand():
    # Halves (1, 3) and (5, 7): within 2, overall 2 / 2 + 8.
    assert split_r_hat(np.array([1, 3, 5, 7])) == pytest.approx(np.sqrt(9 / 2))
    assert split_r_hat(np.ones(10)) == 1
    assert np.isnan(split_r_hat(np.arange(3)))


@pytest.mark.parametrize("memory", [0, 0.5, 0.9])
def test_effective_samples_of_an_autoregression(memory):
    draws = lfilter([1], [1, -memory], np.random.default_rng(0).normal(size=(4, 100_000)))
    assert effective_samples(draws) == pytest.approx(draws.size * (1 - memory) / (1 + memory), rel=0.1)
    assert split_r_hat(draws) < 1.01
    assert split_r_hat(draws + 2 * np.arange(4)[:, None]) > 1.3


@pytest.mark.parametrize(("n_iterations", "cause"), [(2, "too short"), (20, "too short"), (60, "still falling")])
def test_a_short_run_is_not_converged(counts, n_iterations, cause):
    with pytest.warns(cg.ConvergenceWarning, match=f"Not converged.*{cause}") as caught:
        fit = cg.factorize(counts, 3, model="cogaps", n_iterations=n_iterations, seed=0)
    assert fit.diagnostics.converged is False
    assert "not converged" in repr(fit)
    assert caught[0].filename == __file__


def test_a_long_run_is_converged(fit, counts):
    found = fit.diagnostics
    assert found.converged
    assert found.verdict.startswith("Converged")
    traces = [cg.factorize(counts, 3, model="cogaps", seed=seed).trace for seed in (0, 1)]
    sampled = np.array([trace.filter(trace["iteration"] > 5000)["chi_square"] for trace in traces])
    kept = sampled[found.chains["kept"].arg_max()]
    assert (found.r_hat, found.effective_samples) == (split_r_hat(kept), effective_samples(kept))
    assert found.r_hat_across_chains == split_r_hat(sampled)
    assert found.chi_square_per_entry == pytest.approx(fit.chi_square / np.prod(counts.shape))
    assert found.chains["same_mode"].all()
    assert fit.patterns["stability"].min() > 0.99
    assert fit.patterns["found_by"].to_list() == [2, 2, 2]


@pytest.mark.parametrize(("fall", "words"), [(20, "about 1 effective samples"), (2000, "still falling")])
def test_a_creeping_chain_is_not_converged(fit, counts, fall, words):
    falling = fit.trace.with_columns(chi_square=1e5 - np.linspace(0, 2 * fall, len(fit.trace)))
    chain = replace(fit, trace=falling)
    found = diagnose(chain, [chain], NormalProblem(counts.X), np.ones(3))
    assert found.r_hat > 2
    assert found.converged is False
    assert words in found.verdict
    assert all(sentence.endswith("provisional.") for sentence in found.trust())


def test_a_version_1_verdict_on_too_few_samples_is_revised(fit):
    data = fit.to_anndata()
    del data.uns["cogaps"]["model"]
    data.uns["cogaps"]["diagnostics"] |= {"effective_samples": 4.0, "verdict": "Converged: the fit was steady."}
    found = cg.Factorization.from_anndata(data).diagnostics
    assert found.converged is False
    assert found.verdict.startswith("Not converged: the means and SDs rest on about 4 effective samples")


@dataclass(frozen=True)
class Hasty(FitOptions):
    usual_iterations: int = 60


def test_by_default_a_fit_runs_on_and_its_checkpoint_keeps_both_rounds(counts, monkeypatch, tmp_path):
    monkeypatch.setattr("cellgaps.jobs.factorize.FitOptions", Hasty)
    monkeypatch.setattr("cellgaps.patterns.fitting.MOST_ITERATIONS", 5000)
    first, again = (cg.factorize(counts, 3, sampler="blocks", seed=0, checkpoint=tmp_path / "run") for _ in range(2))
    assert (first.settings.n_iterations, first.diagnostics.converged) == (5000, True)
    np.testing.assert_array_equal(first.gene_mean, again.gene_mean)
    asked = cg.factorize(counts, 3, sampler="blocks", n_iterations=5000, seed=0)
    np.testing.assert_array_equal(first.gene_mean, asked.gene_mean)


def test_each_pattern_is_judged_by_how_many_chains_found_it(fit):
    patterns = pl.DataFrame({"found_by": [4, 3, 2, 4], "empty": [False, False, False, True]})
    found = replace(fit.diagnostics, patterns=patterns, chains=pl.DataFrame({"seed": range(4)})).judged()
    assert [sentence.partition(":")[0] for sentence in found.trust()] == ["Reproduced", "Likely", "Doubtful", "Empty"]
    assert "2 of the 4 patterns were found by most of the 4 chains. Doubtful patterns: 3." in found.verdict
    assert not found.is_sound


@pytest.mark.parametrize("seed", [2, 3, 4])
def test_surplus_patterns_of_counts_are_not_trusted_and_stay_so_when_saved(seed, tmp_path):
    counts = cg.simulate(400, 500, n_patterns=3, seed=seed)
    fit = cg.factorize(counts, 5, seed=0)
    # A programme that has lost some cells to a surplus pattern is not whole, though it may still correlate at 0.95.
    is_whole = correlations(counts.obsm["true_patterns"], fit.cell_mean).max(axis=0) > 0.98
    assert 1 <= is_whole.sum() <= 3
    assert [sentence.startswith("Likely") for sentence in fit.patterns["trust"]] == is_whole.tolist()
    assert f"{is_whole.sum()} of the 5 patterns stand clear of those left out." in fit.diagnostics.verdict
    fit.save(tmp_path / "fit.h5ad")
    assert_frame_equal(cg.load(tmp_path / "fit.h5ad").patterns, fit.patterns)
    assert set(fit.project(counts[:20], seed=0).patterns["trust"]) == {"Given: the pattern was held fixed."}


def test_a_pattern_with_a_close_rival_is_uncertain(fit):
    patterns = pl.DataFrame({"found_by": 1, "empty": False, "margin": [5.0, 1.2]})
    found = replace(fit.diagnostics, patterns=patterns, chains=pl.DataFrame({"deviance": [1.0]})).judged()
    assert found.trust()[1] == "Uncertain: it explains 1.2 times as much as the best one left out."
    assert "Uncertain patterns: 2. Another run may swap" in found.verdict


def test_small_settled_runs_raise_no_false_alarm(fit, counts):
    for seed in range(10):
        assert fit.project(counts[:10], seed=seed).diagnostics.converged


def test_surplus_patterns_are_reported_as_empty():
    random = np.random.default_rng(0)
    rank_one = np.outer(random.uniform(1, 2, 30), random.uniform(1, 2, 40))
    with pytest.warns(cg.ConvergenceWarning, match="Empty patterns"):
        fit = cg.factorize(rank_one, 3, model="cogaps", n_iterations=20_000, seed=0)
    assert not fit.patterns["empty"][0]
    assert fit.patterns["empty"][-1]


@FILTERED
def test_the_best_chain_is_kept_whole(counts):
    fit = cg.factorize(counts, 6, model="cogaps", n_iterations=200, n_chains=3, seed=5)
    chains = fit.diagnostics.chains
    kept = chains.filter("kept").row(0, named=True)
    alone = cg.factorize(counts, 6, model="cogaps", n_iterations=200, seed=kept["seed"])
    assert (fit.seed, chains["seed"].to_list()) == (5, [5, 6, 7])
    assert kept["chi_square"] == chains["chi_square"].min() == fit.chi_square
    assert not chains["same_mode"].all()
    np.testing.assert_array_equal(fit.gene_mean, alone.gene_mean)
    np.testing.assert_array_equal(fit.cell_sd, alone.cell_sd)
    assert alone.patterns["stability"].null_count() == 6


def test_patterns_are_matched_whatever_their_order(fit):
    genes, cells = fit.gene_mean[:, ::-1].copy(), fit.cell_mean[:, ::-1]
    genes[:, 0] = 0
    np.testing.assert_allclose(similarities(fit, replace(fit, gene_mean=genes, cell_mean=cells))[:2], 1)
    assert similarities(fit, replace(fit, gene_mean=genes, cell_mean=cells))[2] <= 0


@pytest.mark.parametrize("seed", range(3))
def test_patterns_come_heaviest_first_in_every_field(counts, seed):
    fit = cg.factorize(counts, 3, n_iterations=3000, n_snapshots=1, seed=seed)
    assert (np.diff(total_weights(fit)) < 0).all()
    for other in (fit.snapshots[0].genes, fit.top_share):
        assert np.corrcoef(fit.gene_mean.T, other.T)[:3, 3:].argmax(axis=0).tolist() == [0, 1, 2]


def test_a_fixed_factor_keeps_its_order(fit, counts):
    lightest_first = fit.gene_mean[:, ::-1]
    np.testing.assert_allclose(
        cg.factorize(counts, fixed_genes=lightest_first, model="cogaps", seed=0).gene_mean, lightest_first
    )


@FILTERED
@pytest.mark.parametrize("n_chains", [1, 2])
def test_diagnostics_and_names_are_saved(counts, tmp_path, n_chains):
    fit = cg.factorize(counts, 2, model="cogaps", n_iterations=30, n_chains=n_chains, seed=0).rename(
        {"pattern_2": "T/NK"}
    )
    fit.save(tmp_path / "fit.h5ad")
    loaded = cg.load(tmp_path / "fit.h5ad")
    assert loaded.pattern_names == ["pattern_1", "T/NK"]
    assert_frame_equal(loaded.patterns, fit.patterns)
    assert_frame_equal(loaded.diagnostics.chains, fit.diagnostics.chains)
    assert (loaded.diagnostics.verdict, loaded.diagnostics.r_hat) == (fit.diagnostics.verdict, fit.diagnostics.r_hat)
    assert loaded.diagnostics.converged is False


@pytest.mark.parametrize("n_chains", [0, 1.5, 10**6])
def test_bad_chain_counts(counts, n_chains):
    with pytest.raises(cg.InputError, match="n_chains"):
        cg.factorize(counts, 2, n_chains=n_chains)
