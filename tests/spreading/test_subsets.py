from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import cellgaps as cg
from cellgaps.cli import main
from cellgaps.cogaps.diagnostics.modes import correlations, similarities
from cellgaps.cogaps.subsets import passes as subsets

pytestmark = pytest.mark.filterwarnings("ignore::cellgaps.ConvergenceWarning")

BRIEF = {"n_iterations": 40, "seed": 0, "threads": 1}
LONG = BRIEF | {"n_iterations": 1200}


@pytest.fixture(scope="module")
def planted():
    random = np.random.default_rng(0)
    cells, genes = (random.gamma(2, size=(n, 3)) * (random.random((n, 3)) < 0.6) for n in (150, 120))
    product = cells @ genes.T
    return (product * random.normal(1, 0.1, product.shape)).clip(0).astype(np.float32)


@pytest.fixture(scope="module")
def whole(planted):
    return cg.factorize(planted, 3, transform="none", **LONG, n_chains=2)


@pytest.fixture(scope="module", params=["cells", "genes"])
def fit(request, planted):
    return cg.factorize(planted, 3, transform="none", **LONG, n_subsets=3, split=request.param)


def chi_square(fit, data, sigma=None):
    sigma = np.maximum(0.1 * data, 0.1) if sigma is None else sigma
    return np.square((data - fit.cell_mean.astype(np.float64) @ fit.gene_mean.T) / sigma).sum()


def test_subsets_recover_the_patterns_of_a_whole_fit(fit, whole):
    assert similarities(whole, fit).min() > 0.99
    assert fit.chi_square < 1.05 * whole.chi_square
    assert fit.patterns["support"].to_list() == [1, 1, 1]
    assert fit.patterns["stability"].min() > 0.9
    assert "Each of the 3 subsets found the same patterns" in fit.diagnostics.verdict


def test_both_factors_their_sds_and_chi_square_are_real(fit, whole, planted):
    assert fit.chi_square == pytest.approx(chi_square(fit, planted), rel=1e-4)
    assert_array_equal(fit.cell_mean.max(axis=0), 1)
    assert fit.patterns["share"].is_sorted(descending=True)
    for side in ("gene_sd", "cell_sd"):
        assert 0.3 < np.median(getattr(fit, side) / getattr(whole, side).clip(1e-9)) < 1.1
    strong = fit.gene_mean.max(axis=1) > 1
    assert (fit.top_share.argmax(axis=1) == fit.gene_mean.argmax(axis=1))[strong].mean() > 0.95
    assert fit.trace["chi_square"][-1] == pytest.approx(fit.chi_square, rel=0.1)


def test_the_first_pass_is_kept_in_the_order_of_the_result(fit, planted):
    record, is_of_cells = fit.subsets, fit.subsets.split == "cells"
    shared_side = fit.gene_mean if is_of_cells else fit.cell_mean
    assert sorted(np.concatenate(record.sets)) == list(range(planted.shape[not is_of_cells]))
    assert_array_equal(correlations(record.first_pass, shared_side).argmax(axis=1), record.matches["cluster"])
    assert correlations(record.consensus, shared_side).diagonal().min() > 0.99
    assert fit.diagnostics.chains["pass"].to_list() == [1, 1, 1, 2, 2, 2, 3, 3, 3]


def test_it_saves_and_loads_whole_and_can_be_read_like_any_fit(fit, planted, tmp_path, caplog, assert_same_fit):
    fit.save(tmp_path / "fit.h5ad")
    assert not caplog.text
    loaded = cg.load(tmp_path / "fit.h5ad")
    assert_same_fit(loaded, fit)
    assert loaded.subsets.matches.equals(fit.subsets.matches)
    assert loaded.patterns.equals(fit.patterns)
    assert loaded.markers().equals(fit.markers())
    assert loaded.project(planted[:20], **BRIEF).subsets is None


