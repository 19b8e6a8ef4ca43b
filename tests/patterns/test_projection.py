import numpy as np
import pytest
from scipy.optimize import nnls

import cellgaps as cg


def least_squares(values, factor):
    """For each row of `values`, the non-negative weights on `factor` that give the lowest chi-square."""
    rows = values.toarray()
    return np.array([nnls(factor / np.maximum(row, 1)[:, None], row / np.maximum(row, 1))[0] for row in rows])


def test_projecting_the_fitted_cells_gives_their_weights_back(fit, counts):
    deeper = counts[:50, ::-1].copy()
    deeper.X = deeper.X * 3
    projected = fit.rename(list("abc")).project(deeper, seed=0, key_added="known")
    assert projected.pattern_names == list("abc")
    assert projected.transform == fit.transform
    np.testing.assert_allclose(projected.cell_mean, fit.cell_mean[:50], atol=0.02)
    assert projected.cell_sd.mean() == pytest.approx(fit.cell_sd[:50].mean(), rel=0.3)
    np.testing.assert_array_equal(projected.gene_sd, fit.gene_sd[::-1])
    np.testing.assert_array_equal(deeper.obsm["known"], projected.cell_mean)


def test_the_overlap_is_reported_and_saved(fit, counts, caplog, tmp_path):
    new = counts[:20].copy()
    new.var["symbol"] = [*counts.var_names[:150], *(f"other{i}" for i in range(49)), counts.var_names[0]]
    new.var_names = [f"ENSG{i}" for i in range(200)]
    with caplog.at_level("INFO", "cellgaps"):
        projected = fit.project(new, seed=0)
    assert "149 of the 200 fitted genes (var_names) are in the new data (var['symbol'])" in caplog.text
    projected.save(tmp_path / "new.h5ad")
    coverage = cg.load(tmp_path / "new.h5ad").patterns["coverage"]
    np.testing.assert_allclose(coverage, fit.gene_mean[1:150].sum(axis=0) / fit.gene_mean.sum(axis=0), rtol=1e-5)
    expected = least_squares(fit.transform.apply(new.X)[:, 1:150], fit.gene_mean[1:150])
    np.testing.assert_allclose(projected.cell_mean, expected, atol=0.03)


def test_a_result_in_rs_format_can_be_projected(fit, counts, tmp_path):
    cg.write(fit, tmp_path / "from_r")
    projected = cg.load(tmp_path / "from_r").project(counts[:20], transform=fit.transform, seed=0)
    np.testing.assert_allclose(projected.cell_mean, fit.cell_mean[:20], atol=0.02)


def test_arrays_are_matched_by_position(fit, counts):
    np.testing.assert_allclose(fit.project(counts.X[:20], seed=0).cell_mean, fit.cell_mean[:20], atol=0.02)
    with pytest.raises(cg.InputError, match="no names to match by"):
        fit.project(counts.X[:20, :150])


def test_a_masked_array_keeps_its_places(counts):
    fit = cg.factorize(counts.X, 3, mask_var=np.arange(200) % 10 > 0, model="cogaps", seed=0)
    np.testing.assert_allclose(fit.project(counts.X[:20], seed=0).cell_mean, fit.cell_mean[:20], atol=0.03)
    assert np.square(fit.residuals(counts.X)).sum() == pytest.approx(fit.chi_square, rel=1e-4)


def test_other_genes_are_refused_and_logarithms_are_undone(fit, counts):
    renamed, logged = counts.copy(), counts.copy()
    renamed.var_names = counts.var_names.str.swapcase()
    with pytest.raises(cg.InputError, match=r"only 0 of the 200 .* differ in case"):
        fit.project(renamed)
    logged.X = fit.transform.apply(counts.X)
    for options in ({}, {"transform": "none"}):
        projected = fit.project(logged[:20], seed=0, **options)
        np.testing.assert_allclose(projected.cell_mean, fit.cell_mean[:20], atol=0.02)


def test_weights_for_the_genes_that_were_left_out(counts):
    some = cg.factorize(counts[:140], 3, mask_var=np.arange(200) % 2 == 0, model="cogaps", seed=0)
    every = some.project_genes(counts[::-1], seed=0)
    assert every.gene_names.equals(counts.var_names)
    assert every.cell_names.equals(some.cell_names)
    np.testing.assert_array_equal(every.cell_sd, some.cell_sd)
    np.testing.assert_allclose(every.gene_mean[::2], some.gene_mean, atol=0.15)
    expected = least_squares(some.transform.apply(counts.X)[:140].T, some.cell_mean)
    assert (np.abs(every.gene_mean - expected) < 2 * every.gene_sd + 0.01).mean() > 0.99


def test_reconstruction_and_residuals(fit, counts):
    product, genes = fit.cell_mean @ fit.gene_mean.T, counts.var_names[[7, 2]]
    np.testing.assert_allclose(fit.reconstruct(genes), product[:, [7, 2]], rtol=1e-5)
    np.testing.assert_allclose(fit.reconstruct(genes[0]), product[:, [7]], rtol=1e-5)
    every = fit.residuals(counts)
    assert np.square(every).sum() == pytest.approx(fit.chi_square, rel=1e-4)
    np.testing.assert_allclose(fit.residuals(counts[::-1, ::-1], genes), every[:, [7, 2]], atol=1e-4)
    halved = fit.residuals(counts, uncertainty=np.full(counts.shape, 2.0))
    np.testing.assert_allclose(halved, (fit.transform.apply(counts.X).toarray() - product) / 2, atol=1e-5)
    with pytest.raises(cg.InputError, match="lacks"):
        fit.reconstruct(["nobody"])
    with pytest.raises(cg.InputError, match="lacks 1 of the 150 cells"):
        fit.residuals(counts[1:])


@pytest.mark.parametrize("option", ["mask_var", "model", "fixed_cells", "n_patterns", "earlier"])
def test_options_that_the_fit_decides_are_refused(fit, counts, option):
    with pytest.raises(cg.InputError, match=f"no option '{option}'"):
        fit.project(counts, **{option: None})
