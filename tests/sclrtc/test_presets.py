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


@pytest.fixture(scope="module")
def umis():
    counts = cg.simulate(200, 120, library_size=250, seed=0).X.toarray().astype(float)
    return counts[:, counts.any(axis=0)]


def test_the_default_matches_the_slow_version(umis):
    problem, found = ImputeJob(Execution(seed=0), umis).problem(), cg.impute(umis, seed=0, tolerance=1e-3).matrix
    for cell in (0, 150):
        expected = reference.default(umis, problem.members[cell], problem.weights[cell], problem.settings)
        assert np.allclose(found[cell].toarray()[0], expected, rtol=0.03, atol=0)


def test_denoise_matches_the_slow_version(umis):
    problem = ImputeJob(Execution(seed=0), umis, preset="denoise").problem()
    found = cg.impute(umis, preset="denoise", sd=True, seed=0)
    for cell in (0, 150):
        values, sds = reference.denoise(umis, problem.members[cell], problem.weights[cell], problem.priors[0])
        assert np.allclose(found.matrix[cell].toarray()[0], values * (values >= 1e-3), rtol=1e-3, atol=0)
        assert np.allclose(found.sd[cell].toarray()[0], sds * (values >= 1e-3), rtol=1e-3, atol=0)


def test_the_default_tolerance_is_close_to_the_optimum(simulated, imputed):
    exact, filled = cg.impute(simulated, seed=0, tolerance=1e-3).matrix, imputed.filled
    assert relative_error(*(np.log1p(matrix[filled]) for matrix in (imputed.matrix, exact))) < 0.06


