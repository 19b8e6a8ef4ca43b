import anndata
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp

import cellgaps as cg
from cellgaps.data import sparse
from cellgaps.data.sparse import to_native
from cellgaps.io.inputs import as_expression

VALUES = np.array([[1, 0, 3, 0], [0, 5, 0, 12], [2, 0, 0, 7]], np.float32)


def untidy():
    """Unsorted and repeated columns, a stored zero, and 64-bit indices."""
    matrix = sp.csr_array(([3.0, 1, 0, 2, 12, 3, 2, 7], [2, 0, 1, 1, 3, 1, 0, 3], [0, 3, 6, 8]))
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


SPARSE = ("csr", "csc", "coo", "bsr", "dia", "dok", "lil")
FORMS = {
    "list": VALUES.tolist,
    "fortran": lambda: np.asfortranarray(VALUES),
    "strided": lambda: np.repeat(VALUES[::-1], 2, axis=1)[::-1, ::2],
    "big-endian": lambda: VALUES.astype(">f8"),
    "uint8": lambda: VALUES.astype(np.uint8),
    "float16": lambda: VALUES.astype(np.float16),
    **{kind: lambda kind=kind: sp.coo_array(VALUES).asformat(kind) for kind in SPARSE},
    "untidy": untidy,
    "polars": lambda: pl.DataFrame(VALUES, orient="row"),
    "pandas": lambda: pd.DataFrame(VALUES),
    "pandas, nullable": lambda: pd.DataFrame(VALUES).astype("Int64"),
    "pandas, sparse": lambda: pd.DataFrame(VALUES).astype(pd.SparseDtype(np.float32, 0)),
    "view": lambda: anndata.AnnData(sp.csr_matrix(np.tile(VALUES, (2, 2))))[3:, :4],
    "dask": lambda: anndata.AnnData(da.from_array(VALUES, (2, 3))),
    "dask, by column": lambda: anndata.AnnData(da.from_array(VALUES, (3, 1))),
    "dask, sparse": lambda: anndata.AnnData(da.from_array(VALUES, (2, 4)).map_blocks(sp.csr_matrix)),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_tidy_matrix(name):
    matrix, expected = as_expression(FORMS[name]()).matrix, sp.csr_matrix(VALUES)
    assert matrix.shape == expected.shape
    for part in ("data", "indices", "indptr"):
        np.testing.assert_array_equal(getattr(matrix, part), getattr(expected, part))


def test_the_input_is_not_tidied_in_place():
    as_expression(matrix := untidy())
    assert (matrix.data.tolist(), matrix.indices.tolist()) == (untidy().data.tolist(), untidy().indices.tolist())


def test_a_sparse_matrix_too_large_to_be_dense_shares_its_memory():
    matrix = sp.eye_array(200_000, dtype=np.float32, format="csr")
    assert np.shares_memory(as_expression(matrix).matrix.data, matrix.data)


def test_frames_keep_their_names(data):
    polars = pl.DataFrame(VALUES, list(data.var_names), orient="row").insert_column(0, pl.Series("cell", list("abc")))
    for frame in (data.to_df(), data.to_df().reset_index(), polars):
        found = as_expression(frame)
        assert (list(found.cell_names), list(found.gene_names)) == (list(data.obs_names), list(data.var_names))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([[1, -2]], r"cell '0', gene '1' is negative \(-2\)"),
        ([[1, 1], [np.nan, 1]], "cell '1', gene '0' is NaN"),
        ([[np.inf, 1]], "is infinite"),
        (np.ma.masked_equal([[1, 9]], 9), "is NaN"),
        ([[0, 0]], "every value of the matrix is zero"),
        (np.zeros((0, 3)), "the matrix is empty"),
        ([1, 2], "two dimensions"),
        ([[1, 2], [3]], "differ in length"),
        ([[1j, 2]], "real numbers"),
        ({"a": 1}, "not dict"),
        (sp.coo_array((10**9, 5)), "past the limit"),
        (pd.DataFrame({"X": [1, 2], "Y": ["3", "four"]}), "row 2, column 'Y': 'four' is not a number"),
        (pd.DataFrame({"a": [1, 2]}, ["ENSG00000000003", "ENSG00000000005"]), "transpose it"),
    ],
)
def test_bad_input_is_refused_with_its_cause(values, message):
    with pytest.raises(cg.InputError, match=message):
        as_expression(values)


@pytest.mark.parametrize("form", [np.asarray, sp.csc_matrix])
def test_a_backed_file_is_read_in_blocks(form, tmp_path, monkeypatch):
    values = np.random.default_rng(0).poisson(0.5, (40, 30)).astype(np.float32)
    anndata.AnnData(form(values)).write_h5ad(path := tmp_path / "a.h5ad")
    sizes, convert = [], sparse._from_block
    monkeypatch.setattr(sparse, "_from_block", lambda block: sizes.append(np.prod(block.shape)) or convert(block))
    monkeypatch.setattr(sparse, "_BLOCK_ENTRIES", 200)
    monkeypatch.setattr(sparse, "_SPARSE_BLOCK_ENTRIES", 200)
    backed = anndata.read_h5ad(path, backed="r")
    found = as_expression(backed)
    np.testing.assert_array_equal(found.matrix.toarray(), values)
    assert 0 < max(sizes) <= 200
    assert found.source == path
    np.testing.assert_array_equal(as_expression(backed[5:20]).matrix.toarray(), values[5:20])
    backed.file.close()


def test_a_lazily_read_file_keeps_its_annotations(tmp_path, data, assert_same):
    data.obs["day"], data.raw = [1, 2, 3], data
    cg.write(data, tmp_path / "a.h5ad")
    with h5py.File(tmp_path / "a.h5ad") as file:
        lazy = anndata.experimental.read_lazy(file)
        assert as_expression(lazy).annotations.obs["day"].tolist() == [1, 2, 3]
        cg.write(lazy, tmp_path / "b.zarr")
    assert_same(cg.read(tmp_path / "b.zarr", layer="raw"), data)


def test_each_dask_chunk_is_computed_once_and_alone():
    events = []
    array = da.ones((9, 4), chunks=(3, 4)).map_blocks(lambda block: events.append(len(block)) or block, meta=VALUES)
    assert as_expression(anndata.AnnData(array)).matrix.sum() == 36
    assert events == [3, 3, 3]


def test_a_later_block_may_widen_the_values(monkeypatch):
    monkeypatch.setattr(sparse, "_BLOCK_ENTRIES", 1)
    assert as_expression(np.array([[3], [2**24 + 1]])).matrix.data.tolist() == [3, 2**24 + 1]


def test_offsets_past_two_to_the_31_reach_the_core_intact():
    """A matrix of that size would take 25 GB, so only its offsets are real."""
    matrix = sp.csr_matrix(VALUES)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), np.array([0, 2**31 + 1, 2**32 + 2, 2**33])
    native = to_native(matrix)
    assert native.offsets.tolist() == matrix.indptr.tolist()
    assert native.columns.tolist() == matrix.indices.tolist()
