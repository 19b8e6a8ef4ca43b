from dataclasses import replace

import anndata
import numpy as np
import pytest
import scipy.sparse as sp
from polars.testing import assert_frame_equal

import cellgaps as cg
from cellgaps.io.inputs import as_expression
from cellgaps.patterns.evidence import from_data, pattern_shares
from cellgaps.running.execution import Execution


def planted(seed, sizes=(300, 150, 50, 12), n_genes=600):
    """Overdispersed counts of cell types that each raise a twentieth of the genes, with the types and the folds."""
    random = np.random.default_rng(seed)
    types = np.repeat(np.arange(len(sizes)), sizes)
    folds = np.where(random.random((len(sizes), n_genes)) < 0.05, random.uniform(2, 12, (len(sizes), n_genes)), 1)
    profiles = folds * random.lognormal(0, 1.5, n_genes)
    means = (profiles / profiles.sum(axis=1, keepdims=True))[types] * random.lognormal(7, 0.6, (len(types), 1))
    return random.poisson(means * random.gamma(3, 1 / 3, means.shape)).astype(np.float32), types, folds.T


def with_evidence(made_up, counts, shares):
    fit = made_up(np.ones((counts.shape[1], shares.shape[1])), shares)
    return replace(
        fit,
        marker_evidence=from_data(
            fit, as_expression(counts), *(np.ones(n, bool) for n in counts.shape[::-1]), Execution()
        ),
    )


def test_the_fold_is_that_of_a_weighted_regression(made_up):
    counts, types, _ = planted(0, (400, 400, 200))
    shares = 0.8 * np.eye(3)[types] + 0.2 * np.random.default_rng(0).dirichlet([1] * 3, len(types))
    depth = counts.sum(axis=1, keepdims=True, dtype=float)
    roots = depth**0.25
    levels = np.linalg.lstsq(shares * roots, counts / depth * roots)[0].T
    usage = np.sqrt(depth).T @ shares
    others = np.column_stack([np.average(np.delete(levels, k, 1), 1, np.delete(usage, k)) for k in range(3)])
    is_abundant = (counts.mean(axis=0) > 5) & (levels.min(axis=1) > levels.max(axis=1) / 4)
    found = with_evidence(made_up, counts, shares).marker_evidence.log2_fold[is_abundant]
    np.testing.assert_allclose(found, np.log2(levels[is_abundant] / others[is_abundant]), atol=0.08)


def test_the_error_rate_holds_for_large_and_tiny_types(made_up):
    wrong, total = np.zeros(4), np.zeros(4)
    for seed in range(10):
        counts, types, folds = planted(seed)
        for pattern, gene in with_evidence(made_up, counts, np.eye(4)[types]).markers()["pattern", "gene"].rows():
            total[int(pattern[1])] += 1
            wrong[int(pattern[1])] += folds[int(gene[1:]), int(pattern[1])] == 1
    assert total.min() > 30
    assert (wrong / total).max() <= 0.05


def test_the_error_rate_holds_although_the_same_cells_gave_the_patterns():
    counts, types, folds = planted(0, (300, 150, 80))
    fit = cg.factorize(counts, 3, seed=0)
    type_of = np.corrcoef(pattern_shares(fit).T, np.eye(3)[types].T)[:3, 3:].argmax(axis=1)
    found = [folds[int(gene), type_of[int(pattern[-1]) - 1]] > 1 for pattern, gene, *_ in fit.markers().rows()]
    assert len(found) > 40
    assert np.mean(found) >= 0.95


def test_a_gene_of_only_eight_cells_is_a_sure_marker_and_that_of_one_cell_is_not(made_up):
    random, types = np.random.default_rng(0), np.r_[[2] * 8, np.arange(2000) % 2]
    counts = random.poisson(0.3, (len(types), 3000)).astype(np.float32)
    counts[:, :2] = 0
    counts[:8, 0], counts[0, 1] = [50, 29, 3, 16, 2, 11, 12, 7], 200
    assert with_evidence(made_up, counts, np.eye(3)[types]).markers()["pattern", "gene"].rows() == [("p2", "g0")]


def test_the_error_rate_holds_for_a_programme_that_is_a_small_part_of_each_cell(made_up):
    random = np.random.default_rng(0)
    share = 0.05 * random.random(1500) * (random.random(1500) < 0.3)
    background = np.outer(1 - share, random.lognormal(-2, 1.5, 2000)) * random.gamma(1, 1, (1500, 2000))
    counts = random.poisson(background + np.outer(share, 40 * (np.arange(2000) < 20))).astype(np.float32)
    found = with_evidence(made_up, counts, np.c_[1 - share, share]).markers().filter(pattern="p1")["gene"]
    assert len(found) >= 18
    assert np.mean([int(gene[1:]) >= 20 for gene in found]) <= 0.05


