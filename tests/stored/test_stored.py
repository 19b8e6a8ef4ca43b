"""Files that each format version wrote, from `COUNTS`. They are never regenerated: every release must open them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cellgaps as cg

pytestmark = pytest.mark.filterwarnings("ignore::cellgaps.ConvergenceWarning")

COUNTS = np.fromfunction(
    lambda cell, gene: (cell % 2 == gene % 2) * 6 * ((cell + 3 * gene) % 7 > 0) + cell % 3 // 2, (40, 12)
)
FIT = {"n_patterns": 2, "n_iterations": 400, "n_snapshots": 1, "seed": 0}


@pytest.fixture(params=["v1"])
def folder(request, tmp_path):
    return shutil.copytree(Path(__file__).with_name(request.param), tmp_path / "copy")


def test_a_factorization_opens(folder):
    fit = cg.load(folder / "fit.h5ad", cg.Factorization)
    totals = COUNTS.sum(axis=1, keepdims=True)
    logs = np.log1p(COUNTS / totals * fit.transform.library_size)
    residuals = (logs - fit.cell_mean @ fit.gene_mean.T) / np.maximum(0.1 * logs, 0.1)
    assert fit.chi_square == pytest.approx((residuals**2).sum(), rel=1e-5)
    assert (fit.settings.n_iterations, fit.trace["iteration"][-1], len(fit.snapshots)) == (400, 800, 1)
    assert (len(fit.diagnostics.chains), len(fit.patterns), len(fit.markers())) == (1, 2, 12)


def test_an_unfinished_chain_resumes(folder, caplog):
    with caplog.at_level("INFO", "cellgaps"):
        resumed = cg.factorize(COUNTS, **FIT, checkpoint=folder / "fit.checkpoint")
    finished = cg.load(folder / "fit.h5ad", cg.Factorization)
    assert "resuming" in caplog.text
    assert resumed.trace[:120].equals(finished.trace[:120])
    assert resumed.n_samples == finished.n_samples
    assert_allclose(resumed.cell_mean, finished.cell_mean, atol=0.05)


def test_an_imputation_opens_and_its_checkpoint_repeats_it(folder):
    stored = cg.load(folder / "imputed.h5ad", cg.Imputation)
    values = stored.matrix.toarray()
    assert_array_equal(values[COUNTS > 0], COUNTS[COUNTS > 0])
    assert_array_equal(stored.filled.toarray(), values != COUNTS)
    assert stored.cells["filled"].sum() == stored.filled.nnz > 0
    with pytest.warns(UserWarning, match="finished cells are kept"):
        assert_array_equal(cg.impute(COUNTS, checkpoint=folder / "impute.checkpoint").matrix.toarray(), values)


@pytest.mark.filterwarnings("ignore:the checkpoint's finished cells")
def test_an_unfinished_imputation_is_finished_by_todays_method(folder):
    journal = folder / "impute.checkpoint.cells"
    journal.write_bytes(journal.read_bytes()[:-100])
    with pytest.raises(cg.InputError, match="made with k=6"):
        cg.impute(COUNTS, k=4, checkpoint=folder / "impute.checkpoint")
    for _ in range(2):
        resumed = cg.impute(COUNTS, checkpoint=folder / "impute.checkpoint")
        assert_array_equal(resumed.matrix.toarray(), cg.impute(COUNTS, seed=resumed.seed).matrix.toarray())


def test_a_fit_in_subsets_opens_and_its_checkpoint_repeats_it(folder):
    stored = cg.load(folder / "subsets.h5ad", cg.Factorization)
    assert sorted(np.concatenate(stored.subsets.sets)) == list(range(40))
    assert (stored.subsets.first_pass.shape, len(stored.subsets.matches)) == ((12, 4), 4)
    again = cg.factorize(COUNTS, 2, n_iterations=400, n_subsets=2, seed=0, checkpoint=folder / "subsets.checkpoint")
    assert_allclose(again.cell_mean, stored.cell_mean, rtol=1e-6)


def test_a_sweep_opens_and_its_checkpoint_repeats_it(folder):
    stored = cg.load(folder / "sweep.h5ad", cg.Factorization)
    assert (stored.choice.best, stored.choice.table["n_patterns"].to_list()) == (stored.n_patterns, [1, 2, 3])
    again = cg.choose_n_patterns(COUNTS, [1, 2, 3], n_iterations=200, seed=0, checkpoint=folder / "sweep.checkpoint")
    assert_allclose(again.table["error"], stored.choice.table["error"], rtol=1e-6)
