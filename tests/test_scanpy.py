"""Both jobs among the steps of a scanpy pipeline."""

import anndata
import numpy as np
import polars as pl
import pytest

import cellgaps as cg

pytestmark = pytest.mark.filterwarnings("ignore::cellgaps.ConvergenceWarning")

QUICK = {"n_iterations": 40, "seed": 0, "threads": 1}


@pytest.fixture
def data():
    counts = cg.simulate(80, 120, n_patterns=2, seed=0)
    counts.var["highly_variable"] = np.arange(120) % 3 == 0
    counts.layers["logged"] = counts.X.log1p()
    return counts


@pytest.fixture
def fit(data):
    return cg.factorize(data, 2, mask_var="highly_variable", key_added="programmes", model="cogaps", **QUICK)


def test_a_fit_comes_back_from_its_key_with_later_annotations(data, fit, tmp_path):
    data.obs["leiden"] = np.where(fit.cell_mean[:, 0] > fit.cell_mean[:, 1], "a", "b")
    data.write_h5ad(tmp_path / "data.h5ad")
    reopened = anndata.read_h5ad(tmp_path / "data.h5ad")
    again = cg.Factorization.from_anndata(reopened, "programmes")
    assert again.gene_names.equals(fit.gene_names)
    assert again.markers().equals(fit.markers())
    assert again.given == fit.given
    assert again.associate("leiden").equals(fit.associate(data.obs["leiden"]))
    for part in ("obsm", "varm", "uns"):
        assert set(getattr(reopened, part)) == set(getattr(data, part))
    with pytest.raises(cg.InputError, match="it holds: 'programmes'"):
        cg.Factorization.from_anndata(data)


def test_a_fit_comes_back_from_some_of_its_cells(data, fit):
    some = cg.Factorization.from_anndata(data[:30], "programmes")
    np.testing.assert_allclose(some.residuals(data), fit.residuals(data)[:30], atol=1e-4)


def test_residuals_refuse_other_values_than_were_fitted(data, fit):
    assert np.square(fit.residuals(data)).sum() == pytest.approx(fit.chi_square, rel=1e-4)
    with pytest.raises(cg.InputError, match="not the values that were fitted"):
        fit.residuals(data, layer="logged")
    with pytest.raises(cg.InputError, match="all its 120 genes"):
        fit.residuals(data[:, fit.gene_names])


def test_projection_refuses_counts_that_lost_their_library_sizes(data, fit):
    cut = data[:, fit.gene_names]
    with pytest.raises(cg.InputError, match="only fitted genes"):
        fit.project(cut)
    assert fit.project(cut, transform=fit.transform, **QUICK).cell_mean.shape == (80, 2)


def test_imputed_counts_are_scaled_like_counts(data, tmp_path):
    imputed = cg.impute(data, key_added="imputed", seed=0)
    imputed.save(tmp_path / "imputed.h5ad")
    assert (imputed.matrix.data % 1).any()
    assert cg.factorize(data, 2, layer="imputed", model="cogaps", **QUICK).transform.kind == "counts"
    assert cg.factorize(tmp_path / "imputed.h5ad", 2, model="cogaps", **QUICK).transform.kind == "counts"
    data.layers["imputed"] = imputed.matrix.log1p()
    assert cg.factorize(data, 2, layer="imputed", model="cogaps", **QUICK).transform.kind == "none"
    with pytest.raises(cg.InputError, match="to_anndata"):
        cg.factorize(imputed, 2)


def test_scaled_data_are_pointed_to_layers_of_expression_only(data):
    cg.impute(data, key_added="imputed", seed=0)
    data.X = data.X.toarray() - 1
    with pytest.raises(cg.InputError, match=r"layer='imputed' \(--layer"):
        cg.factorize(data, 2)


def test_a_table_with_lists_is_written(fit, tmp_path):
    table = fit.enrich({"first": fit.gene_names[:20]})
    cg.write_table(table, tmp_path / "sets.csv")
    assert pl.read_csv(tmp_path / "sets.csv")["genes"].str.split(";").equals(table["genes"])
    with pytest.raises(cg.InputError, match="use `write`"):
        cg.write_table(fit.gene_mean, tmp_path / "weights.csv")


def test_an_imputation_comes_back_after_values_were_taken_out(data):
    imputed = cg.impute(data, seed=0)
    changed = imputed.to_anndata()
    changed.X.data[changed.X.data < 0.5] = 0
    again = cg.Imputation.from_anndata(changed)
    expected = imputed.filled.toarray() & (changed.X.toarray() > 0)
    assert 0 < expected.sum() < imputed.filled.nnz
    np.testing.assert_array_equal(again.filled.toarray(), expected)


@pytest.mark.parametrize("layer", ["raw", ".raw"])
def test_a_result_for_the_other_genes_of_raw_gets_no_key(data, layer):
    data.raw = data
    with pytest.raises(cg.InputError, match="whose genes differ"):
        cg.factorize(data[:, :50].copy(), 2, layer=layer, key_added="programmes")
