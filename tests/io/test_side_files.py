import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.io

import cellgaps as cg
from cellgaps.io.side.labels import cell_table, cell_values, gene_mask, gene_sets
from cellgaps.io.side.numbers import aligned_matrix, number_table

LABELS = ["T cell", "B cell", "T cell"]
TABLE = "cell,type\nc,T cell\nz,Mono\nb,B cell\na,T cell\n"


@pytest.mark.parametrize(
    "content",
    [
        TABLE,
        TABLE.replace(",", "\t"),
        "\ufeff" + TABLE.replace(",", ";").replace("\n", "\r\n"),
        "Annotation of run 3\n\n" + TABLE,
        TABLE.removeprefix("cell,type\n"),
        TABLE.replace("c,T cell", "c, T\u00a0cell "),
        TABLE + "a,T cell\n",
        '"type"\n"c" "T cell"\n"b" "B cell"\n"a" "T cell"\n',
        '"","type","cell"\n"1","T cell","c"\n"2","B cell","b"\n"3","T cell","a"\n',
        "T cell\nB cell\nT cell\n",
        "type\nT cell\nB cell\nT cell\n",
    ],
)
def test_labels_from_a_file(content, file, data):
    assert cell_values(file(content), data.obs, "labels").tolist() == LABELS


@pytest.mark.parametrize(
    "source",
    [
        "type",
        LABELS,
        {"c": "T cell", "b": "B cell", "a": "T cell"},
        pd.Series(["B cell", "T cell", "T cell"], ["b", "c", "a"]),
        pl.DataFrame({"type": ["B cell", "T cell", "T cell"], "cell": ["b", "c", "a"]}),
    ],
)
def test_labels_from_memory(source, data):
    assert cell_values(source, data.obs.assign(type=LABELS), "labels").tolist() == LABELS


def test_columns_keep_their_kind_and_can_be_chosen(file, data):
    path = file("cell;dose;well\na;0,5;01\nb;2;02\nc;NA;03\n")
    table = cell_table(path, data.obs, "covariates")
    np.testing.assert_array_equal(table["dose"], [0.5, 2, np.nan])
    assert cell_values(f"{path}:well", data.obs, "labels").tolist() == ["01", "02", "03"]
    with pytest.raises(cg.InputError, match="choose one"):
        cell_values(path, data.obs, "labels")


@pytest.mark.parametrize(
    "numbers", ["950|1,234.5|12,000", "950|1.234,5|12.000", "950|1 234,5|12 000", "950|1234,5|1,2e4"]
)
def test_numbers_may_have_marks_between_thousands(numbers, file, data):
    rows = "".join(f"{cell};{number}\n" for cell, number in zip("abc", numbers.split("|"), strict=True))
    assert cell_values(file("cell;depth\n" + rows), data.obs, "covariates").tolist() == [950, 1234.5, 12000]


def test_a_spoilt_column_of_numbers_is_reported(file, data, caplog):
    cell_table(file("cell,dose\na,1\nb,about 2\nc,3\n"), data.obs, "covariates")
    assert "'dose' is taken as text, for 'about 2'" in caplog.text


def test_numbered_clusters_are_not_taken_for_numbered_cells(file):
    obs = pd.DataFrame(index=["1", "2", "3"])
    assert cell_values(file("cluster,cell\n2,3\n1,2\n1,1\n"), obs, "labels").tolist() == [1, 1, 2]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TABLE.replace("b,B cell\n", ""), r"lacks 1 of the 3 cells \('b'\)"),
        (TABLE.replace("B cell", ""), "no value for 1 of the cells: 'b'"),
        (TABLE + "a,Mono\n", "lines 5 and 6 differ"),
        ("cell,type\na-1,T\nb-1,B\nc-1,T\n", "names none of the cells"),
        ("T\nT\n", "2 lines for 3 cells"),
        ("T\nB\nT\nB\n", "4 values for 3 cells"),
        ("cluster\n1\n1\n", "if 'cluster' is a header, a cell's value is missing"),
    ],
)
def test_faults_of_a_label_table(content, message, file, data):
    with pytest.raises(cg.InputError, match=message):
        cell_values(file(content), data.obs, "labels")


@pytest.mark.parametrize(
    "content",
    [
        "NA\nCD3E\n",
        "\ufeffCD3E \r\n\r\nNA",
        "CD3E, NA\n",
        '"","x"\n"1","CD3E"\n"2","NA"\n',
        "My markers\n\ngene,score\nCD3E,0.5\nNA,1\n",
    ],
)
def test_gene_lists(content, file, data):
    assert gene_mask(file(content), data.var, "genes").tolist() == [True, False, True, False]


def test_an_unknown_gene_is_not_taken_for_a_header(file, data):
    with pytest.raises(cg.InputError, match="lacks: 'CD3X'"):
        gene_mask(file("CD3X\nCD3E\n"), data.var, "genes")


def test_gmt(file):
    path = file("\ufeffT\thttp://a\tCD3E\tNA\tCD3E\t\t\r\n\r\nB\t\t1-Mar,1.0\t001\r\n", "a.gmt")
    assert gene_sets(path) == {"T": ["CD3E", "NA"], "B": ["1-Mar", "001"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [("T,na,CD3E\n", "line 1 .* with tabs"), ("T\tna\tA\nT\tna\tB\n", "line 2: an earlier set"), ("", "no gene sets")],
)
def test_faults_of_a_gmt_file(content, message, file):
    with pytest.raises(cg.InputError, match=message):
        gene_sets(file(content, "a.gmt"))


def test_a_factor_keeps_its_layout_and_digits(file, tmp_path):
    expected = pd.DataFrame({"P1": [0.1, 0], "P2": [1e-60, 2.5]}, ["X", "Y"])
    assert number_table(file("gene;P1;P2\nX;0,1;1e-60\nY;0;2,5\n"), "fixed").to_dict() == expected.to_dict()
    scipy.io.mmwrite(tmp_path / "a.mtx", expected.to_numpy())
    np.testing.assert_array_equal(number_table(tmp_path / "a.mtx", "fixed"), expected)


def test_an_uncertainty_is_matched_by_name_whichever_way_it_lies(file):
    cells, genes = pd.Index(["a", "b"]), pd.Index(["X", "Y"])
    for content in (",b,a\nY,4,2\nX,inf,1\n", ",X,Y\na,1,2\nb,inf,4\n"):
        assert aligned_matrix(file(content), cells, genes, "uncertainty").tolist() == [[1, 2], [np.inf, 4]]
