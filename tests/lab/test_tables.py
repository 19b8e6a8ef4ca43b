"""A fit's weights under their names: in tables, in an AnnData, and as the fixed factor of another fit."""

import anndata
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cellgaps as cg

pytestmark = pytest.mark.filterwarnings("ignore::cellgaps.ConvergenceWarning")

QUICK = {"n_iterations": 200, "seed": 0, "threads": 1}


def test_tables_open_in_pandas_with_their_names(fit, tmp_path):
    written = fit.write_tables(tmp_path / "out", gene_sets={"first": fit.top_genes()["gene"][:10]}, groups="sample")
    assert sorted(written) == sorted((tmp_path / "out").iterdir())
    tables = {path.stem: pd.read_csv(path, index_col=0) for path in written}
    for name, weights, names in (("cell", fit.cell_mean, fit.cell_names), ("gene", fit.gene_mean, fit.gene_names)):
        assert list(tables[f"{name}_weights"].columns) == ["T/NK", 'B, "naive"', "'=late"]
        assert list(tables[f"{name}_weights"].index) == list(tables[f"{name}s"].index) == list(names)
        assert_array_equal(tables[f"{name}_weights"].to_numpy(np.float32), weights)
    assert_array_equal(tables["gene_weights_sd"].to_numpy(np.float32), fit.gene_sd)
    assert list(tables["markers"]["gene"]) == fit.markers()["gene"].to_list()
    assert tables["patterns"]["suggested_name"]["T/NK"] == "first"
    assert tables["cells"]["sample"].isna().sum() == 50
    assert len(tables["associations"]) == 3


def test_tables_replace_only_older_tables(fit, tmp_path):
    fit.write_tables(tmp_path / "out", groups="sample")
    fit.write_tables(tmp_path / "out")
    assert not (tmp_path / "out" / "associations.csv").exists()
    with pytest.raises(cg.InputError, match="must be different files"):
        fit.write_tables(tmp_path / "out", groups=f"{tmp_path}/out/cells.csv:sample")
    (tmp_path / "mine").mkdir()
    for kept in (tmp_path / "out" / "notes.txt", tmp_path / "mine" / "markers.csv"):
        kept.write_text("pattern,gene\n")
        with pytest.raises(cg.InputError, match="other files"):
            fit.write_tables(kept.parent)
        assert kept.read_text() == "pattern,gene\n"


@pytest.mark.parametrize("source", ["fit.h5ad", "tables", "tables/gene_weights.csv", None])
def test_an_earlier_fit_gives_its_gene_weights(source, fit, counts, tmp_path):
    fit.save(tmp_path / "fit.h5ad")
    fit.write_tables(tmp_path / "tables")
    again = cg.factorize(counts[:, ::-1], fixed_genes=tmp_path / source if source else fit, **QUICK)
    assert (again.pattern_names, again.model) == (fit.pattern_names, fit.model)
    assert_array_equal(again.gene_mean[::-1], fit.gene_mean)
    plain = cg.factorize(counts[:, ::-1], fixed_genes=fit.gene_mean[::-1], mask_var=fit.gene_names, **QUICK)
    assert_array_equal(again.cell_mean, plain.cell_mean)


def test_an_earlier_fit_gives_its_cell_weights(fit, counts, tmp_path):
    fit.write_tables(tmp_path / "tables")
    again = cg.factorize(counts[::-1], fixed_cells=tmp_path / "tables", **QUICK)
    assert_array_equal(again.cell_mean[::-1], fit.cell_mean)


def test_a_saved_fit_names_its_weights(fit, tmp_path):
    fit.save(tmp_path / "fit.h5ad")
    saved = anndata.read_h5ad(tmp_path / "fit.h5ad")
    assert_array_equal(saved.obs["cogaps_T|NK"], fit.cell_mean[:, 0])
    assert_array_equal(saved.var["cogaps_=late"], fit.gene_mean[:, 2])
    renamed = cg.load(tmp_path / "fit.h5ad").rename(list("abc")).to_anndata()
    assert {"cogaps_a", "cogaps_=late"} & set(renamed.obs) == {"cogaps_a"}


def test_a_new_fit_replaces_the_columns_of_the_old_and_no_others(counts):
    data = counts.copy()
    data.obs["nmf_pattern_1"] = "mine"
    cg.factorize(data, 3, key_added="nmf", **QUICK)
    second = cg.factorize(data, 2, key_added="nmf", **QUICK)
    assert "nmf_pattern_3" not in data.obs
    assert_array_equal(data.obs["nmf_pattern_2"], second.cell_mean[:, 1])
    assert set(data.obs["nmf_pattern_1"]) == {"mine"}


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning", "ignore::DeprecationWarning", "ignore::FutureWarning")
def test_scanpy_plots_the_weights_by_name(counts):
    scanpy = pytest.importorskip("scanpy")
    data = counts.copy()
    fit = cg.factorize(data, 3, key_added="cogaps", **QUICK)
    data.obsm["X_umap"] = fit.cell_mean[:, :2]
    dots = scanpy.pl.umap(data, color="cogaps_pattern_2", show=False).collections[0]
    assert_allclose(np.sort(dots.get_array()), np.sort(fit.cell_mean[:, 1]))
    assert scanpy.pl.violin(data, "cogaps_pattern_2", groupby="sample", show=False).get_ylabel() == "cogaps_pattern_2"


@pytest.mark.parametrize("from_tables", [False, True])
def test_patterns_named_like_annotations_stay_in_a_fixed_factor(counts, fit, tmp_path, from_tables):
    named = fit.rename(["total", "=B cells", "batch"])
    named.write_tables(tmp_path / "tables")
    again = cg.factorize(counts, fixed_genes=tmp_path / "tables" if from_tables else named, **QUICK)
    assert again.pattern_names == named.pattern_names
