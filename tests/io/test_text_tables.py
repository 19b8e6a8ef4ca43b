import gzip
import logging
import lzma

import numpy as np
import pytest

import cellgaps as cg
from cellgaps.io.tables import text

CLEAN = "gene,a,b,c\nCD3E,1,0,2\n1-Mar,0,5,0\nNA,3,0,0\n001,0,12,7\n"
TABS = CLEAN.replace(",", "\t")
LINES = CLEAN.splitlines()


def each_line(change, lines=LINES):
    return "".join(change(line) + "\n" for line in lines)


def with_column(header, *values, after="first"):
    def insert(line, value):
        return line.replace(",", f",{value},", 1) if after == "first" else f"{line},{value}"

    return "\n".join(map(insert, LINES, [header, *values]))


VARIATIONS = {
    "commas": CLEAN,
    "tabs": TABS,
    "semicolons": CLEAN.replace(",", ";"),
    "spaces": CLEAN.replace(",", " "),
    "aligned": each_line(lambda line: "".join(f"{field:>8}" for field in line.split(","))),
    "space after commas": CLEAN.replace(",", ", "),
    "quoted": each_line(lambda line: '"' + line.replace(",", '","') + '"'),
    "quoted names": each_line(lambda line: '"' + line.replace(",", '",', 1)),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": "\ufeff" + CLEAN,
    "no last line end": CLEAN.strip(),
    "gzip": gzip.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "empty corner": CLEAN.removeprefix("gene"),
    "header of R": TABS.removeprefix("gene\t"),
    "header of R, saved by a spreadsheet": CLEAN.removeprefix("gene,").replace("c\n", "c,\n"),
    "header of R, and text last": with_column("note", *"wxyz", after="last").removeprefix("gene,"),
    "title": "Counts of the 2024 run\n\n" + CLEAN,
    "title from a spreadsheet": "Counts,,,\nExported,2024,,\n,,,\n" + CLEAN,
    "comments": "# program: x 1.2, 3\n# 1,2,3,4\n" + CLEAN,
    "header as a comment": "#" + TABS,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "blank rows": CLEAN.replace("NA,", "\n,,,\n  \nNA,") + "\n\n",
    "separator at the end": each_line(lambda line: line + ","),
    "exponents": CLEAN.replace("12", "1.2e+01"),
    "decimal commas": CLEAN.replace(",", ";").replace("12", "12,0"),
    "decimal commas in quotes": CLEAN.replace("12", '"12,0"'),
    "descriptions": with_column("description", '"CD3, epsilon"', "ring finger", "", "x"),
    "entrez": with_column("Entrez ID", 916, 55016, 7, 8),
    "remarks at the side": with_column("remarks", "ok", "", "", "odd", after="last"),
    "remarks with no header": with_column("", "ok", "", "", "odd", after="last"),
    "names last": each_line(lambda line: ",".join([*line.split(",")[1:], "9", line.split(",")[0]])).replace(
        "9,gene", "length,gene"
    ),
    "row numbers": "".join(f"{number or ''},{line}\n" for number, line in enumerate(LINES)),
    "total row": CLEAN + "Total,4,17,9\n",
    "total column": with_column("Total", 3, 5, 3, 19, after="last"),
    "tallies of HTSeq": CLEAN + "__no_feature,90,80,70\n__ambiguous,1,1,1\n",
    "featureCounts": '# Program:featureCounts v2.0.1; Command:"featureCounts" "-a" "x.gtf"\n'
    + with_column("Chr,Start,End,Strand,Length", *["1;1,10;50,20;90,+;+,52", "2,5,9,-,5"] * 2).replace(",", "\t"),
    "a row of cell types": CLEAN.replace("CD3E", "type,T,B,T\nCD3E"),
    "cell types above the header": "type,T,B,T\n" + CLEAN,
    "two rows of header, as pandas writes them": CLEAN.replace("CD3E", "donor,x,y,y\nsymbol,,,\nCD3E"),
    "stray quotes between tabs": with_column("note", '"5 prime', "x", '3 prime"', '"a" and "b"').replace(",", "\t"),
    "a line break in a quoted note": with_column("note", '"two,\nlines"', "x", "y", "z"),
    "cells in rows": "cell,CD3E,1-Mar,NA,001\na,1,0,3,0\nb,0,5,0,12\nc,2,0,0,7\n",
    "long": "gene\tcell\tcount\nCD3E\ta\t1\n1-Mar\tb\t5\nNA\ta\t3\n001\tb\t12\n001\tc\t7\nCD3E\tc\t2\n",
    "long, counts first": "n,cell,gene\n1,a,CD3E\n5,b,1-Mar\n3,a,NA\n12,b,001\n7,c,001\n2,c,CD3E\n",
    "long, cells first": "barcode,feature,n\na,CD3E,1\nb,1-Mar,5\na,NA,3\nb,001,12\nc,001,7\nc,CD3E,2\n",
}


