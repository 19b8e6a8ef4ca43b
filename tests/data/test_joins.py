"""Whatever has names is matched by name, so the order of its rows changes nothing."""

import anndata
import numpy as np
import pandas as pd
import polars as pl
import pytest

import cellgaps as cg
from cellgaps.data.groups import are_groups
from cellgaps.data.names import numbered
from cellgaps.io.side.labels import cell_values, gene_mask
from cellgaps.io.side.numbers import aligned_matrix

pytestmark = pytest.mark.filterwarnings("ignore::cellgaps.ConvergenceWarning")

N = 24
NAMINGS = {
    "text": [f"c{number}" for number in range(N)],
    "from zero": [str(number) for number in range(N)],
    "from one": [str(number + 1) for number in range(N)],
    "identifiers": [str(1001 + 7 * number) for number in range(N)],
}
namings = pytest.mark.parametrize("naming", NAMINGS)
QUICK = {"n_iterations": 20, "seed": 0, "threads": 1}


def with_integers(values):
    return values.set_axis(values.index.astype(int)) if values.index.str.isdecimal().all() else values


def saved(table, path, **options):
    table.to_csv(path, **options)
    return path


FORMS = {
    "series": lambda values, _: values,
    "integer index": lambda values, _: with_integers(values),
    "dict": lambda values, _: with_integers(values).to_dict(),
    "frame": lambda values, _: with_integers(values).rename_axis("cell").reset_index(),
    "sorted frame": lambda values, _: values.rename_axis("cell").reset_index().sort_values("label"),
    "polars": lambda values, _: pl.DataFrame({"label": list(values), "barcode": list(with_integers(values).index)}),
    "file": saved,
    "headless file": lambda values, path: saved(values, path, header=False, sep="\t"),
    "file with row numbers": lambda values, path: saved(values.rename_axis("cell").reset_index(), path),
    "file from R": lambda values, path: saved(values.rename_axis("cell").reset_index().rename(lambda n: n + 1), path),
}


@namings
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("seed", range(3))
def test_labels_reach_their_cells_in_any_order(naming, form, seed, tmp_path):
    rng = np.random.default_rng(seed)
    labels = pd.Series(rng.integers(0, 4, N), NAMINGS[naming], name="label")
    orders = [np.arange(N), rng.permutation(N), rng.permutation(N)]
    for cells in (*orders[:2], orders[1][:15]):
        for rows in orders:
            source = FORMS[form](labels.iloc[rows], tmp_path / "labels.csv")
            found = cell_values(source, pd.DataFrame(index=labels.index[cells]), "labels")
            assert found.tolist() == labels.iloc[cells].tolist()


@namings
def test_what_has_no_names_goes_by_position(naming, tmp_path):
    obs = pd.DataFrame(index=np.random.default_rng(0).permutation(NAMINGS[naming]))
    clusters = pd.Series(np.arange(N) % 5, name="cluster")
    for source in (list(clusters), pl.Series(list(clusters)), saved(clusters, tmp_path / "a.csv", index=False)):
        assert cell_values(source, obs, "labels").tolist() == clusters.tolist()


def test_a_spoilt_name_among_numbers_is_not_made_up_for_by_position(tmp_path):
    labels = pd.Series(list("TBBTB"), ["3", "one", "0", "2", "4"], name="label")
    for source in (labels, saved(labels, tmp_path / "labels.csv")):
        with pytest.raises(cg.InputError, match=r"lacks 1 of the 5 cells \('1'\)"):
            cell_values(source, pd.DataFrame(index=list("01234")), "labels")


def test_numbers_that_were_saved_as_floats_are_still_names(tmp_path):
    path = saved(pd.Series(list("TBN"), [2.0, 0.0, 1.0], name="label"), tmp_path / "labels.csv")
    assert "".join(cell_values(path, pd.DataFrame(index=list("012")), "labels")) == "BNT"


def test_rs_row_numbers_are_no_names(tmp_path):
    path = saved(pd.Series(list("TBBTB"), range(1, 6), name="label"), tmp_path / "labels.csv")
    assert "".join(cell_values(path, pd.DataFrame(index=list("01234")), "labels")) == "TBBTB"


def test_row_numbers_go_by_position_only_while_they_rise():
    obs, left = pd.DataFrame(index=["a", "b", "c"]), pd.Series(["T", "B", "B"], [2, 5, 9])
    assert cell_values(left, obs, "labels").tolist() == ["T", "B", "B"]
    with pytest.raises(cg.InputError, match="lacks 3 of the 3 cells"):
        cell_values(left.sort_values(), obs, "labels")


@pytest.mark.parametrize(
    ("source", "cells"),
    [
        (pd.Series(["T", "B", "NK"]), pd.Index(["2", "0", "1"])),
        (pd.Series(["T", "B", "NK"], ["2", "0", "1"]), numbered(3)),
    ],
)
def test_numbers_that_may_be_names_or_rows_are_refused(source, cells):
    with pytest.raises(cg.InputError, match="may be only row numbers"):
        cell_values(source, pd.DataFrame(index=cells), "labels")


def test_two_columns_that_could_name_the_cells_are_refused():
    table = pd.DataFrame({"first": [1, 2, 3], "second": [3, 1, 2], "label": list("TBB")})
    with pytest.raises(cg.InputError, match="several columns could name the cells"):
        cell_values(table, pd.DataFrame(index=["1", "2", "3"]), "labels")


