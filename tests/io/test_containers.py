import datetime
import errno
import shutil
import warnings

import anndata
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import xlsxwriter

import cellgaps as cg
from cellgaps.io.inputs import as_expression


def saved(data, path):
    with warnings.catch_warnings(action="ignore"):
        data.write_zarr(path) if path.suffix == ".zarr" else data.write_h5ad(path)
    return path


@pytest.fixture
def scaled(data):
    """As after scanpy's tutorial: X is z-scored and has lost a gene, and the counts lie elsewhere."""
    whole = data.copy()
    whole.raw = data
    part = whole[:, :3].copy()
    part.layers["counts"] = part.X.copy()
    part.X = part.X.toarray() - 2
    return part


@pytest.mark.parametrize("name", ["a.h5ad", "a.zarr"])
@pytest.mark.parametrize("form", [sp.csr_matrix, sp.csc_matrix, lambda matrix: matrix.toarray().astype(np.int64)])
def test_anndata_files(form, name, tmp_path, data, assert_same):
    stored = anndata.AnnData(form(data.X), obs=data.obs.assign(day=[1, 2, 3]), var=data.var)
    found = cg.read(saved(stored, tmp_path / name))
    assert_same(found, data)
    assert list(found.obs["day"]) == [1, 2, 3]


@pytest.mark.parametrize("name", ["a.h5ad", "a.zarr"])
def test_layers_and_raw(name, tmp_path, scaled, data, assert_same):
    path = saved(scaled, tmp_path / name)
    assert_same(cg.read(path, layer="counts"), data[:, :3])
    assert_same(cg.read(path, layer="raw"), data)
    with pytest.raises(cg.InputError, match="no layer 'spliced'; the layers are: 'counts', 'raw'"):
        cg.read(path, layer="spliced")


def test_z_scores_point_to_what_would_serve(tmp_path, scaled):
    with pytest.raises(cg.InputError, match=r"a\.h5ad: .*z-scored.*layer='counts' or layer='raw'"):
        as_expression(saved(scaled, tmp_path / "a.h5ad"))


def test_a_file_without_x_lists_its_layers(tmp_path, scaled):
    del scaled.X
    with pytest.raises(cg.InputError, match="no X; choose a layer from: 'counts', 'raw'"):
        cg.read(saved(scaled, tmp_path / "a.h5ad"))


def test_values_past_single_precision_do_not_become_infinite(tmp_path):
    with pytest.raises(cg.InputError, match="too large"):
        cg.read(saved(anndata.AnnData(np.array([[1e300, 1]])), tmp_path / "a.h5ad"))


def test_a_small_file_that_claims_huge_arrays_is_refused(tmp_path, data):
    with h5py.File(path := saved(data, tmp_path / "a.h5ad"), "r+") as file:
        del file["X/data"]
        file.create_dataset("X/data", (10**13,), np.float32, chunks=(1024,))
    with pytest.raises(cg.InputError, match=r"needs about 40,000\.0 GB"):
        cg.read(path)


def test_loom(tmp_path, data, assert_same):
    with h5py.File(path := tmp_path / "a.loom", "w") as file:
        file.create_dataset("matrix", data=2 * data.X.toarray().T, chunks=(2, 2))
        file["layers/spliced"] = data.X.toarray().T
        file["row_attrs/Gene"] = np.array(data.var_names, "S")
        file["col_attrs/CellID"] = np.array(data.obs_names, "S")
        file["col_attrs/Type"] = np.array(["&#947;&#948; T", "B", "B"], "S")
    assert_same(cg.read(path, layer="spliced"), data)
    assert cg.read(path).X.sum() == 2 * data.X.sum()
    assert cg.read(path).obs["Type"].iloc[0] == "\u03b3\u03b4 T"


def test_loom_with_the_tables_of_pyscenic(tmp_path, data):
    with h5py.File(path := tmp_path / "a.loom", "w") as file:
        file["matrix"], file["row_attrs/GeneSymbol"] = data.X.toarray().T, np.array(data.var_names, "S")
        file["col_attrs/CellID"] = np.array(["a", "a", "b"], "S")
        file["col_attrs/RegulonsAUC"] = np.array([(0.5, 1), (0, 2), (1, 3)], [("TF1(+)", "f4"), ("TF2(+)", "f4")])
        file["row_attrs/Regulons"] = np.ones(4, [("TF1(+)", "i8")])
    cg.write(path, tmp_path / "a.h5ad")
    found = cg.read(tmp_path / "a.h5ad")
    assert found.obsm["RegulonsAUC"]["TF2(+)"].to_dict() == {"a": 1, "a-1": 2, "b": 3}
    assert list(found.varm["Regulons"].index) == list(data.var_names)


