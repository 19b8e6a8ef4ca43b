"""What each preset computes."""

import numpy as np
import pytest
import scipy.sparse as sp

import cellgaps as cg
from cellgaps.jobs.imputing import ImputeJob
from cellgaps.running.execution import Execution
from reference import sclrtc as reference


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"tucker_threshold": 0},
        {"tucker_threshold": 0.15, "k": 4, "p": 3, "alpha": (1, 0.1, 0.3)},
        {"rho": 0.01, "max_steps": 12},
    ],
)
@pytest.mark.filterwarnings("ignore::cellgaps.ConvergenceWarning")
def test_the_paper_preset_matches_the_slow_version(data, options):
    counts, cells = data.X[:60, :150].toarray(), [0, 17, 59]
    assert ((counts > 0).sum(axis=0) <= 3).any()
    expected = reference.paper(counts, cells=cells, **{"tolerance": 1e-3} | options)
    found = cg.impute(counts, preset="paper", **options).matrix.toarray()[cells]
    zeros = counts[cells] == 0
    assert relative_error(np.log1p(found[zeros]), np.log1p(expected[zeros])) < 2e-3
    assert np.array_equal(found[~zeros], counts[cells][~zeros])


@pytest.mark.parametrize("preset", ["default", "denoise"])
def test_the_other_presets_match_the_slow_version(data, preset):
    problem = ImputeJob(Execution(seed=0), data, preset=preset, seed=0).problem()
    counts, found = data.X.toarray().astype(float), cg.impute(data, preset=preset, seed=0, tolerance=1e-3).matrix
    for cell in (0, 150):
        expected = reference.default(counts, problem.members, problem.weights, cell, problem.settings)
        assert np.allclose(found[cell].toarray()[0], expected, rtol=0.02, atol=0)


def squared_error(matrix, expected):
    return np.mean(np.square(np.log1p(matrix.toarray()) - np.log1p(expected)))


def test_the_default_brings_counts_closer_to_those_before_dropout(simulated, imputed):
    truth = simulated.layers["truth"].toarray()
    assert squared_error(imputed.matrix, truth) < 0.7 * squared_error(simulated.X, truth)


def test_denoise_brings_counts_closer_to_their_means():
    random = np.random.default_rng(0)
    means = random.gamma(1, 3, (3, 300))[np.arange(210) % 3]
    counts = sp.csr_matrix(random.poisson(means))
    assert squared_error(cg.impute(counts, preset="denoise", seed=0).matrix, means) < 0.5 * squared_error(counts, means)


@pytest.mark.parametrize("n_rare", [6, 100])
def test_a_marker_is_filled_in_its_own_type_and_in_no_other(n_rare):
    random = np.random.default_rng(0)
    is_rare = np.arange(200) < n_rare
    means = np.full((200, 300), 3.0)
    means[is_rare, :60] = means[~is_rare, 60:120] = 0
    means[~is_rare, :60] = means[is_rare, 60:120] = 12
    counts = random.poisson(means) * (random.random(means.shape) < 0.85)
    filled = cg.impute(counts, seed=0).filled.toarray()
    assert filled[(means == 12) & (counts == 0)].mean() > 0.97
    assert filled[means == 0].mean() < 0.01


def test_shuffled_genes_gain_no_correlation(simulated):
    shuffled = np.random.default_rng(0).permuted(simulated.X.toarray(), axis=0)
    found = cg.impute(shuffled, seed=0).matrix.toarray()[:, np.argsort(-(shuffled > 0).var(axis=0))[:100]]
    correlations = np.corrcoef(np.log1p(found).T)[np.triu_indices(100, 1)]
    assert (np.abs(correlations) > 0.3).mean() < 0.001


def test_denoise_replaces_observed_values_and_stores_no_zero(data):
    result = cg.impute(data, preset="denoise", seed=0)
    observed = data.X.toarray() > 0
    assert (result.matrix.toarray() != data.X.toarray())[observed].mean() > 0.99
    assert result.matrix.data.min() > 0
    assert np.array_equal(result.filled.toarray(), (result.matrix.toarray() > 0) & ~observed)


def test_cd3e_is_filled_in_t_cells_and_stays_zero_in_b_cells(shared):
    data = cg.read(shared / "data" / "pbmc3k.h5ad")
    gene = data.var_names.get_loc("CD3E")
    before, after = (
        sp.csr_matrix(matrix)[:, gene].toarray().ravel() for matrix in (data.X, cg.impute(data, seed=0).matrix)
    )
    labels = data.obs["label"].astype(str)
    assert (after[labels.str.endswith(" T") & (before == 0)] > 0.1).mean() > 0.9
    assert (after[(labels == "B") & (before == 0)] > 0.1).mean() < 0.05
