import numpy as np
import polars as pl
import pytest

import cellgaps as cg
from cellgaps.cli import main
from cellgaps.evaluation.verdict import verdict

BASELINES = ["no imputation", "neighbour average"]


@pytest.fixture(scope="module")
def data():
    return cg.simulate(90, 150, paths=True, de_location=6, de_probability=0.3, seed=0)


def unchanged(matrix):
    return matrix


def never(matrix):
    pytest.fail("an imputer ran before the arguments were checked")


def test_every_test_that_applies_is_run_beside_the_baselines(data):
    imputers = {"same": unchanged, "flat": lambda matrix: np.ones(matrix.shape), "ours": "default", "wide": {"k": 8}}
    before = data.copy()
    table = cg.evaluate(data, imputers, labels="label", time="time", truth="truth", seed=0)
    rows = table.rows_by_key("imputer", named=True, unique=True)
    assert list(rows) == [*BASELINES, *imputers]
    assert {"masked_pcc", "molecule_mse", "false_correlations", "true_zeros_filled", "ari_se", "pos_se"} < set(
        table.columns
    )
    scores = table.drop("imputer", "seconds", "verdict")
    assert scores.row(2) == scores.row(0)
    assert scores.row(4) != scores.row(5)
    assert rows["same"]["verdict"].startswith("No clear effect")
    assert rows["flat"]["verdict"].startswith("Harms")
    assert rows["flat"]["true_zeros_filled"] == 1
    assert rows["ours"]["masked_rmse"] < rows["same"]["masked_rmse"]
    error = np.log10(1 + data.X.toarray()) - np.log10(1 + data.layers["truth"].toarray())
    assert rows["same"]["truth_rmse"] == pytest.approx(np.sqrt(np.mean(error**2)), 1e-5)
    assert (data.X != before.X).nnz == 0
    assert data.obs.equals(before.obs)


def test_without_counts_or_labels_it_says_that_it_cannot_tell(data):
    table = cg.evaluate(data.X.log1p(), unchanged, seed=0)
    assert table["imputer"].to_list() == [*BASELINES, "unchanged"]
    assert not {"molecule_mse", "ari", "pos"} & set(table.columns)
    assert table["verdict"][2].startswith("Cannot tell")


def test_the_recorded_seed_repeats_the_table_on_any_threads(data):
    first = cg.evaluate(data, labels="label", threads=1).drop("seconds")
    assert cg.evaluate(data, labels="label", threads=3, seed=first["seed"][0]).drop("seconds").equals(first)


def test_max_cells_and_repeats(data):
    shapes = []
    cg.evaluate(data, lambda matrix: shapes.append(matrix.shape) or matrix, labels="label", max_cells=40, repeats=2)
    assert shapes == [(40, 150)] * 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": "kind"}, "column of obs"),
        ({"labels": "library_size"}, "are they cell types"),
        ({"labels": ["a"] * 90}, "two different"),
        ({"labels": ["a", "b"]}, "2 cells"),
        ({"labels": ["a", "b", None] * 30}, "no value for 30"),
        ({"time": "label"}, "ordered pandas Categorical"),
        ({"truth": "full"}, "not a layer"),
        ({"repeats": 0}, "repeats"),
        ({"imputers": [never, "magic"]}, "preset"),
        ({"imputers": [never, never]}, "two imputers"),
        ({"imputers": {"a": never, "b": {"kk": 3}}}, "an option of 'b'"),
        ({"imputers": {"a": never, "b": {"k": 0}}}, "k must be"),
        ({"imputers": []}, "no imputer"),
    ],
)
def test_bad_arguments_are_refused_before_any_imputer_runs(data, options, message):
    with pytest.raises(cg.InputError, match=message):
        cg.evaluate(data, **{"imputers": never} | options)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"ari": 0.6, "molecule_mse": 0.9}, "Helps: better on held-out molecules and clustering."),
        ({"ari": 0.6, "molecule_mse": 1.1}, "Mixed: better on clustering; worse on held-out molecules."),
        (
            {"ari": 0.6, "false_correlations": 0.4},
            "Mixed: better on clustering; correlates 40% of unrelated gene pairs.",
        ),
        ({"ari": 0.4, "ari_se": 0.03}, "Harms: worse on clustering."),
        ({"ari": 0.4, "ari_se": 0.05, "molecule_mse": 0.9}, "Helps: better on held-out molecules."),
        ({"ari": 0.51}, "No clear effect: about the same as no imputation on held-out molecules and clustering."),
    ],
)
def test_verdicts(changes, expected):
    untouched = {"ari": 0.5, "molecule_mse": 1.0, "false_correlations": 0.0}
    assert verdict(untouched | changes, untouched, None) == expected


@pytest.mark.parametrize("copies", [1, 10])
def test_a_loss_on_molecules_is_qualified_for_amplified_counts(copies):
    counts = cg.simulate(40, 100, library_size=100, seed=0).X * copies
    text = cg.evaluate(counts, lambda matrix: np.ones(matrix.shape), seed=0)["verdict"][2]
    assert text.startswith("Harms: worse on held-out molecules")
    assert ("reads rather than UMIs" in text) == (copies > 1)


def test_the_truth_must_be_on_the_datas_scale(data):
    with pytest.raises(cg.InputError, match="same scale"):
        cg.evaluate(data.X.log1p(), never, truth=data.layers["truth"])


@pytest.fixture
def files(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cg.write(data, "data.h5ad")
    data.obs[["label"]].to_csv("labels.csv")
    (tmp_path / "mine.py").write_text("def double(matrix):\n    return 2 * matrix\n")


@pytest.mark.usefixtures("files")
def test_the_command_prints_and_writes_the_table(capsys):
    flags = "--labels labels.csv --imputer mine.py:double --imputer denoise --seed 1 -o scores.csv"
    assert main(["evaluate", "data.h5ad", *flags.split()]) == 0
    table, text = pl.read_csv("scores.csv"), capsys.readouterr().out
    assert table["imputer"].to_list() == [*BASELINES, "double", "cellgaps denoise"]
    assert ["ari", "higher", *(f"{value:.3f}" for value in table["ari"])] in [
        line.split() for line in text.splitlines()
    ]
    assert table["verdict"][3] in " ".join(text.split())


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--imputer mine.py:triple", "no function 'triple'"),
        ("--imputer absent.py:f", "cannot load"),
        ("--labels labels.csv:label -o labels.csv", "input"),
    ],
)
def test_the_command_refuses_bad_arguments(flags, message, capsys):
    assert main(["evaluate", "data.h5ad", *flags.split()]) == 2
    assert message in capsys.readouterr().err
