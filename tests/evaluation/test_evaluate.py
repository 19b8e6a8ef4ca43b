import re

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
    assert {"masked_pcc", "deviance_explained", "false_correlations", "true_zeros_filled", "ari_se", "pos_se"} < set(
        table.columns
    )
    scores = table.drop("imputer", "harmed", "seconds", "verdict")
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
        ({"leiden_ari": 0.6, "deviance_explained": 0.2}, "Helps: better on held-out molecules and graph clustering."),
        (
            {"leiden_ari": 0.6, "deviance_explained": 0.0},
            "Mixed: better on graph clustering; worse on held-out molecules.",
        ),
        (
            {"leiden_ari": 0.6, "false_correlations": 0.4},
            "Mixed: better on graph clustering; correlates 40% of unrelated gene pairs.",
        ),
        ({"leiden_ari": 0.4, "leiden_ari_se": 0.03}, "Harms: worse on graph clustering."),
        ({"leiden_ari": 0.4, "leiden_ari_se": 0.05, "deviance_explained": 0.2}, "Helps: better on held-out molecules."),
        (
            {"leiden_ari": 0.51},
            "No clear effect: about the same as no imputation on held-out molecules and graph clustering.",
        ),
    ],
)
def test_verdicts(changes, expected):
    untouched = {"leiden_ari": 0.5, "deviance_explained": 0.1, "false_correlations": 0.0}
    assert verdict(untouched | changes, untouched, None) == expected


def test_no_gain_makes_up_for_a_harmed_type():
    text = verdict({"purity": 0.9}, {"purity": 0.5}, None, ["pDC (23 cells) gains the marker CD79A"])
    assert text == "Mixed: pDC (23 cells) gains the marker CD79A; better on keeping types together."


@pytest.fixture(scope="module")
def typed():
    """Types of 100, 80 and 12 cells, with 20 markers each: genes 0 to 19, 20 to 39 and 40 to 59."""
    random, labels = np.random.default_rng(0), np.repeat(["T", "B", "rare"], [100, 80, 12])
    means = np.tile(random.gamma(1, 1, 200), (192, 1))
    means[:, :60] = 6 * (np.repeat(["T", "B", "rare"], 20) == labels[:, None])
    return random.poisson(means), labels


def lend_markers(matrix):
    values = cg.impute(matrix, preset="denoise", seed=0).matrix.toarray()
    values[180:, 20:23] += 3
    return values


def fade_markers(matrix):
    return matrix.toarray() * np.where(np.arange(200) // 20 == 2, 0.2, 1)


def test_the_verdict_names_a_small_type_that_gains_or_loses_markers(typed):
    table = cg.evaluate(typed[0], [lend_markers, fade_markers, "default", "denoise"], labels=typed[1], seed=0)
    none, _, lent, faded, *ours = table.iter_rows(named=True)
    assert re.match(r"Mixed: rare \(12 cells\) gains the marker 2[012] and 2 more; better on", lent["verdict"])
    assert lent["false_markers"] == pytest.approx(3 / 120)
    assert faded["harmed"].startswith("rare (12 cells) keeps 20% of its markers")
    assert (none["lowest_level"], faded["lowest_level"]) == pytest.approx((1, 0.2))
    assert [row["harmed"] for row in (none, *ours)] == [""] * 3


def test_without_labels_clusters_stand_in_for_types(typed):
    assert "a cluster (12 cells) gains the marker" in cg.evaluate(typed[0], lend_markers, seed=0)["verdict"][2]


def test_a_type_that_is_merged_with_another_is_named(typed):
    def merge(matrix):
        return matrix.toarray()[np.r_[:180, 100:112]]

    row = cg.evaluate(typed[0], merge, labels=typed[1], seed=0).row(2, named=True)
    assert re.match(r"rare \(12 cells\) .* mixes with other types", row["harmed"])
    assert row["purity_loss"] > 0.5


def test_with_a_batch_key_every_imputer_gets_one_batch_at_a_time(typed):
    sizes, batches = set(), np.arange(192) % 3 == 0
    imputers = {"same": lambda matrix: sizes.add(matrix.shape[0]) or matrix, "ours": "default"}
    apart = cg.evaluate(typed[0], imputers, batch_key=batches, seed=0)["deviance_explained"]
    together = cg.evaluate(typed[0], seed=0)["deviance_explained"]
    assert sizes == {64, 128}
    assert apart[0] == apart[2] == together[0]
    assert apart[1] != together[1]
    assert apart[3] != together[2]


@pytest.mark.parametrize("copies", [1, 10])
def test_a_loss_on_molecules_is_qualified_for_amplified_counts(copies):
    counts = cg.simulate(40, 100, library_size=100, seed=0).X * copies
    text = cg.evaluate(counts, lambda matrix: np.ones(matrix.shape), seed=0)["verdict"][2]
    assert text.startswith("Harms")
    assert "worse on held-out molecules" in text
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


@pytest.mark.parametrize(
    ("of_data", "of_truth"), [(np.sqrt, np.asarray), (np.asarray, np.log1p), (np.log1p, lambda x: np.log2(1 + x))]
)
def test_a_truth_on_another_scale_is_refused(of_data, of_truth):
    data = cg.simulate(60, 200, seed=0)
    with pytest.raises(cg.InputError, match="give both on the same scale"):
        cg.evaluate(of_data(data.X.toarray()), truth=of_truth(data.layers["truth"].toarray()))
