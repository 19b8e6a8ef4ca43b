import io

import numpy as np
import pytest

import cellgaps as cg
from cellgaps.plot.values import _histogram

pytest.importorskip("matplotlib")


@pytest.fixture(scope="module")
def data():
    simulated = cg.simulate(60, 80, paths=True, seed=0)
    simulated.obs["label"] = simulated.obs["label"].cat.rename_categories({"path1": r"$\bad$", "path2": "_hidden"})
    return simulated


@pytest.fixture(scope="module")
def versions(data):
    return {"before": data, r"$\after$": data.layers["truth"]}


def drawn(figure):
    """Drawing fails on the names above if they are taken as formulas."""
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    return figure


def texts(legend):
    return [text.get_text() for text in legend.get_texts()]


def test_true_vs_imputed_counts_the_dropouts(data, versions):
    truth = data.layers["truth"]
    before, after, _ = drawn(cg.plot.true_vs_imputed(truth, versions, observed=data)).axes
    assert before.collections[0].get_array()[0].sum() == truth.nnz - data.X.nnz
    assert after.collections[0].get_array().trace() == truth.nnz - data.X.nnz
    assert after.get_title().endswith("r = 1.00")


def test_true_vs_imputed_adds_up_its_blocks():
    rng = np.random.default_rng(0)
    truth = rng.poisson(2, (1500, 1000))
    guess = truth + rng.poisson(3, truth.shape)
    noisy, constant, _ = drawn(cg.plot.true_vs_imputed(truth, {"a": guess, "b": np.full_like(truth, 3)})).axes
    r = np.corrcoef(np.log1p([truth[truth > 0], guess[truth > 0]]))[0, 1]
    assert (noisy.get_title(), constant.get_title()) == (f"a, r = {r:.2f}", "b")
    assert noisy.collections[0].get_array().sum() == np.count_nonzero(truth)


def test_embeddings_show_every_cell_and_label(data, versions):
    figure = drawn(cg.plot.embeddings(versions, "label", method="pca"))
    np.testing.assert_allclose(
        figure.axes[0].collections[0].get_offsets(), cg.metrics.principal_components(data)[:, :2]
    )
    assert texts(figure.legends[0]) == list(data.obs["label"].cat.categories)
    assert len(cg.plot.embeddings({"few": data[:10]}).axes[0].collections[0].get_offsets()) == 10


@pytest.mark.parametrize("between", ["genes", "cells"])
def test_correlations_draw_pearsons_r(between):
    logs = np.random.default_rng(0).random((9, 7))
    image = drawn(cg.plot.correlations({"logs": logs}, between=between)).axes[0].images[0].get_array()
    np.testing.assert_allclose(np.sort(image, None), np.sort(np.corrcoef(logs, rowvar=between == "cells"), None))


def test_violins_mark_each_labels_mean(data):
    logs = data.copy()
    logs.X = logs.X.log1p()
    gene = data.var["base_mean"].idxmax()
    (panel,) = drawn(cg.plot.violins({"logs": logs}, [gene], "label")).axes
    means = logs.to_df()[gene].groupby(data.obs["label"], observed=True).mean()
    np.testing.assert_allclose([line.get_ydata()[0] for line in panel.lines], means, rtol=1e-5)
    assert [tick.get_text() for tick in panel.get_xticklabels()] == list(means.index)


def test_roc_names_the_areas(data, versions):
    truth, labels = data.layers["truth"], data.obs["label"]
    (panel,) = drawn(cg.plot.roc(truth, versions, labels)).axes
    area = np.trapezoid(panel.lines[0].get_ydata(), panel.lines[0].get_xdata())
    assert area == pytest.approx(cg.metrics.de_auc(truth, data, labels))
    assert texts(panel.get_legend()) == [f"before ({area:.3f})", r"$\after$ (1.000)"]


def test_trajectory_draws_the_tree_that_it_scores(data, versions):
    panel = drawn(cg.plot.trajectory(versions, "time")).axes[0]
    ranks = data.obs["time"].rank()
    found = cg.metrics.pseudotime(cg.metrics.principal_components(data), stages=ranks)
    assert len(panel.lines) == len(found.path) + 1
    assert f"POS {cg.metrics.pos(ranks, found.pseudotime):.2f}" in panel.get_title()


def test_bad_arguments_are_refused(data):
    with pytest.raises(cg.InputError, match="dict of titles"):
        cg.plot.embeddings(data)
    with pytest.raises(cg.InputError, match="'part' lacks 50"):
        cg.plot.correlations({"all": data, "part": data[:10]})
    with pytest.raises(cg.InputError, match="CD4"):
        cg.plot.violins({"all": data}, ["CD4"], "label")
    with pytest.raises(cg.InputError, match="nothing to draw"):
        cg.plot.true_vs_imputed(data, {"all": data}, observed=data)


def test_the_histogram_is_numpys():
    rows, columns = np.random.default_rng(0).uniform(0, 3, (2, 2000))
    edges = np.linspace(0, max(rows.max(), columns.max()), 51)
    np.testing.assert_array_equal(_histogram(rows, columns, edges), np.histogram2d(rows, columns, edges)[0])