@pytest.mark.parametrize("change", [lambda x: x[:, :12], lambda x: x[np.arange(300) // 10], lambda x: x // 30])
def test_few_genes_twin_cells_and_few_counts_take_few_steps(simulated, change):
    cells = cg.impute(change(simulated.X.toarray()), seed=0).cells
    assert cells["converged"].all()
    assert cells["steps"].mean() < 6


def squared_error(matrix, expected):
    return np.mean(np.square(np.log1p(matrix.toarray()) - np.log1p(expected)))


def test_the_default_brings_counts_closer_to_those_before_dropout(simulated, imputed):
    truth = simulated.layers["truth"].toarray()
    assert squared_error(imputed.matrix, truth) < 0.7 * squared_error(simulated.X, truth)


def two_types(n_rare, n_common=200):
    """Counts and their means. Each type has 60 genes that the other lacks."""
    random = np.random.default_rng(0)
    is_rare = np.arange(n_rare + n_common) < n_rare
    means = np.tile(random.gamma(0.5, 2, 600), (len(is_rare), 1))
    means[is_rare, :60] = means[~is_rare, 60:120] = 0
    means[~is_rare, :60] = means[is_rare, 60:120] = 5
    return random.poisson(means) * (random.random(means.shape) < 0.9), means


@pytest.mark.parametrize("amplification", [1, 50])
@pytest.mark.parametrize("n_rare", [6, 100])
def test_a_marker_is_filled_in_its_own_type_and_in_no_other(n_rare, amplification):
    counts, means = two_types(n_rare)
    reads = np.random.default_rng(1).poisson(np.random.default_rng(2).gamma(counts, amplification))
    filled = cg.impute(counts if amplification == 1 else reads, seed=0).filled.toarray()
    assert filled[:n_rare][((means == 5) & (counts == 0))[:n_rare]].mean() > 0.97
    assert not filled[means == 0].any()


@pytest.mark.parametrize("preset", ["default", "denoise"])
@pytest.mark.parametrize("n_rare", [1, 2, 3, 6])
def test_a_few_cells_gain_no_marker_of_the_common_type_and_keep_their_own(n_rare, preset):
    counts, _ = two_types(n_rare)
    found = cg.impute(counts, preset=preset, seed=0).matrix[:n_rare].toarray()
    assert found[:, :60].mean() < 0.1
    assert found[:, 60:120].sum() > 0.9 * counts[:n_rare, 60:120].sum()


@pytest.mark.parametrize("preset", ["default", "denoise"])
def test_a_cell_without_kin_is_left_alone_and_reported(preset):
    counts, _ = two_types(1)
    result = cg.impute(counts, preset=preset, seed=0)
    assert result.cells["left_alone"].arg_true().to_list() == [0]
    assert np.array_equal(result.matrix[0].toarray()[0], counts[0])


def test_denoised_reads_gain_no_marker_of_another_type():
    counts, means = two_types(100)
    reads = np.random.default_rng(1).poisson(np.random.default_rng(2).gamma(counts, 50))
    assert cg.impute(reads, preset="denoise", seed=0).matrix.toarray()[means == 0].mean() < 0.1


def test_a_batch_too_small_to_judge_is_left_alone():
    batches = np.arange(200) < 4
    assert np.array_equal(cg.impute(two_types(0)[0], batch_key=batches, seed=0).cells["left_alone"], batches)


def test_a_gene_that_is_either_high_or_off_is_not_filled():
    counts, _ = two_types(0)
    counts[:, -1] = 200 * (np.arange(len(counts)) % 4 == 0)
    assert cg.impute(counts, seed=0).filled[:, -1].mean() < 0.05


@pytest.mark.parametrize("n_rare", [1, 3, 6])
def test_b_cells_among_t_cells_gain_no_t_markers(shared, n_rare):
    data = cg.read(shared / "data" / "pbmc3k.h5ad")
    labels, genes = data.obs["label"].astype(str), data.var_names.get_indexer(["CD3D", "CD3E", "IL32"])
    b_cells = np.flatnonzero((labels == "B") & (data.X[:, genes].getnnz(axis=1) == 0))[:n_rare]
    chosen = np.r_[b_cells, np.flatnonzero(labels.str.contains("CD4"))[:400]]
    assert cg.impute(data.X[chosen], seed=0).matrix[:n_rare][:, genes].mean() < 0.1


def test_random_threes_of_b_cells_among_t_cells_are_mostly_told_apart(shared):
    data, rng = cg.read(shared / "data" / "pbmc3k.h5ad"), np.random.default_rng(0)
    labels, genes = data.obs["label"].astype(str), data.var_names.get_indexer(["CD3D", "CD3E", "IL32"])
    b_cells = np.flatnonzero((labels == "B") & (data.X[:, genes].getnnz(axis=1) == 0))
    t_cells, gained = np.flatnonzero(labels.str.contains("CD4")), []
    for _ in range(20):
        chosen = np.r_[rng.choice(b_cells, 3, replace=False), rng.choice(t_cells, 300, replace=False)]
        gained += list(cg.impute(data.X[chosen], seed=0).matrix[:3][:, genes].getnnz(axis=1) > 0)
    assert np.mean(gained) < 0.2


def test_shuffled_genes_gain_no_correlation(simulated):
    shuffled = np.random.default_rng(0).permuted(simulated.X.toarray(), axis=0)
    found = cg.impute(shuffled, seed=0).matrix.toarray()[:, np.argsort(-(shuffled > 0).var(axis=0))[:100]]
    correlations = np.corrcoef(np.log1p(found).T)[np.triu_indices(100, 1)]
    assert (np.abs(correlations) > 0.3).mean() < 0.001


def test_cd3e_is_filled_in_t_cells_and_stays_zero_in_b_cells(shared):
    data = cg.read(shared / "data" / "pbmc3k.h5ad")
    gene = data.var_names.get_loc("CD3E")
    before, after = (
        sp.csr_matrix(matrix)[:, gene].toarray().ravel() for matrix in (data.X, cg.impute(data, seed=0).matrix)
    )
    labels = data.obs["label"].astype(str)
    assert (after[labels.str.endswith(" T") & (before == 0)] > 0.1).mean() > 0.9
    assert (after[(labels == "B") & (before == 0)] > 0.1).mean() < 0.05
