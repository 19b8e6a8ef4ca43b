"""Files that format version 2 wrote, from `COUNTS`. They are never regenerated: every release must open them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cellgaps as cg

pytestmark = pytest.mark.filterwarnings("ignore::cellgaps.ConvergenceWarning")

CELLS, GENES = np.indices((60, 40))
COUNTS = (CELLS % 2 == GENES % 2) * 9 * ((CELLS + 3 * GENES) % 7 > 0) + (CELLS * GENES + CELLS // 3) % 5 // 2
FITS = {
    "counts": {"n_patterns": 2, "batch_key": ["a"] * 30 + ["b"] * 30, "seed": 0},
    "cogaps": {"n_patterns": 2, "model": "cogaps", "n_iterations": 400, "seed": 0},
}
SWEEP = {"candidates": [1, 2], "seed": 0}


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(Path(__file__).with_name("v2"), tmp_path / "copy")


@pytest.mark.parametrize("model", FITS)
def test_a_fit_opens_and_its_unfinished_chain_resumes(folder, model, caplog):
    stored = cg.load(folder / f"{model}.h5ad", cg.Factorization)
    assert stored.model == model
    assert_array_equal(stored.cell_mean.argmax(axis=1) == stored.cell_mean[0].argmax(), np.arange(60) % 2 == 0)
    assert_array_equal(np.sort(stored.top_genes(20)["gene"].cast(int).to_numpy().reshape(2, 20) % 2).std(axis=1), 0)
    with caplog.at_level("INFO", "cellgaps"):
        resumed = cg.factorize(COUNTS, **FITS[model], checkpoint=folder / f"{model}.checkpoint")
    assert "resuming" in caplog.text
    assert_allclose(resumed.reconstruct(), stored.reconstruct(), rtol=0.05, atol=0.05)


def test_a_count_fit_keeps_its_batches_and_sizes(folder):
    stored = cg.load(folder / "counts.h5ad", cg.Factorization)
    assert (list(stored.batches), stored.batch_effects.shape) == (FITS["counts"]["batch_key"], (40, 2))
    assert_allclose(stored.reconstruct().sum(axis=1), COUNTS.sum(axis=1), rtol=1e-4)


def test_a_sweep_opens_and_its_checkpoint_repeats_it(folder):
    stored = cg.load(folder / "sweep.h5ad", cg.Factorization)
    again = cg.choose_n_patterns(COUNTS, **SWEEP, checkpoint=folder / "sweep.checkpoint")
    assert again.best == stored.choice.best == stored.n_patterns
    assert_allclose(again.table["error"], stored.choice.table["error"], rtol=1e-3)


def test_imputations_open_and_a_checkpoint_repeats_its_own(folder):
    stored, denoised = (cg.load(folder / f"{name}.h5ad", cg.Imputation) for name in ("imputed", "denoised"))
    values = stored.matrix.toarray()
    assert_array_equal(values[COUNTS > 0], COUNTS[COUNTS > 0])
    assert stored.cells["filled"].sum() == np.count_nonzero(values != COUNTS) > 0
    assert_array_equal(cg.impute(COUNTS, checkpoint=folder / "impute.checkpoint").matrix.toarray(), values)
    assert denoised.matrix.sum() == pytest.approx(COUNTS.sum(), rel=0.05)
    assert denoised.sd.nnz == denoised.matrix.nnz
