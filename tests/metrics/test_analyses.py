import numpy as np
import pytest
from scipy import stats

import cellgaps as cg
from cellgaps import metrics


@pytest.fixture(scope="module")
def data():
    return cg.simulate(90, 300, dropout=0.05, de_probability=0.3, seed=0)


@pytest.fixture(scope="module")
def points(data):
    return metrics.principal_components(data, 5)


def test_components_are_those_of_log_normalised_values(data, points):
    counts = data.X.toarray().astype(float)
    logs = np.log1p(counts * np.median(counts.sum(axis=1)) / counts.sum(axis=1, keepdims=True))
    u, s, _ = np.linalg.svd(logs - logs.mean(axis=0))
    for found in (points, metrics.principal_components(logs)):
        np.testing.assert_allclose(np.abs(found[:, :2]), np.abs(u[:, :2] * s[:2]), atol=0.02)


def test_components_fitted_on_a_sample_place_every_cell(data, monkeypatch):
    monkeypatch.setattr("cellgaps.metrics.embedding.FITTED_CELLS", 40)
    assert metrics.silhouette(metrics.principal_components(data, 2), data.obs["label"]) > 0.8


@pytest.mark.parametrize("pipeline", [metrics.kmeans_scores, metrics.tsne_kmeans])
def test_runs_of_kmeans_find_plain_groups_and_not_shuffled_ones(data, points, pipeline):
    runs = pipeline(points, data.obs["label"], runs=2)
    assert runs.rows() == [(1, 1, pytest.approx(1)), (2, 1, pytest.approx(1))]
    assert pipeline(points, np.arange(90) % 3, runs=1)["ari"][0] < 0.1


@pytest.mark.parametrize("limit", [2000, 50])
def test_consensus_finds_the_groups(data, limit, monkeypatch):
    monkeypatch.setattr("cellgaps.metrics.clustering.CONSENSUS_CELLS", limit)
    assert metrics.ari(data.obs["label"], metrics.consensus_clusters(data, 3)) == 1


@pytest.mark.parametrize("method", ["leiden", "louvain"])
def test_graph_clusters_follow_the_resolution(data, points, method):
    pytest.importorskip("igraph")
    assert metrics.ari(data.obs["label"], metrics.graph_clusters(points, method=method, resolution=0.3)) == 1
    assert metrics.graph_clusters(points, method=method, resolution=10).max() > 5


def test_umap_keeps_the_groups_apart(data, points):
    pytest.importorskip("igraph")
    assert metrics.silhouette(metrics.umap(points), data.obs["label"]) > 0.7


def test_pseudotime_follows_a_bent_path():
    rng = np.random.default_rng(0)
    angle = rng.uniform(0, 1.5 * np.pi, 400)
    arc = np.column_stack([np.cos(angle), np.sin(angle)]) + rng.normal(0, 0.02, (400, 2))
    found = metrics.pseudotime(arc)
    assert abs(metrics.kendall_tau(angle, found.pseudotime)) > 0.95
    assert np.ptp(found.pseudotime) == pytest.approx(1.5 * np.pi, rel=0.1)


def test_pseudotime_leaves_a_short_branch_off_its_path():
    centers = [(0, 0), (1, 0), (2, 0), (3, 0), (4, 0), (2, 1)]
    found = metrics.pseudotime(np.random.default_rng(0).normal(np.repeat(centers, 20, axis=0), 0.05), n_clusters=6)
    assert (len(found.edges), len(found.path)) == (5, 4)
    assert found.pseudotime[-20:].mean() == pytest.approx(found.pseudotime[40:60].mean(), abs=0.1)


def test_stages_root_the_tree_and_every_branch_counts():
    centers, depths = [(2, 1), (2, 0), (1, 0), (3, 0), (0, 0), (4, 0)], np.repeat([0, 1, 2, 2, 3, 3], 20)
    points = np.random.default_rng(0).normal(np.repeat(centers, 20, axis=0), 0.02)
    found = metrics.pseudotime(points, stages=depths > 0, n_clusters=6)
    np.testing.assert_allclose(found.pseudotime, depths, atol=0.15)


def test_identical_cells_have_one_pseudotime():
    assert not metrics.pseudotime(np.ones((30, 5))).pseudotime.any()


def test_the_two_part_statistic_adds_a_g_test_and_an_anova():
    rng = np.random.default_rng(0)
    labels = np.arange(60) % 3
    logs = rng.uniform(1, 3, (60, 3)) * (rng.random((60, 3)) < [0.6, 1, 0])
    table = metrics.two_part_test(logs, labels, scale="log")

    def level(values):
        f, n = stats.f_oneway(*(values[(labels == k) & (values > 0)] for k in range(3))).statistic, (values > 0).sum()
        return (n - 3) * np.log1p(2 * f / (n - 3))

    seen = stats.contingency.crosstab(labels, logs[:, 0] > 0).count
    detection = stats.chi2_contingency(seen, lambda_="log-likelihood").statistic
    assert table["df"].to_list() == [4, 2, 0]
    np.testing.assert_allclose(table["statistic"], [detection + level(logs[:, 0]), level(logs[:, 1]), 0])
    np.testing.assert_allclose(table["p_value"], [*stats.chi2.sf(table["statistic"][:2], [4, 2]), 1])


def test_the_two_part_test_keeps_its_level():
    null = cg.simulate(200, 2000, de_probability=0, seed=0)
    assert 0.03 < (metrics.two_part_test(null, "label")["p_value"] < 0.05).mean() < 0.08


def test_de_auc_ranks_the_truths_genes_by_the_estimates_p_values():
    data = cg.simulate(90, 300, dropout=0.7, seed=0)
    truth, labels = data.layers["truth"], data.obs["label"].to_numpy()
    true, found = (metrics.two_part_test(x, labels)["p_value"].to_numpy() for x in (truth, data))
    assert metrics.de_auc(truth, truth, labels) == 1
    assert metrics.de_auc(truth, data, labels) == metrics.roc_auc(true < 0.01, -found) < 0.95


def test_neighbor_average_is_the_mean_of_the_nearest_at_the_cells_own_depth(data):
    counts, places = data.X.toarray(), metrics.principal_components(data)
    nearest = np.linalg.norm(places[:, None] - places, axis=2).argsort(axis=1)[:, :4]
    totals = counts.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(
        metrics.neighbor_average(data, 4).toarray(), (counts / totals)[nearest].mean(axis=1) * totals, rtol=1e-5
    )