def test_the_report_tells_of_the_subsets(counts, tmp_path):
    pytest.importorskip("matplotlib")
    cg.factorize(counts, 2, n_subsets=2, **BRIEF).save(tmp_path / "fit.h5ad")
    assert main(["report", str(tmp_path / "fit.h5ad"), "-o", str(tmp_path / "fit.html")]) == 0
    page = (tmp_path / "fit.html").read_text()
    assert "subsets found it" in page
    assert "Not converged: 6 of the subsets" in page


@pytest.mark.parametrize("split", ["cells", "genes"])
def test_uncertainty_follows_its_entries(planted, whole, split):
    random = np.random.default_rng(1)
    is_spoilt = random.random(planted.shape) < 0.1
    data = np.where(is_spoilt, random.choice([0, 500], planted.shape), planted)
    sigma = np.where(is_spoilt, np.inf, np.maximum(0.1 * planted, 0.1))
    fit = cg.factorize(data, 3, uncertainty=sigma, n_subsets=2, split=split, **LONG)
    assert similarities(whole, fit).min() > 0.99
    assert fit.chi_square == pytest.approx(chi_square(fit, data, sigma), rel=1e-4)


@pytest.mark.parametrize("split", ["cells", "genes"])
def test_large_values_are_fitted_as_well_as_by_a_whole_fit(planted, split):
    data = (planted + 1) * 1e6
    fit, whole = (
        cg.factorize(data, 4, transform="none", **LONG, **how) for how in ({"n_subsets": 2, "split": split}, {})
    )
    assert fit.chi_square < 2 * whole.chi_square


@pytest.mark.parametrize("split", ["cells", "genes"])
@pytest.mark.parametrize("n_emptied", [1, 5, 6])
def test_empty_patterns_are_reported_and_the_run_goes_on(planted, monkeypatch, split, n_emptied):
    left, ordered = [n_emptied], subsets.heaviest_first

    def emptied(chain):  # the first chains to arrive are those of the first pass
        chain, count = ordered(chain), min(left[0], 3)
        left[0] -= count
        return replace(chain, gene_mean=chain.gene_mean * (np.arange(3) >= count))

    monkeypatch.setattr(subsets, "heaviest_first", emptied)
    fit = cg.factorize(planted, 3, transform="none", n_subsets=2, split=split, **BRIEF | {"n_iterations": 300})
    assert fit.subsets.matches["empty"].sum() == (fit.subsets.matches["cluster"] == -1).sum() == n_emptied
    assert f"{n_emptied} of the subsets' 6 patterns were empty" in fit.diagnostics.verdict
    n_found = min(6 - n_emptied, 3)
    assert fit.patterns["empty"].to_list() == [number >= n_found for number in range(3)]
    assert not fit.gene_mean[:, n_found:].any()
    assert not fit.cell_mean[:, n_found:].any()
    assert fit.chi_square == pytest.approx(chi_square(fit, planted), rel=1e-4)


def test_a_pattern_of_one_subset_has_low_support(planted):
    data = planted.copy()
    data[:15, :40] += 40
    sets = np.arange(150).reshape(3, 50)
    fit = cg.factorize(data, 4, transform="none", subsets=sets, **LONG)
    assert fit.n_patterns == 4
    assert fit.patterns["support"].min() < 1 or fit.patterns["stability"].min() < 0.5


def test_sets_are_given_as_labels_names_positions_or_masks(counts, assert_same_fit):
    labels = counts.obs["label"]
    masks = [(labels == label).to_numpy() for label in labels.unique()]
    by_column = cg.factorize(counts, 3, subsets="label", **BRIEF)
    for members, mask in zip(by_column.subsets.sets, masks, strict=True):
        assert_array_equal(members, np.flatnonzero(mask))
    named = {f"set {number}": counts.obs_names[mask] for number, mask in enumerate(masks)}
    for sets in (masks, named, list(map(np.flatnonzero, masks)), list(labels), labels.to_dict()):
        assert_same_fit(cg.factorize(counts, 3, subsets=sets, **BRIEF), by_column)


def test_sets_may_overlap_and_leave_cells_out_yet_every_cell_is_fitted(planted):
    fit = cg.factorize(planted, 3, transform="none", subsets=[range(60), range(40, 100)], **LONG)
    assert_array_equal(fit.cell_mean.sum(axis=1) > 0.05, planted.max(axis=1) > 1)


