"""The one judgement of scale, by itself and through the functions that read it."""

import math

import anndata
import numpy as np
import pytest
import scipy.sparse as sp

import cellgaps as cg
from cellgaps.cli import main
from cellgaps.io.inputs import as_expression

pytestmark = pytest.mark.filterwarnings("ignore::cellgaps.ConvergenceWarning")


def simulated(n_cells, n_genes, depth, seed=0):
    rng = np.random.default_rng(seed)
    genes = rng.gamma(0.3, 1, (3, n_genes)) + 0.01
    shares = 0.3 * rng.dirichlet([0.3] * 3, n_cells) + 0.7 * np.eye(3)[np.arange(n_cells) % 3]
    means = shares @ (genes / genes.sum(axis=1, keepdims=True)) * depth * rng.lognormal(0, 0.5, (n_cells, 1))
    return rng.poisson(means).astype(np.float32)


def per(counts, total):
    return counts * np.float32(total) / counts.sum(axis=1, keepdims=True)


def corrected(counts):
    return counts * np.random.default_rng(1).uniform(0.85, 1, counts.shape).astype(np.float32)


def by_size_factors(counts):
    return per(counts, 500) * np.random.default_rng(2).lognormal(0, 0.3, (len(counts), 1))


def fpkm(counts):
    return per(counts, 1e6) / np.random.default_rng(3).lognormal(0.7, 0.5, counts.shape[1])


COUNTS = simulated(90, 300, 600)
# How to make the values, how to undo all but the scaling by cell, their kind and base, and whether whole counts return.
FORMS = {
    "whole": (np.asarray, np.asarray, "counts", None, True),
    "corrected": (corrected, np.asarray, "counts", None, False),
    "cpm": (lambda x: per(x, 1e6), np.asarray, "scaled", None, True),
    "shares": (lambda x: per(x, 1), np.asarray, "scaled", None, True),
    "ln": (lambda x: np.log1p(per(x, 1e4)), np.expm1, "log", math.e, True),
    "log2": (lambda x: np.log2(1 + per(x, 1e4)), lambda y: 2**y - 1, "log", 2, True),
    "log10": (lambda x: np.log10(1 + per(x, 1e4)), lambda y: 10**y - 1, "log", 10, True),
    "sqrt": (lambda x: np.sqrt(per(x, 1e4)), np.square, "sqrt", None, True),
    "ln of corrected": (lambda x: np.log1p(per(corrected(x), 1e4)), np.expm1, "log", math.e, False),
    "scran": (lambda x: np.log2(1 + by_size_factors(x)), lambda y: 2**y - 1, "log", 2, True),
    "log2 of raw": (lambda x: np.log2(1 + x), lambda y: 2**y - 1, "log", 2, True),
    "fpkm": (fpkm, np.asarray, "other", None, False),
}
forms = pytest.mark.parametrize("form", FORMS)


def judged(values, **options):
    scale = as_expression(values, **options).scale
    return scale.kind, scale.base


def fitted(values, **options):
    return cg.factorize(values, 3, model="cogaps", n_iterations=300, seed=0, threads=1, **options)


@forms
@pytest.mark.parametrize(("depth", "seed"), [(150, 1), (600, 2), (3000, 3)])
def test_each_scale_is_recognised_and_its_counts_recovered(form, depth, seed):
    make, _, kind, base, is_exact = FORMS[form]
    counts = simulated(250, 800, depth, seed)
    expression = as_expression(make(counts))
    assert (expression.scale.kind, expression.scale.base) == (kind, base)
    if is_exact:
        np.testing.assert_array_equal(expression.counts.toarray(), counts)
    else:
        assert expression.counts is (expression.matrix if kind == "counts" else None)


@pytest.mark.parametrize("form", ["ln", "log2", "log10"])
@pytest.mark.parametrize("decimals", [3, 7])
def test_rounded_logarithms_of_some_genes_give_their_counts(form, decimals):
    make, _, kind, base, _ = FORMS[form]
    expression = as_expression(make(COUNTS).round(decimals)[:, ::3])
    assert (expression.scale.kind, expression.scale.base) == (kind, base)
    assert (expression.counts.toarray() == COUNTS[:, ::3]).mean() > 0.999


@pytest.mark.parametrize(("n_genes", "depth"), [(300, 3000), (200, 100_000)])
def test_counts_that_were_corrected_far_from_whole_numbers_are_counts(n_genes, depth):
    counts = simulated(100, n_genes, depth)
    assert judged(counts * np.random.default_rng(0).uniform(0.5, 1, counts.shape)) == ("counts", None)


def without_ambient(counts):
    return np.maximum(counts - 0.1 * np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum(), 0)


def with_shared_reads(counts):
    rng = np.random.default_rng(4)
    return counts - rng.binomial(counts.astype(int), 0.3) * rng.choice([1 / 2, 2 / 3, 0.2, -0.25], counts.shape)


