"""Real data, from counts to named patterns."""

import numpy as np
import pytest

import cellgaps as cg

pytestmark = pytest.mark.filterwarnings("ignore::cellgaps.ConvergenceWarning")

HALLMARK = "formats/h.all.v7.0.symbols.gmt"


def fit_variable_genes(path, n_patterns):
    data = cg.read(path)
    logged = data.X.multiply(1e4 / data.X.sum(axis=1)).tocsr().log1p()
    variance = np.ravel(logged.power(2).mean(axis=0)) - np.ravel(logged.mean(axis=0)) ** 2
    return cg.factorize(
        data, n_patterns, mask_var=variance >= np.sort(variance)[-600], model="cogaps", n_iterations=600, seed=0
    )


def test_the_pattern_of_stimulated_cells_is_an_interferon_response(shared):
    fit = fit_variable_genes(shared / "data/kang_ifnb_2800.h5ad", 6)
    best = fit.associate("condition").filter(highest="STIM").row(0, named=True)
    assert best["effect"] > 0.3
    for method in ("specific", "z", "ranked", "markers"):
        table = fit.enrich(shared / HALLMARK, method).filter(pattern=best["pattern"])
        assert "INTERFERON" in table["gene_set"][0]


def test_a_default_fit_is_named_as_a_biologist_would(shared):
    fit = cg.factorize(shared / "data/kang_ifnb_2800.h5ad", 10, seed=0)
    first = {pattern: part["gene_set"][0] for (pattern,), part in fit.enrich(shared / HALLMARK).group_by("pattern")}
    by_condition = fit.associate("condition")
    assert "INTERFERON" in first[by_condition.filter(highest="STIM")["pattern"][0]]
    assert not any("INTERFERON" in first[pattern] for pattern in by_condition.filter(highest="CTRL")["pattern"])
    for label, gene in {"B": "CD79A", "NK": "GNLY", "CD16 Mono": "FCGR3A"}.items():
        pattern = fit.associate(fit.annotations.obs["label"] == label).filter(highest="True")["pattern"][0]
        assert gene in fit.markers(n=20).filter(pattern=pattern)["gene"]
    assert not any(gene.startswith(("RPL", "RPS")) for gene in fit.top_genes(5).filter(pattern="pattern_1")["gene"])
    assert not any(sentence.startswith(("Doubtful", "Empty")) for sentence in fit.patterns["trust"])


def test_patterns_carry_over_to_sorted_cells(shared):
    from sklearn.metrics import roc_auc_score

    fit = fit_variable_genes(shared / "data/pbmc3k.h5ad", 6)
    sorted_cells = fit.project(shared / "data/pbmc_facs.h5ad", n_iterations=500, seed=0)
    for ours, theirs in (("B", "CD19+ B"), ("CD14+ Mono", "CD14+ Monocyte")):
        pattern = fit.associate(fit.annotations.obs["label"] == ours).filter(highest="True")["pattern"][0]
        weights = sorted_cells.cell_mean[:, fit.pattern_names.index(pattern)]
        assert roc_auc_score(sorted_cells.annotations.obs["label"] == theirs, weights) > 0.95