@pytest.mark.parametrize("table", ["var", "raw/var"])
def test_names_that_seuratdisk_left_in_a_column(table, tmp_path, data, assert_same):
    data.var["n"], data.raw = 1.0, data
    with h5py.File(path := saved(data, tmp_path / "a.h5ad"), "r+") as file:
        file[table].attrs.clear()
    layer = "raw" if "raw" in table else None
    assert_same(cg.read(path, layer=layer), data)
    with warnings.catch_warnings(action="ignore"):
        opened = anndata.read_h5ad(path)
    assert list(as_expression(opened, layer=layer).gene_names) == list(data.var_names)


def test_a_drive_without_locks(tmp_path, data, assert_same, monkeypatch):
    path, open_file = saved(data, tmp_path / "a.h5ad"), h5py.h5f.open

    def refusing_locks(name, flags, fapl):
        if fapl.get_file_locking()[0]:
            raise OSError(errno.ENOLCK, "Unable to synchronously open file (unable to lock file)")
        return open_file(name, flags, fapl=fapl)

    monkeypatch.setattr(h5py.h5f, "open", refusing_locks)
    assert_same(cg.read(path), data)


def chunked_store(path, values):
    """Every array is in several chunks, and those that are all zeros are left out."""
    import zarr

    saved(anndata.AnnData(values, layers={"counts": sp.csr_matrix(values)}), path)
    chunks = {"chunks": (20, 20) if isinstance(values, np.ndarray) else (32,)}
    with warnings.catch_warnings(action="ignore"):
        anndata.io.write_elem(zarr.open_group(path, use_consolidated=False), "X", values, dataset_kwargs=chunks)
        zarr.consolidate_metadata(path)
    return path


@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix, sp.csc_matrix])
def test_a_zarr_store_that_lacks_any_chunk_of_its_matrix_or_names_is_refused(form, tmp_path):
    values = np.random.default_rng(0).poisson(2, (40, 40)).astype(np.float32)
    path = chunked_store(tmp_path / "a.zarr", form(values))
    np.testing.assert_array_equal(cg.read(path).X.toarray(), values)
    arrays = [
        path / "obs/_index",
        *([path / "X"] if form is np.asarray else filter(type(path).is_dir, (path / "X").iterdir())),
    ]
    for array in arrays:
        chunks = sorted(file for file in array.rglob("[0-9]*") if file.is_file())
        for chunk in {chunks[0], chunks[-1]}:
            aside = chunk.rename(tmp_path / "aside")
            with pytest.raises(cg.InputError, match="incomplete"):
                cg.read(path)
            aside.rename(chunk)
    shutil.rmtree(path / "layers/counts/data")
    with pytest.raises(cg.InputError, match=r"a\.zarr"):
        cg.read(path)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix])
def test_chunks_that_are_rightly_absent(form, tmp_path):
    values = np.zeros((80, 40), np.float32)
    values[:, 0] = 1
    np.testing.assert_array_equal(cg.read(chunked_store(tmp_path / "a.zarr", form(values))).X.toarray(), values)


def annotated_store(path, column, chunk, version):
    import zarr

    obs = pd.DataFrame({"note": column}, [f"c{n}" for n in range(len(column))])
    with warnings.catch_warnings(action="ignore"):
        root = zarr.open_group(path, mode="w", zarr_format=version)
        anndata.io.write_elem(root, "/", anndata.AnnData(sp.csr_matrix(np.ones((len(obs), 2)))))
        anndata.io.write_elem(root, "obs", obs, dataset_kwargs={"chunks": (chunk,)})
    return path


def lose_last_chunk(array):
    max(file for file in array.rglob("[0-9]*") if file.is_file()).unlink()


RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    ("column", "chunk"),
    [
        (pd.Categorical(RANDOM.choice(["B", "T"], 400)), 400),
        (pd.Categorical(RANDOM.choice(["B", "T"], 400)), 200),
        (pd.Categorical(np.repeat(["a", "b", "c", "d"], 100)), 200),
        (RANDOM.lognormal(7, 1, 400), 200),
        (RANDOM.integers(0, 5, 400), 200),
        (RANDOM.random(400) < 0.5, 200),
        (np.array([f"id{n}" for n in range(400)], object), 400),
    ],
    ids=["types", "types in two", "sorted", "depths", "clusters", "flags", "text"],
)
def test_a_zarr_store_that_lacks_a_chunk_of_an_annotation_is_refused(column, chunk, version, tmp_path):
    path = annotated_store(tmp_path / "a.zarr", column, chunk, version)
    assert list(cg.read(path).obs["note"]) == list(column)
    lose_last_chunk(path / "obs/note/codes" if isinstance(column, pd.Categorical) else path / "obs/note")
    with pytest.raises(cg.InputError, match=r"incomplete.*obs/note"):
        cg.read(path)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    "column",
    [
        np.zeros(400),
        np.arange(400) == 7,
        np.repeat([0, 1], 200),
        pd.Categorical(["a"] * 400),
        pd.Categorical(np.repeat(["a", "b"], [250, 150])),
        pd.array(np.arange(400), "Int64"),
    ],
)
def test_annotations_whose_chunks_are_rightly_absent(column, version, tmp_path):
    assert list(cg.read(annotated_store(tmp_path / "a.zarr", column, 200, version)).obs["note"]) == list(column)


def test_in_a_store_of_our_own_no_chunk_of_an_annotation_may_be_absent(tmp_path, data):
    data.obs["day"] = np.arange(data.n_obs) % 2
    cg.write(data, path := tmp_path / "a.zarr")
    lose_last_chunk(path / "obs/day")
    with pytest.raises(cg.InputError, match=r"incomplete.*obs/day"):
        cg.read(path)


@pytest.mark.parametrize("names", ["gene", "__index_level_0__"])
def test_parquet_with_its_names_last_as_pandas_stores_them(names, tmp_path, data, assert_same):
    table = pl.DataFrame(data.X.toarray().T, list(data.obs_names), orient="row")
    table.with_columns(pl.Series(names, list(data.var_names))).write_parquet(tmp_path / "a[1].parquet")
    assert_same(cg.read(tmp_path / "a[1].parquet", cells=None if names == "gene" else "columns"), data)


def test_a_gap_in_parquet(tmp_path):
    pl.DataFrame({"gene": ["X", "Y"], "a": [1, None]}).write_parquet(tmp_path / "a.parquet")
    with pytest.raises(cg.InputError, match="row 'Y', column 'a': the value is missing"):
        cg.read(tmp_path / "a.parquet")


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "d-mmm"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return path


def test_sheets(tmp_path, data, assert_same):
    rows = [["gene", *data.obs_names], *([gene, *data.to_df()[gene]] for gene in data.var_names)]
    assert_same(cg.read(workbook(tmp_path / "a.xlsx", counts=[["Table S1"], [], *rows], empty=[])), data)
    path = workbook(tmp_path / "b.xlsx", notes=[["see the paper"]], counts=rows)
    assert_same(cg.read(path, sheet="counts"), data)
    with pytest.raises(cg.InputError, match=r"choose a sheet .*'notes', 'counts'"):
        cg.read(path)


def test_a_sheet_keeps_its_digits_and_its_dates_stay_names(tmp_path):
    rows = [["gene", "a", "b"], ["X", 1.125, 3e-12], [datetime.date(2020, 3, 1), 0, 2]]
    found = cg.read(workbook(tmp_path / "a.xlsx", counts=rows))
    np.testing.assert_array_equal(found.X.toarray(), np.float32([[1.125, 0], [3e-12, 2]]))
    assert found.var_names[1].startswith("2020-03-01")


def test_a_fault_in_a_sheet_has_its_row_number(tmp_path):
    rows = [[], ["gene", "a", "b"], ["X", 1, 2], ["Y", 0, "none"], ["Z", 0, 1]]
    with pytest.raises(cg.InputError, match="line 4, column 3"):
        cg.read(workbook(tmp_path / "a.xlsx", counts=rows))


def test_text_that_is_called_xls(file):
    assert cg.read(file("gene\ta\tb\nX\t1\t2\n", "a.xls")).to_df().to_dict() == {"X": {"a": 1, "b": 2}}
