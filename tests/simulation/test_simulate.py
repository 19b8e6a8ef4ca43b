import tracemalloc

import anndata
import numpy as np
import pytest
from scipy import stats

import cellgaps as cg
from cellgaps.cli import main
from cellgaps.simulation import sequencer


def same(first, second):
    return first.shape == second.shape and (first != second).nnz == 0


def rare_zeros(**options):
    return cg.simulate(600, 200, library_size=1e6, mean_shape=20, outlier_probability=0, dropout=0, seed=0, **options)


def test_dropout_only_removes_counts_and_prefers_small_ones():
    data = cg.simulate(300, 400, seed=0)
    observed, truth = data.X.toarray(), data.layers["truth"].toarray()
    lost = (observed == 0) & (truth > 0)
    assert data.X.dtype == np.float32
    assert np.array_equal(observed[~lost], truth[~lost])
    assert lost.sum() / (truth > 0).sum() == pytest.approx(0.3, abs=0.01)
    assert lost[truth == 1].mean() > 3 * lost[truth > 20].mean()


@pytest.mark.parametrize("zeros", [0.7, 0.9])
def test_zeros_reaches_its_share(zeros):
    assert 1 - cg.simulate(400, 500, zeros=zeros, seed=1).X.nnz / 200_000 == pytest.approx(zeros, abs=0.005)


@pytest.mark.parametrize("mean", [0.05, 1, 30])
def test_counts_follow_splatters_negative_binomial(mean):
    flat = {"groups": 1, "library_scale": 0, "bcv": 0.3, "bcv_df": 1e6, "de_probability": 0, "outlier_probability": 0}
    data = cg.simulate(40_000, 20, library_size=20 * mean, seed=2, **flat)
    expected = 20 * mean * data.var["base_mean"] / data.var["base_mean"].sum()
    for counts, mu in zip(data.layers["truth"].toarray().T, expected, strict=True):
        size = (0.3 + mu**-0.5) ** -2
        values = np.arange(counts.max() + 1)
        found = np.bincount(counts.astype(int)).cumsum() / len(counts)
        assert np.abs(found - stats.nbinom.cdf(values, size, size / (size + mu))).max() < 2 / len(counts) ** 0.5


def test_groups_differ_by_their_recorded_factors():
    data = rare_zeros(groups=[0.25, 0.75], de_probability=[0.2, 0], de_location=1, de_scale=0.2)
    first = (data.obs["label"] == "group1").to_numpy()
    shares = data.X.toarray() / data.obs["library_size"].to_numpy()[:, None]
    change = np.log(shares[first].mean(axis=0) / shares[~first].mean(axis=0))
    assert first.sum() == 150
    np.testing.assert_allclose(change - np.median(change), np.log(data.varm["de_factors"][:, 0]), atol=0.1)
    assert np.array_equal(data.var["is_de"], data.varm["de_factors"][:, 0] != 1)


def test_paths_start_where_their_parents_end():
    data = rare_zeros(paths=[0, 1, 1], library_scale=0)
    time, label, logs = data.obs["time"].to_numpy(), data.obs["label"].to_numpy(), np.log1p(data.X.toarray())
    assert time[label == "path1"].max() < 1 < time[label != "path1"].min()
    end = logs[(label == "path1") & (time > 0.9)].mean(axis=0)
    for branch in ("path2", "path3"):
        near, far = (logs[(label == branch) & part].mean(axis=0) for part in (time < 1.1, time > 1.9))
        assert np.linalg.norm(near - end) < 0.3 * np.linalg.norm(far - end)


def test_programmes_multiply_out_to_the_counts():
    data = rare_zeros(n_patterns=4)
    expected = data.obs[["library_size"]].to_numpy() * data.obsm["true_patterns"] @ data.varm["true_patterns"].T
    np.testing.assert_allclose((data.X.toarray() / expected).mean(axis=0), 1, atol=0.05)


def test_the_recorded_seed_repeats_the_counts_whatever_the_threads_or_truth(monkeypatch):
    monkeypatch.setattr(sequencer, "BLOCK_ENTRIES", 1000)
    first = cg.simulate(200, 100, threads=1)
    again = cg.simulate(200, 100, threads=3, truth=False, seed=first.uns["simulation"]["seed"])
    assert same(first.X, again.X)
    assert "truth" not in again.layers
    assert not same(first.X, cg.simulate(200, 100).X)


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        (
            "--groups 0.2 0.8 --de-probability 0.1 0.3 --bcv 1",
            {"groups": [0.2, 0.8], "de_probability": [0.1, 0.3], "bcv": 1},
        ),
        ("--groups 2 --paths --de-scale 1", {"groups": 2, "paths": True, "de_scale": 1}),
        ("--paths 0 1 1 --dropout 0", {"paths": [0, 1, 1], "dropout": 0}),
        ("--patterns 3 --zeros 0.9", {"n_patterns": 3, "zeros": 0.9}),
    ],
)
def test_the_command_writes_in_blocks_what_the_function_returns(tmp_path, monkeypatch, flags, options):
    monkeypatch.setattr(sequencer, "BLOCK_ENTRIES", 2000)
    path = tmp_path / "out.h5ad"
    assert main(["simulate", "-o", str(path), *f"--cells 90 --genes 50 --seed 3 {flags}".split()]) == 0
    written, expected = anndata.read_h5ad(path), cg.simulate(90, 50, seed=3, **options)
    assert same(written.X, expected.X)
    assert same(written.layers["truth"], expected.layers["truth"])
    assert written.obs.equals(expected.obs)


def test_writing_holds_only_a_few_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(sequencer, "BLOCK_ENTRIES", 2**15)
    monkeypatch.setattr(sequencer, "CALIBRATION_ENTRIES", 2**15)
    tracemalloc.start()
    cg.simulate_to_file(tmp_path / "out.h5ad", 3000, 1000, seed=0, threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (tmp_path / "out.h5ad").stat().st_size / 2


def test_a_matrix_of_zeros_can_be_written(tmp_path):
    cg.simulate_to_file(tmp_path / "out.h5ad", 1, 1, library_size=1, dropout=0.999, seed=0)
    assert anndata.read_h5ad(tmp_path / "out.h5ad").X.nnz == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_cells": 0}, "n_cells"),
        ({"groups": [0.5, 0.2]}, "add up to 1"),
        ({"dropout": 0.2, "zeros": 0.9}, "not both"),
        ({"zeros": 0.01}, "out of reach"),
        ({"paths": [0, 2]}, "parent of path 2"),
        ({"n_patterns": 3, "groups": 2}, "only one"),
        ({"de_probability": [0.1, 0.2]}, "each of the 3 groups"),
        ({"nonlinear_probability": 0.5}, "only to paths"),
        ({"drop_out": 0.5}, "no option 'drop_out'"),
        ({"n_cells": 10**8, "n_patterns": 1000}, "memory"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(cg.InputError, match=message):
        cg.simulate(**options)


def test_the_command_refuses_another_format(tmp_path, capsys):
    assert main(["simulate", "-o", str(tmp_path / "out.csv")]) == 2
    assert ".h5ad" in capsys.readouterr().err
