import csv
import os

import anndata
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.io

import cellgaps as cg
from cellgaps.io.atomic import atomic_output
from cellgaps.io.tables.write import write_table
from cellgaps.io.write import check_write


def test_other_programs_read_what_is_written(tmp_path, data):
    for name in ("a.csv", "a.tsv.gz", "a.parquet", "matrix.mtx.gz"):
        cg.write(data, tmp_path / name)
    expected = data.X.toarray().T
    for name, separator in (("a.csv", ","), ("a.tsv.gz", "\t")):
        table = pd.read_csv(tmp_path / name, sep=separator, index_col=0, keep_default_na=False)
        assert (list(table.index), list(table.columns)) == (list(data.var_names), list(data.obs_names))
        np.testing.assert_array_equal(table, expected)
    np.testing.assert_array_equal(pl.read_parquet(tmp_path / "a.parquet").drop("gene"), expected)
    np.testing.assert_array_equal(scipy.io.mmread(tmp_path / "matrix.mtx.gz", spmatrix=False).toarray(), expected)
    assert {"barcodes.tsv.gz", "features.tsv.gz"} < set(os.listdir(tmp_path))  # noqa: PTH208


def test_a_name_that_looks_like_a_formula_stays_text(tmp_path, data, assert_same):
    data.obs_names, data.var_names = ["=A1", "+b", "c"], ["=SUM(1,2)", "@x", "-y", "'=z"]
    cg.write(data, tmp_path / "a.csv")
    write_table(pl.DataFrame({"=h": ["=1+1"], "n": [-1.5]}), tmp_path / "b.csv")
    header, *rows = csv.reader((tmp_path / "a.csv").read_text().splitlines())
    assert header == ["gene", "'=A1", "'+b", "c"]
    assert [row[0] for row in rows] == ["'=SUM(1,2)", "'@x", "'-y", "''=z"]
    assert (tmp_path / "b.csv").read_text() == "'=h,n\n'=1+1,-1.5\n"
    assert_same(cg.read(tmp_path / "a.csv"), data)


def test_three_decimals_between_tabs_are_written_beyond_doubt(tmp_path):
    cg.write(np.array([[1.125, 2]]), tmp_path / "a.tsv")
    assert cg.read(tmp_path / "a.tsv").X.toarray().tolist() == [[1.125, 2]]


def test_annotations_are_kept_even_if_anndata_could_not_store_them(tmp_path, data, caplog):
    data.obs["CD4/CD8"], data.obs["mixed"] = [0.5, 1, 2], ["x", 1, None]
    data.obsm["X_umap"], data.layers["counts"], data.uns["thing"] = np.eye(3), data.X * 2, {"range": (1, 2), 3: print}
    data.raw = data
    cg.write(data, tmp_path / "a.h5ad")
    found = anndata.read_h5ad(tmp_path / "a.h5ad")
    assert list(found.obs["CD4|CD8"]) == [0.5, 1, 2]
    assert list(found.obs["mixed"][:2]) == ["x", "1"]
    assert list(found.uns["thing"]["range"]) == [1, 2]
    assert (found.obsm["X_umap"].trace(), found.layers["counts"].sum(), found.raw.X.sum()) == (3, 60, 30)
    assert "'obs/mixed', 'uns/thing/3'" in caplog.text
    assert "CD4/CD8" in data.obs


@pytest.mark.parametrize("before", [None, "old"])
def test_an_interrupted_output_leaves_things_as_they_were(before, tmp_path):
    def write_half(path):
        with atomic_output(path) as draft:
            draft.write_text("half")
            raise KeyboardInterrupt

    if before:
        (tmp_path / "a.csv").write_text(before)
    with pytest.raises(KeyboardInterrupt):
        write_half(tmp_path / "a.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ([before] if before else [])


def test_an_output_never_replaces_an_input(tmp_path, data):
    for name in ("a.csv", "matrix.mtx", "a.zarr"):
        cg.write(data, tmp_path / name)
    (tmp_path / "link.csv").symlink_to(tmp_path / "a.csv")
    pairs = [("a.csv", "a.csv"), ("a.csv", "link.csv"), (".", "barcodes.tsv"), ("a.zarr", "a.zarr/b.csv")]
    for source, output in [*pairs, ("matrix.mtx", "features.tsv")]:
        with pytest.raises(cg.InputError, match="input"):
            cg.write(tmp_path / source, tmp_path / output)


@pytest.mark.parametrize(
    ("name", "message"), [("a.xyz", "must end in"), ("absent/a.csv", "does not exist"), ("b.zarr", "other files")]
)
def test_a_bad_destination_is_refused(name, message, file, tmp_path):
    file("mine", "b.zarr/notes.txt")
    with pytest.raises(cg.InputError, match=message):
        check_write(tmp_path / name)