def test_groups_drawn_at_random_have_no_markers(made_up):
    counts, types, _ = planted(1)
    assert with_evidence(made_up, counts, np.eye(4)[np.random.default_rng(0).permutation(types)]).markers().is_empty()


def test_a_switched_on_gene_outranks_a_slightly_raised_abundant_one(made_up):
    random, types = np.random.default_rng(0), np.arange(1000) % 2
    means = np.column_stack([200 + 200 * types, 0.02 + 0.7 * types, np.full((1000, 50), 100)])
    fit = with_evidence(made_up, random.poisson(means).astype(np.float32), np.eye(2)[types])
    assert fit.markers().filter(pattern="p1")["gene"].to_list() == ["g1", "g0"]


def test_logarithms_give_the_evidence_of_their_counts(made_up):
    counts, types, _ = planted(2)
    logs = np.log1p(counts / counts.sum(axis=1, keepdims=True) * 1e4)
    first, second = (with_evidence(made_up, values, np.eye(4)[types]).marker_evidence for values in (counts, logs))
    np.testing.assert_allclose(first.z, second.z, atol=1e-3)


def test_blocks_of_cells_change_nothing(made_up, monkeypatch):
    counts, types, _ = planted(3)
    whole = with_evidence(made_up, counts, np.eye(4)[types]).marker_evidence
    monkeypatch.setattr("cellgaps.data.rows.MAX_BLOCK_CELLS", 100)
    np.testing.assert_allclose(with_evidence(made_up, counts, np.eye(4)[types]).marker_evidence.z, whole.z, atol=1e-5)


@pytest.fixture(scope="module", params=["auto", "cogaps"])
def padded(request, counts):
    """The first 20 cells and the last 100 genes have no counts."""
    values = np.pad(counts.X.toarray(), ((20, 0), (0, 100)))
    options = {"sampler": "blocks"} if request.param == "cogaps" else {}
    return cg.factorize(anndata.AnnData(sp.csr_matrix(values)), 3, seed=0, **options)


def assert_marks_nothing(fit):
    assert fit.empty_cells.tolist() == [True] * 20 + [False] * 150
    assert fit.empty_genes[200:].all()
    assert fit.empty_genes[:200].mean() < 0.2
    for table in (fit.markers(), fit.markers("all"), fit.markers("cut"), fit.top_genes(300)):
        assert 0 < max(map(int, table["gene"])) < 200
    assert min(map(int, fit.markers(axis="cells")["cell"])) >= 20
    members = [str(gene) for gene in (*np.flatnonzero(~fit.empty_genes)[:10], *range(200, 250))]
    for method in ("specific", "z", "ranked", "markers"):
        assert set(fit.enrich({"a": members}, method)["size"]) == {10}
    assert set(fit.associate(np.arange(170) % 2)["n"]) == {150}


def test_genes_and_cells_without_counts_are_flagged_and_mark_nothing(padded):
    assert_marks_nothing(padded)
    if padded.model == "cogaps":  # Format version 1 has neither record.
        assert_marks_nothing(replace(padded, marker_evidence=None, cell_totals=None))


def test_evidence_is_saved_and_follows_genes_that_are_taken_out(padded, tmp_path):
    padded.save(tmp_path / "fit.h5ad")
    loaded = cg.load(tmp_path / "fit.h5ad")
    assert_frame_equal(loaded.markers(), padded.markers())
    assert (loaded.empty_cells.sum(), list(loaded.annotations.var), list(loaded.annotations.varm)) == (20, [], [])
    part = cg.Factorization.from_anndata(padded.to_anndata()[10:, 50:].copy())
    np.testing.assert_array_equal(part.marker_evidence.z, padded.marker_evidence.z[50:])
    assert part.empty_cells.sum() == 10


def test_projected_cells_keep_the_fits_markers(fit, counts):
    assert_frame_equal(fit.project(counts[:5], seed=0).markers().drop("share"), fit.markers().drop("share"))


def test_a_few_samples_are_judged_by_the_posterior():
    random = np.random.default_rng(0)
    values = np.tile(random.uniform(5, 20, 200), (8, 1))
    values[4:, 10:20] *= 6
    fit = cg.factorize(values * random.normal(1, 0.05, values.shape), 2, transform="none", n_chains=4, seed=0)
    added = fit.pattern_names[np.argmin(fit.cell_mean[0])]
    assert set(map(int, fit.markers().filter(pattern=added)["gene"])) == set(range(10, 20))