@pytest.mark.parametrize("form", ["series", "frame", "file"])
def test_repeated_names_are_joined_only_where_that_leaves_no_doubt(form, tmp_path):
    def joined(names, labels, cells):
        source = FORMS[form](pd.Series(list(labels), list(names), name="label"), tmp_path / "labels.csv")
        return "".join(cell_values(source, pd.DataFrame(index=cells), "labels"))

    assert joined("abab", "TBTB", ["b", "a"]) == "BT"
    assert joined("abzz", "TBNM", ["b", "a"]) == "BT"
    assert joined("aba", "TBN", ["a", "b", "a-1"]) == "TBN"
    for names, cells in (("aba", ["a", "b"]), ("baa", ["a", "b", "a-1"])):
        with pytest.raises(cg.InputError, match=r"(several rows for the cells|both are of) 'a'"):
            joined(names, "TBN", cells)


def test_masks_of_genes_are_matched_by_name(tmp_path):
    var = pd.DataFrame({"variable": [True, False, True]}, ["7157", "60", "2597"])
    path = saved(var[::-1].iloc[[1, 0, 2]], tmp_path / "var.csv")
    for source in (
        with_integers(var["variable"].sort_values()),
        var["variable"].to_dict(),
        [2597, 7157],
        f"{path}:variable",
    ):
        assert gene_mask(source, var, "genes").tolist() == [True, False, True]
    listed = saved(pd.DataFrame({"score": [0.5], "gene": [60]}), tmp_path / "list.csv", index=False)
    assert gene_mask(listed, var, "genes").tolist() == [False, True, False]
    with pytest.raises(cg.InputError, match="choose one with FILE:COLUMN"):
        gene_mask(path, var, "genes")


def test_an_uncertainty_with_default_names_follows_reordered_cells():
    sigma = anndata.AnnData(np.arange(1.0, 7).reshape(3, 2))
    cells = pd.Index(["2", "0", "1"])
    assert aligned_matrix(sigma, cells, sigma.var_names, "uncertainty")[:, 0].tolist() == [5, 1, 3]
    assert aligned_matrix(sigma.X, cells, sigma.var_names, "uncertainty")[:, 0].tolist() == [1, 3, 5]


def side_inputs(data):
    """For each function and option, a named input and a call that gives numbers."""
    rng = np.random.default_rng(0)
    labels = pd.Series(np.arange(N) % 3, data.obs_names, name="label")
    cells, genes = (pd.DataFrame(rng.uniform(0.1, 1, (N, 2)), names) for names in (data.obs_names, data.var_names))
    fit, matrix = cg.factorize(data, 2, **QUICK), data.to_df()

    def option(name, **others):
        return lambda given: cg.factorize(data, 2, **{name: given}, **others, **QUICK).cell_mean

    return {
        "batch_key": (labels, lambda given: cg.impute(data, batch_key=given, seed=0).matrix.toarray()),
        "genes": (genes[0] > 0.5, lambda given: cg.impute(data, genes=given, seed=0).matrix.toarray()),
        "mask_var": (genes[0] > 0.3, option("mask_var")),
        "fixed_genes": (genes, option("fixed_genes")),
        "fixed_cells": (cells, option("fixed_cells")),
        "uncertainty": (0.1 * matrix + 0.2, option("uncertainty")),
        "subsets": (labels, option("subsets")),
        "sample_by": (labels, option("sample_by", n_subsets=2)),
        "covariates": (labels, lambda given: fit.associate(given)["effect"]),
        "donor": (labels, lambda given: fit.associate(np.arange(N) % 2 > 0, donor=given)["effect"]),
        "residuals": (matrix, fit.residuals),
        "project_genes": (matrix, lambda given: fit.project_genes(given, **QUICK).gene_mean),
        "project": (matrix.T, lambda given: fit.project(given.T, **QUICK).cell_mean.round(3)),
        "estimate": (matrix + 1, lambda given: cg.metrics.pcc(data, given)),
        "ari": (labels, lambda given: cg.metrics.ari(labels // 2, given)),
        "silhouette": (labels, lambda given: cg.metrics.silhouette(cells, given)),
        "kendall_tau": (cells[0], lambda given: cg.metrics.kendall_tau(labels, given)),
        "roc_auc": (cells[0], lambda given: cg.metrics.roc_auc(labels > 0, given)),
        "vector": (cells[0], lambda given: cg.metrics.pcc(cells[1], given)),
    }


@namings
def test_no_function_depends_on_the_order_of_a_named_input(naming):
    rng = np.random.default_rng(1)
    data = anndata.AnnData(rng.poisson(rng.gamma(1, 3, (N, N))).astype(np.float32))
    data.obs_names = data.var_names = NAMINGS[naming]
    data = data[rng.permutation(N), rng.permutation(N)].copy()
    for name, (given, call) in side_inputs(data).items():
        expected = call(given)
        for reordered in (given.loc[NAMINGS[naming]], with_integers(given.iloc[rng.permutation(N)])):
            np.testing.assert_array_equal(call(reordered), expected, err_msg=name)


@pytest.mark.parametrize("n_cells", [200, 5000, 200_000])
def test_codes_are_groups_and_counts_are_quantities(n_cells):
    rng = np.random.default_rng(0)
    codes = [
        rng.integers(0, 3, n_cells),
        np.append(rng.geometric(0.4, n_cells).clip(max=7), [8, 9]),
        rng.choice([53.0, 72.0, 94.0, np.nan], n_cells),
        1001 + np.arange(n_cells) // max(n_cells // 300, 20),
    ]
    assert all(are_groups(pd.Series(values)) for values in codes)
    sizes = rng.lognormal(7, 0.5, n_cells).round()
    quantities = [sizes, sizes[sizes < 2500] // 3, rng.choice([0.5, 1, 2], n_cells), np.arange(n_cells)]
    assert not any(are_groups(pd.Series(values)) for values in quantities)