@pytest.mark.parametrize("correct", [corrected, without_ambient, with_shared_reads])
@pytest.mark.parametrize("depth", [150, 1500])
@pytest.mark.parametrize(
    ("make", "kind", "base"),
    [
        (np.asarray, "counts", None),
        (lambda x: np.log2(1 + x), "log", 2),
        (np.log1p, "log", math.e),
        (np.sqrt, "sqrt", None),
    ],
)
def test_corrected_counts_that_were_never_normalised_are_found_on_any_scale(make, kind, base, depth, correct):
    counts = correct(simulated(200, 700, depth, 5))
    expression = as_expression(make(counts).round(4))
    assert (expression.scale.kind, expression.scale.base) == (kind, base)
    np.testing.assert_allclose(expression.counts.toarray(), counts, rtol=1e-3, atol=1e-3)


def test_logarithms_of_corrected_counts_are_fitted_as_the_counts_are(tmp_path):
    counts = corrected(COUNTS)
    cg.factorize(np.log2(1 + counts), 3, seed=0, threads=1).save(tmp_path / "fit.h5ad")
    fit = cg.load(tmp_path / "fit.h5ad")
    assert fit.transform.input_scale.is_unscaled
    np.testing.assert_allclose(fit.cell_mean, cg.factorize(counts, 3, seed=0, threads=1).cell_mean, atol=0.02)


@pytest.mark.parametrize("step", [0.01, 0.1, 1 / 9])
def test_rounded_logarithms_of_fpkm_do_not_pass_for_piles_of_counts(step):
    logs = np.log2(1 + np.random.default_rng(0).lognormal(1, 2, (100, 3000)))
    assert not as_expression(np.rint(logs / step) * step).scale.holds_counts


@pytest.mark.parametrize("n_cells", [1, 2])
def test_one_or_two_cells_are_judged_by_their_steps(n_cells):
    assert judged(FORMS["log2"][0](COUNTS)[:n_cells]) == ("log", 2)
    assert judged(fpkm(COUNTS)[:n_cells]) == ("other", None)


def test_a_cell_without_a_single_molecule_gets_its_counts():
    counts = COUNTS.copy()
    counts[0], counts[1] = counts[0] + 2 * (counts[0] > 0), 0
    logs = np.log1p(counts * 1e4 / np.maximum(counts.sum(axis=1, keepdims=True), 1))
    np.testing.assert_array_equal(as_expression(logs).counts.toarray(), counts)


def test_rounding_is_not_taken_for_molecules():
    values = np.random.default_rng(0).lognormal(0, 2.5, (60, 2000))
    expression = as_expression(per(values, 1e5).round(1))
    assert expression.counts is None
    assert judged(per(values, 1e6).round()) == ("scaled", None)


def test_empty_droplets_do_not_hide_the_scale():
    droplets = sp.vstack([sp.csr_matrix((20_000, 300)), sp.csr_matrix(FORMS["log2"][0](COUNTS))])
    assert judged(droplets) == ("log", 2)


def test_a_record_decides_only_what_the_values_leave_open():
    logs = np.log2(1 + per(corrected(COUNTS), 1e4))[:, :100]
    data = anndata.AnnData(logs, layers={"counts": COUNTS[:, :100], "soup": corrected(COUNTS)[:, :100]})
    assert judged(data) == ("log", None)
    data.uns["log1p"] = {"base": 2}
    assert [judged(data, layer=layer)[0] for layer in ("counts", "soup")] == ["counts", "counts"]
    assert judged(data) == ("log", 2)
    data.X = FORMS["ln"][0](COUNTS)[:, :100]
    assert judged(data) == ("log", math.e)
    data.X = corrected(np.minimum(COUNTS, 9))[:, :100]
    with pytest.raises(cg.InputError, match=r"records that X holds logarithms.*scale='counts'"):
        fitted(data)
    assert fitted(data, scale="counts").transform.kind == "counts"


@pytest.mark.parametrize(("first", "second"), [("whole", "ln"), ("ln", "log2"), ("fpkm", "ln")])
def test_cells_on_two_scales_are_refused(first, second):
    joined = np.vstack([FORMS[first][0](COUNTS), FORMS[second][0](COUNTS[:50])])
    for job in cg.impute, fitted:
        with pytest.raises(cg.InputError, match=r"some cells hold .* and others .*scale="):
            job(joined)