@pytest.mark.parametrize("block", [None, 7])
@pytest.mark.parametrize("name", VARIATIONS)
def test_a_variation_reads_like_the_clean_file(name, block, file, data, assert_same, monkeypatch):
    if block:
        monkeypatch.setattr(text, "BLOCK_CHARACTERS", block)
    has_no_corner = name.startswith(("empty corner", "header of R"))
    assert_same(cg.read(file(VARIATIONS[name]), cells="columns" if has_no_corner else None), data)


FAULTS = {
    "line 3 is too short": CLEAN.replace("0,5,0", "0,5"),
    "line 2 is too short": CLEAN.replace("1,0,2", "1,0"),
    "line 1 is too short: it has 3 fields": "CD3E,1,2,\nA,0,5,0\nB,3,0,0\n",
    "line 1 is too short: it has 2 fields": "0,0\n0,5,0\n3,0,0\n",
    "line 4 is too long": CLEAN.replace("3,0,0", "3,0,0,1"),
    r"line 3, column 3 \('b'\): 'five' is not a number": CLEAN.replace("5", "five"),
    r"line 3, column 3 \('b'\): the field is empty": CLEAN.replace("5", ""),
    r"line 3, column 4 \('c'\): the field is empty": CLEAN.replace("5,0", "5,"),
    r"line 2, column 2 \('a'\): 'NA' is not a number": CLEAN.replace("1,0,2", "NA,NA,NA"),
    "'1e99' is infinite, or too large": CLEAN.replace("5", "1e99"),
    "header in line 1 has 3 fields, but the rows have 4": CLEAN.replace(",c\n", "\n"),
    "line 1 is too short": CLEAN.replace("b,c\n", ",\n"),
    "opening quote is not closed": CLEAN.replace("NA", '"NA'),
    "line 2: a field's opening quote": with_column("note", '"5 prime', "x", '3 prime"', "y"),
    "line 1 is neither a header nor": "CD3E,NA,NA\nCD4,1,0\nCD8A,0,2\n",
    "'1,200'.* decimals or thousands": TABS.replace("12", "1,200"),
    "'1.200'.* decimals or thousands": TABS.replace("12", "1.200"),
    "both points .* and commas": TABS.replace("12", "1,5").replace("7", "2.5"),
    r"'1\\xa0200' is not a number": TABS.replace("12", "1\u00a0200"),
    "cut off or damaged": gzip.compress(CLEAN.encode())[:-12],
    "not UTF-8": CLEAN.encode("utf-16"),
    "the file is empty": "\n",
    "no rows of numbers": LINES[0],
    "not the total that its name says": CLEAN + "Total,400,17,9\n",
    "line 2, column 3 .*'many' is not": "gene,cell,count\nA,a,many\nB,b,2\nA,b,3\n",
    "line 2, column 3 .*'NA' is not": with_column("note", *"wxyz").replace("1,0,2", "NA,NA,NA"),
    "more than one row": "gene,cell,count\nA,a,1\nB,b,2\nA,a,3\n",
    "row 3 below the header lacks the name": "gene,cell,count\nA,a,1\nB,b,2\nTotal,,3\n",
    "may hold numeric IDs": "locus,c1,c2\n916,1,0\n55016,0,2\n",
    "first column may hold numeric IDs": "".join(f"{900 + 7 * row},0,{row % 2}\n" for row in range(10)),
    "may name the columns by number": "x,1,2,3\nA,0,0,1\nB,4,0,0\n",
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named_with_its_file_and_place(message, file):
    with pytest.raises(cg.InputError, match=rf"table\.txt: .*{message}"):
        cg.read(file(FAULTS[message]))


def test_a_download_that_was_unpacked_but_kept_its_name(file, data, assert_same):
    assert_same(cg.read(file(CLEAN, "table.csv.gz")), data)


def test_quotes_within_names_between_tabs(file):
    lines = ["gene\ta", '"say ""x"""\t1', '"as \\"R\\" does"\t2', '5"UTR\t3', "beta'COP\t4"]
    assert list(cg.read(file("\n".join(lines))).var_names) == ['say "x"', 'as "R" does', '5"UTR', "beta'COP"]


def test_a_fault_far_down_has_its_own_line_number(file, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 500)
    rows = [f"g{number},1,{'x' if number == 1234 else 0}" for number in range(2, 1500)]
    with pytest.raises(cg.InputError, match="line 1,234, column 3"):
        cg.read(file("\n".join(["gene,a,b", *rows])))


@pytest.mark.parametrize(
    ("field", "decimal", "value"),
    [("1,200", ".", 1200), ("1,200", ",", 1.2), ("1.200,5", ",", 1200.5), ("1\u00a0200", ".", 1200)],
)
def test_the_decimal_option_settles_a_doubt(field, decimal, value, file):
    assert cg.read(file(TABS.replace("12", field)), decimal=decimal).X[1, 3] == np.float32(value)


def test_one_plain_decimal_settles_the_mark_for_the_file(file):
    assert cg.read(file(TABS.replace("12", "1.250").replace("7", "0.693"))).X[1, 3] == 1.25


def test_annotations_of_cells_are_not_taken_for_genes_nor_genes_for_annotations(file):
    found = cg.read(file("cell,IDS,CD3E,cluster\na,1,0,3\nb,0,2,1\n"))
    assert list(found.var_names) == ["IDS", "CD3E"]
    assert list(found.obs["cluster"]) == [3, 1]


def test_symbols_beside_ids_are_kept(file):
    found = cg.read(file("id,symbol,a,b\nENSG00000198851,CD3E,1,0\nENSG00000145416,1-Mar,0,2\n"))
    assert found.var["symbol"].to_dict() == {"ENSG00000198851": "CD3E", "ENSG00000145416": "1-Mar"}


def test_rows_without_names_are_all_kept_and_reported(file, caplog):
    assert cg.read(file("gene,a,b\n,0.5,1.5\n,2.5,0\n")).shape == (2, 2)
    assert "2 of the rows have no name" in caplog.text


def test_the_size_and_repeated_names_are_reported(file, caplog):
    with caplog.at_level(logging.INFO, "cellgaps"):
        found = cg.read(file("gene,a,a\nX,1,0\nX,0,2\nX-1,3,0\n"))
    assert (list(found.obs_names), list(found.var_names)) == (["a", "a-1"], ["X", "X-2", "X-1"])
    assert "2 cells x 3 genes" in caplog.text
    assert "1 repeated gene names" in caplog.text


def test_a_line_past_the_limit_is_refused(file, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 16)
    monkeypatch.setattr(text, "MAX_LINE_LENGTH", 100)
    with pytest.raises(cg.InputError, match="line 6 is longer than the limit"):
        cg.read(file(CLEAN + "X" * 200))


GCT_ROWS = with_column("Description", *["na"] * 4).replace(",", "\t")


def test_gct(file, data, assert_same):
    assert_same(cg.read(file(f"#1.2\n4\t3\n{GCT_ROWS}", "a.gct")), data)


def test_gct_with_annotations_of_cells(file, data, assert_same):
    found = cg.read(file("#1.3\n4\t3\t1\t1\n" + GCT_ROWS.replace("\n", "\nday\tna\t0\t7\t7\n", 1), "a.gct"))
    assert_same(found, data)
    assert list(found.obs["day"]) == ["0", "7", "7"]


def test_gct_that_is_cut_off(file):
    with pytest.raises(cg.InputError, match="promises 5 rows, but there are 4"):
        cg.read(file(f"#1.2\n5\t3\n{GCT_ROWS}", "a.gct"))


@pytest.mark.parametrize("option", [{"genome": "hg19"}, {"sheet": "one"}, {"layer": "counts"}, {"cells": "up"}])
def test_an_option_that_cannot_act_raises(option, file):
    with pytest.raises(cg.InputError, match=next(iter(option))):
        cg.read(file(CLEAN), **option)


def test_what_cannot_be_read_gets_advice(file, tmp_path):
    with pytest.raises(cg.InputError, match="from R"):
        cg.read(file("x", "seurat.qs"))
    with pytest.raises(cg.InputError, match="no such file"):
        cg.read(tmp_path / "absent.csv")