def test_sets_of_genes_are_counted_among_those_that_are_fitted(counts):
    genes = counts.var_names[np.ravel(counts.X.sum(axis=0)) > 0]
    sets = [genes[:60], genes[60:]]
    fit = cg.factorize(counts, 3, split="genes", subsets=sets, mask_var=genes[::2], **BRIEF)
    assert [list(fit.gene_names[members]) for members in fit.subsets.sets] == [list(each[::2]) for each in sets]


@pytest.mark.parametrize(
    ("weights", "expected"), [(None, [20, 20, 20]), ({0: 4, "1": 1}, [40, 10, 10]), ({2: 0}, [30, 30, 0])]
)
def test_weights_set_each_groups_share_of_a_subset(counts, weights, expected):
    labels = np.repeat([0, 1, 2], [200, 30, 10])
    sets = cg.factorize(counts, 3, n_subsets=4, sample_by=labels, sample_weights=weights, **BRIEF).subsets.sets
    assert [np.bincount(labels[members], minlength=3).tolist() for members in sets] == [expected] * 4
    drawn = np.concatenate(sets)
    assert len(set(drawn[labels[drawn] == 0])) == 4 * expected[0]


def test_mostly_empty_data_leaves_no_subset_without_values():
    data = sp.block_diag([np.ones((6, 2)), sp.csr_matrix((100, 100))])
    assert cg.factorize(data, 1, n_subsets=5, **LONG).cell_mean[:6].min() > 0.5


def test_a_fixed_factor_only_divides_the_work(planted, whole):
    fit = cg.factorize(planted, fixed_genes=whole.gene_mean, transform="none", n_subsets=3, n_chains=2, **LONG)
    assert_allclose(fit.gene_mean, whole.gene_mean)
    assert_allclose(fit.cell_mean, whole.cell_mean, atol=0.02)
    assert fit.chi_square == pytest.approx(chi_square(fit, planted), rel=1e-4)
    assert fit.subsets is None
    assert len(fit.diagnostics.chains) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_subsets": 1}, "n_subsets must be"),
        ({"n_subsets": 100}, "2 cells with data, too few for 3 patterns"),
        ({"split": "genes"}, "need n_subsets"),
        ({"sample_by": "label"}, "need n_subsets"),
        ({"n_subsets": 2, "split": "rows"}, "split must be"),
        ({"n_subsets": 2, "n_snapshots": 1}, "n_snapshots"),
        ({"n_subsets": 2, "subsets": "label"}, "3 subsets are given"),
        ({"subsets": "label", "sample_by": "label"}, "not both"),
        ({"subsets": "label", "split": "genes"}, "column of var"),
        ({"subsets": [range(9), [0, 1, 240]]}, "subset 2 has 1 cells that the data lacks"),
        ({"subsets": [range(9), ["nobody"]]}, "lacks: 'nobody'"),
        ({"subsets": [range(9), []]}, "subset 2 has 0 cells"),
        ({"subsets": [range(9), [0.5]]}, "names or positions"),
        ({"subsets": [range(9)]}, "number of subsets"),
        ({"n_subsets": 2, "sample_weights": {"a": 1}}, "needs sample_by"),
        ({"n_subsets": 2, "sample_by": "label", "sample_weights": {"nobody": 1}}, "the labels are"),
        ({"n_subsets": 2, "sample_by": [0] * 240, "sample_weights": {0: -1}}, "must be a number"),
        ({"n_subsets": 2, "sample_by": [0] * 240, "sample_weights": {0: 0}}, "no cells to draw"),
        ({"n_subsets": 2, "split": "genes", "fixed_genes": np.ones((200, 3))}, "only the cells"),
        ({"subsets": "label", "fixed_genes": np.ones((200, 3))}, "a fixed factor gives them"),
    ],
)
def test_bad_options_are_refused(counts, options, message):
    with pytest.raises(cg.InputError, match=message):
        cg.factorize(counts, 3, **BRIEF, **options)