def test_an_unknown_base_is_asked_for_only_where_it_matters(tmp_path):
    linear = per(corrected(COUNTS), 2000)[:, :150]
    logs = np.log1p(linear) / np.float32(math.log(3))
    assert fitted(logs).transform.kind == "none"
    with pytest.raises(cg.InputError, match="State it with scale="):
        cg.impute(logs)
    result = cg.impute(logs, scale=3, seed=0)
    expected = cg.impute(linear, scale="linear", seed=0).matrix
    assert (3**result.matrix.data - 1).sum() == pytest.approx(expected.sum(), rel=1e-3)
    source, output = str(tmp_path / "logs.h5ad"), str(tmp_path / "out.h5ad")
    cg.write(logs, source)
    assert main(["impute", source, "-o", output, "--scale", "3", "--seed", "0"]) == 0
    assert (cg.load(output).matrix != result.matrix).nnz == 0
    assert judged(output) == ("log", 3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"scale": wrong}, "scale must be one of") for wrong in ("logs", 1, None, True)]
    + [
        ({"scale": "log"}, "no logarithm of expression"),
        ({"scale": "sqrt", "transform": "counts"}, "takes a logarithm"),
    ],
)
def test_a_scale_that_cannot_hold_is_refused(options, cause):
    with pytest.raises(cg.InputError, match=cause):
        fitted(COUNTS * 10, **options)


@pytest.mark.parametrize("preset", ["default", "denoise"])
@pytest.mark.parametrize("form", ["whole", "log2", "fpkm"])
def test_imputed_values_are_on_the_scale_of_their_input(form, preset):
    make, _, kind, base, _ = FORMS[form]
    result = cg.impute(make(COUNTS), preset=preset, seed=0)
    assert judged(result.to_anndata()) == (kind, base)
    assert form != "whole" or judged(result.matrix) == (kind, base)


@forms
def test_impute_fills_what_it_would_fill_on_the_linear_scale(form):
    make, undo, *_ = FORMS[form]
    values = make(COUNTS)
    found = cg.impute(values, seed=0).matrix.toarray()
    expected = cg.impute(undo(values), scale="linear", seed=0).matrix.toarray()
    np.testing.assert_array_equal(found[values > 0], values[values > 0])
    assert undo(found)[values == 0].sum() == pytest.approx(expected[values == 0].sum(), rel=0.01)


def projected(fit, values):
    return fit.project(values, n_iterations=1000, seed=0, threads=1).cell_mean


@forms
def test_factorize_fits_logarithms_of_what_is_linear(form):
    make, _, kind, *_ = FORMS[form]
    values = make(COUNTS)
    totals = {"counts": np.median(values.sum(axis=1)), "scaled": 1e4 if form == "shares" else 1e6}
    expected = (
        np.log1p(per(values, totals[kind])) if kind in totals else np.log1p(values) if kind == "other" else values
    )
    fit = fitted(values)
    misfit = (expected - fit.cell_mean @ fit.gene_mean.T) / np.maximum(0.1 * expected, 0.1)
    assert fit.chi_square == pytest.approx(np.square(misfit).sum(), rel=1e-3)


@forms
def test_project_brings_cells_to_the_fitted_scale_or_refuses(form, tmp_path):
    fitted(FORMS[form][0](COUNTS)).save(tmp_path / "fit.h5ad")
    fit = cg.load(tmp_path / "fit.h5ad")
    expected = projected(fit, FORMS[form][0](COUNTS))
    for other in ("whole", "log10", "shares"):
        new = FORMS[other][0](COUNTS)
        if form in ("scran", "log2 of raw", "fpkm"):  # their cells had no common total
            with pytest.raises(cg.InputError, match="Normalise them as the fitted data were"):
                fit.project(new)
        else:
            assert projected(fit, new).mean(axis=0) == pytest.approx(expected.mean(axis=0), rel=0.05)


def test_a_fit_of_some_normalised_genes_takes_cells_that_were_normalised_alike():
    data = anndata.AnnData(FORMS["ln"][0](COUNTS))
    data.var_names = [f"gene{number}" for number in range(300)]
    fit = fitted(data[:, :100])
    np.testing.assert_array_equal(projected(fit, data), projected(fit, data[:, :100]))
    data.X = np.log1p(per(COUNTS, 1e6))
    with pytest.raises(cg.InputError, match="1,000,000 to a cell"):
        fit.project(data)


@pytest.fixture(scope="module")
def count_fit():
    return cg.factorize(COUNTS, 3, seed=0, threads=1)


@forms
def test_the_count_model_fits_and_projects_whatever_holds_counts(form, count_fit):
    make, _, kind, _, is_exact = FORMS[form]
    values = make(COUNTS)
    fit = cg.factorize(values, 3, n_iterations=None if is_exact or kind == "counts" else 100, seed=0, threads=1)
    if is_exact:
        np.testing.assert_array_equal(fit.cell_mean, count_fit.cell_mean)
        np.testing.assert_array_equal(projected(count_fit, values), projected(count_fit, COUNTS))
        np.testing.assert_array_equal(projected(fit, COUNTS), projected(count_fit, COUNTS))
    elif kind == "counts":
        np.testing.assert_allclose(fit.cell_mean, count_fit.cell_mean, atol=0.05)
        np.testing.assert_allclose(projected(count_fit, values), count_fit.cell_mean, atol=0.05)
    else:
        assert fit.model == "cogaps"
        for made in count_fit, cg.factorize(FORMS["ln"][0](COUNTS), 3, seed=0, threads=1):
            with pytest.raises(cg.InputError, match="Normalise them as the fitted data were"):
                made.project(values)
