from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from polars.testing import assert_frame_equal

import cellgaps as cg

WEIGHTS = np.array([[4, 0], [3, 1], [2, 2], [0, 1], [0, 0], [1, 0]], float)


def by_pattern(table, kind="gene"):
    return {name: part[kind].to_list() for (name,), part in table.partition_by("pattern", as_dict=True).items()}


@pytest.mark.parametrize(("axis", "kind"), [("genes", "gene"), ("cells", "cell")])
def test_markers_and_scores_equal_those_of_r(shared, axis, kind):
    folder = shared / "reference" / "cogaps"
    fit = cg.load(folder / "gist_toCSV").rename(["Pattern_1", "Pattern_2", "Pattern_3"])
    expected = pd.read_csv(folder / f"gist_marker_scores.{axis}.csv.gz", index_col=0)
    scores = fit.marker_scores(axis=axis)
    np.testing.assert_allclose(
        scores["score"], [expected.loc[name, pattern] for pattern, name, *_ in scores.rows()], atol=1e-7
    )
    assert len(scores) == expected.size
    for threshold in ("all", "cut"):
        markers = pd.read_csv(folder / f"gist_markers.{threshold}.{axis}.csv")
        assert fit.markers(threshold, axis=axis).select("pattern", kind).rows() == list(map(tuple, markers.values))


def test_markers_by_hand(made_up):
    fit = made_up(WEIGHTS)
    first = fit.marker_scores().filter(pattern="p0")
    assert first["gene"].to_list() == ["g0", "g5", "g1", "g2", "g3", "g4"]
    assert first["score"].to_list() == [0, 0, pytest.approx(1 / 3), 1, pytest.approx(np.sqrt(2)), None]
    # g1 is third in both patterns: `all` gives it to the first, and `cut` to both.
    assert by_pattern(fit.markers("all")) == {"p0": ["g0", "g5", "g1"], "p1": ["g3", "g2"]}
    assert by_pattern(fit.markers("cut")) == {"p0": ["g0", "g5", "g1"], "p1": ["g3", "g2", "g1"]}
    assert by_pattern(fit.markers("all", n=1)) == {"p0": ["g0"], "p1": ["g3"]}


def test_cells_are_marked_as_genes_are(made_up):
    found = by_pattern(made_up(np.ones((3, 2)), WEIGHTS).markers(axis="cells"), "cell")
    assert found == {"p0": ["c0", "c5", "c1"], "p1": ["c3", "c2"]}


def test_the_scale_of_a_pattern_is_immaterial(made_up):
    rescaled = made_up(WEIGHTS * [4, 1], np.array([[0.25, 1]]))
    assert_frame_equal(rescaled.marker_scores().drop("weight"), made_up(WEIGHTS).marker_scores().drop("weight"))


def test_targets(made_up):
    found = made_up(WEIGHTS).markers(targets={"both": [1, 1], "first": [1, 0]}, n=1)
    assert found.select("pattern", "gene", "score").rows() == [("both", "g2", 0), ("first", "g0", 0)]


def test_without_data_top_genes_are_sure_and_particular(made_up):
    weights = np.array([[10, 10, 10], [6, 0, 0], [0.1, 0, 0], [0, 6, 6]])
    fit = replace(made_up(weights, np.eye(3), gene_sd=np.full((4, 3), 0.05)), marker_evidence=None)
    assert by_pattern(fit.top_genes(1)) == {"p0": ["g1"], "p1": ["g3"], "p2": ["g3"]}
    assert by_pattern(fit.markers()) == {"p0": ["g1"], "p1": ["g3"], "p2": ["g3"]}


@pytest.mark.parametrize("columns", [["gene_symbols"], ["gene_type", "feature_name"], ["anything"]])
def test_symbols_stand_beside_identifiers(made_up, columns):
    var = dict.fromkeys(columns[:-1], "protein_coding") | {columns[-1]: ["CD3E", "MS4A1", None, "NKG7", "LYZ", "LYZ"]}
    fit = made_up(WEIGHTS, genes=[f"ENSG{number:011}.2" for number in range(6)], var=var)
    for table in (fit.top_genes(), fit.markers("all")):
        symbols = dict(zip(table["gene"], table["symbol"], strict=True))
        assert (symbols["ENSG00000000001.2"], symbols["ENSG00000000002.2"]) == ("MS4A1", "ENSG00000000002.2")
    assert "symbol" not in made_up(WEIGHTS, genes=list("ABCDEF"), var={"gene_ids": fit.gene_names}).top_genes().columns


@pytest.mark.parametrize("k", [1, 4])
def test_the_order_of_genes_changes_nothing_even_with_ties(made_up, k):
    random = np.random.default_rng(k)
    weights, order = random.integers(0, 3, (60, k)), random.permutation(60)
    fit = made_up(weights)
    shuffled = made_up(weights[order], genes=fit.gene_names[order])
    for ask in (
        lambda f: f.markers(q_value=0.9),
        lambda f: f.markers("all"),
        lambda f: f.markers("cut"),
        lambda f: f.marker_scores(),
        lambda f: f.top_genes(),
    ):
        assert_frame_equal(ask(fit), ask(shuffled))


def test_z_scores(made_up):
    fit = made_up(np.array([[6.0, 0, 1]]), gene_sd=np.array([[2.0, 0, 0]]))
    np.testing.assert_allclose(fit.z_scores(), [[3, 0, 1e6]])
    assert fit.z_scores("cells").shape == (2, 3)


@pytest.mark.parametrize(
    "options",
    [
        {"threshold": "some"},
        {"axis": 1},
        {"n": 0},
        {"q_value": 2},
        {"threshold": "all", "q_value": 0.1},
        {"targets": [1, 0, 0]},
        *({"targets": {"a": bad}} for bad in ([1, 0], [2, 0, 0], [0, 0, 0], [np.nan, 1, 0], "abc")),
    ],
)
def test_bad_options(fit, options):
    with pytest.raises(cg.InputError):
        fit.markers(**options)


@pytest.mark.parametrize("names", [{"nobody": "a"}, {"pattern_1": "pattern_2"}, ["a", "b"], "abc"])
def test_bad_names(fit, names):
    with pytest.raises(cg.InputError, match="patterns"):
        fit.rename(names)
