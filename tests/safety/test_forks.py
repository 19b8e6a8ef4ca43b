"""In a child forked from a parent that has made the same calls, each call works or names the spawn method."""

import faulthandler
import multiprocessing
import sys

import pytest

import cellgaps as cg
from cellgaps import forks

pytestmark = [pytest.mark.skipif(sys.platform != "linux", reason="needs fork"), pytest.mark.filterwarnings("ignore")]


def calls_that_work(data, fit):
    labels, points = data.obs["label"].to_numpy(), cg.metrics.principal_components(data)
    sets = {"some": list(data.var_names[:30]), "others": list(data.var_names[30:90])}
    return [
        lambda: cg.impute("a.h5ad", batch_key="obs.csv:label").save("imputed.h5ad"),
        lambda: cg.impute_to_file("a.csv", "imputed.zarr", preset="denoise"),
        lambda: cg.load("imputed.h5ad").to_anndata(),
        lambda: cg.read("a.mtx"),
        lambda: cg.factorize(data.copy(), 3, n_chains=2, key_added="fit").save("fit.h5ad"),
        lambda: cg.factorize(data, 3, n_subsets=2, n_iterations=40),
        lambda: repr(cg.choose_n_patterns(data, [2, 3], n_iterations=40)),
        lambda: repr(cg.load("fit.h5ad")),
        lambda: (fit.project(data), fit.residuals(data), fit.patterns),
        lambda: (fit.markers(), fit.markers(axis="cells"), fit.top_genes(), fit.marker_scores()),
        lambda: (fit.enrich(sets), fit.enrich(sets, method="markers"), fit.associate("label")),
        lambda: cg.simulate_to_file("simulated.h5ad", 20, 30),
        lambda: (cg.metrics.tsne(points), cg.metrics.kmeans_scores(points, labels)),
        lambda: (cg.metrics.pseudotime(points), cg.metrics.two_part_test(data, labels == labels[0])),
    ]


def calls_that_may_refuse(data, fit):
    return [
        lambda: cg.write(data, "b.csv"),
        lambda: cg.read("a.parquet"),
        lambda: cg.write_table(fit.markers(), "markers.csv"),
        lambda: fit.write_tables("tables"),
        lambda: cg.write(cg.factorize(data, 2, transform="counts", n_iterations=20), "folder"),
        lambda: fit.suggest_names({"some": list(data.var_names[:30])}),
        lambda: fit.report("a.html", gene_sets={"some": list(data.var_names[:30])}, groups="label", data=data),
        lambda: cg.evaluate(data[:60, :200]),
    ]


def in_child(working, refusing):
    faulthandler.dump_traceback_later(120, exit=True, file=sys.__stderr__)
    for call in working:
        call()
    messages = []
    for call in refusing:
        try:
            call()
        except forks.ForkError as error:
            messages.append(str(error))
    assert messages
    assert all("spawn" in message for message in messages)


def test_nothing_hangs_in_a_forked_child():
    data = cg.simulate(100, 1200, n_patterns=3, seed=0)
    for name in ("a.h5ad", "a.csv", "a.mtx", "a.parquet"):
        cg.write(data, name)
    data.obs.to_csv("obs.csv")
    fit = cg.factorize(data, 3, seed=0)
    groups = calls_that_work(data, fit), calls_that_may_refuse(data, fit)
    for call in (*groups[0], *groups[1]):
        call()
    child = multiprocessing.get_context("fork").Process(target=in_child, args=groups)
    child.start()
    child.join()
    assert child.exitcode == 0
