"""Several inputs as one matrix, and inputs inside archives and MuData."""

import shutil
import tarfile
import zipfile
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest

import cellgaps as cg
from cellgaps.cli import main
from cellgaps.io.samples import sample_names


@pytest.fixture
def saved(tmp_path):
    def write(data, name):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        cg.write(data, tmp_path / name)
        return tmp_path / name

    return write


def test_genes_are_joined_by_name_and_none_is_made_up(data, saved, caplog):
    other = data[:, [3, 0, 1]].copy()
    other.X, other.obs["sample"] = 10 * other.X, "old"
    found = cg.read([saved(data, "ctrl/matrix.mtx.gz").parent, saved(other, "stim.h5ad")])
    assert list(found.obs_names) == ["ctrl_a", "ctrl_b", "ctrl_c", "stim_a", "stim_b", "stim_c"]
    assert list(found.obs["sample"]) == ["ctrl"] * 3 + ["stim"] * 3
    assert list(found.obs["sample_in_file"].dropna()) == ["old"] * 3
    expected = data.to_df().drop(columns="NA")
    assert list(found.var_names) == list(expected)
    np.testing.assert_array_equal(found.X.toarray(), np.vstack([expected, 10 * expected]))
    assert "left out 1 genes that not every sample has, and kept 3: 'NA'" in caplog.text


def test_a_dict_names_the_samples_and_distinct_barcodes_stay(data, saved, assert_same):
    data.layers["counts"], data.X = data.X, data.X / 2
    paths = {"day 0": saved(data[:1].copy(), "a.h5ad"), "day 7": saved(data[1:].copy(), "b.h5ad")}
    data.X = data.layers["counts"]
    assert_same(found := cg.read(paths, layer="counts"), data)
    assert list(found.obs["sample"]) == ["day 0", "day 7", "day 7"]


@pytest.mark.parametrize("has_ids", [True, False])
def test_a_repeated_symbol_is_matched_by_its_id_or_left_out(has_ids, file):
    def table(name, order):
        lines = np.array(["X,E1,1", "X,E2,2", "Y,E3,3", "Z,E4,4"])[order]
        return file("\n".join([f"gene,{'gene_ids' if has_ids else 'note'},{name}", *lines]), f"{name}.csv")

    found = cg.read([table("a", [0, 1, 2, 3]), table("b", [3, 1, 2, 0])])
    assert found.X.toarray().tolist() == [[1, 2, 3, 4] if has_ids else [3, 4]] * 2


def test_samples_that_do_not_go_together_are_refused(data, saved):
    path, other = saved(data, "a.h5ad"), data.copy()
    other.var_names = [f"ENSG{n}" for n in range(4)]
    with pytest.raises(cg.InputError, match=r"share only 0 genes.*'CD3E'.*'ENSG0'"):
        cg.read([path, saved(other, "b.h5ad")])
    with pytest.raises(cg.InputError, match="genes of 'c' have no names"):
        cg.read([path, saved(data.X, "c.h5ad")])
    with pytest.raises(cg.InputError, match="given once"):
        cg.read([path, path.parent / "." / path.name])
    counts = np.random.default_rng(0).poisson(1, (50, 200))
    logged = np.log1p(counts / counts.sum(1, keepdims=True) * 1e4)
    with pytest.raises(cg.InputError, match="'d' holds counts, and 'e' holds logarithms"):
        cg.read([saved(counts, "d.h5ad"), saved(logged, "e.h5ad")])


@pytest.mark.parametrize(
    ("pattern", "name"),
    [
        ("runs/{}/outs/filtered_feature_bc_matrix", "{}"),
        ("{}/filtered_gene_bc_matrices/hg19", "{}"),
        ("GSM_{}_matrix.mtx.gz", "GSM_{}"),
        ("{}_raw_feature_bc_matrix.tar.gz", "{}"),
        ("{}.v2.h5ad", "{}.v2"),
        ("{}/counts.csv", "{}"),
    ],
)
def test_samples_are_named_after_what_tells_their_paths_apart(pattern, name):
    assert sample_names([Path(pattern.format(each)) for each in "ab"]) == [name.format(each) for each in "ab"]


def test_commands_take_several_inputs_and_guard_each(saved, tmp_path):
    counts = cg.simulate(60, 80, seed=0)
    inputs = [str(saved(counts[:30].copy(), "a.h5ad")), str(saved(counts[30:].copy(), "b.csv"))]
    assert main(["impute", *inputs, "--batch-key", "sample", "-o", str(tmp_path / "out.h5ad"), "-q"]) == 0
    assert list(cg.read(tmp_path / "out.h5ad").obs["sample"]) == ["a"] * 30 + ["b"] * 30
    assert main(["impute", *inputs, "-o", inputs[1], "-q"]) == 2
    with pytest.raises(cg.InputError, match="input"):
        cg.write(cg.read(inputs), inputs[1])


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
def test_a_10x_folder_in_an_archive(kind, data, saved, file, tmp_path, assert_same):
    saved(data, "run/filtered_gene_bc_matrices/hg19/matrix.mtx.gz")
    file("notes", "run/README")
    assert_same(cg.read(shutil.make_archive(tmp_path / "a", kind, tmp_path / "run")), data)


def test_other_archives(data, saved, tmp_path, assert_same):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.write(saved(data, "a.csv"), "a.csv")
        archive.writestr("__MACOSX/._a.csv", "")
    assert_same(cg.read(path), data)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("b.csv", "")
    with pytest.raises(cg.InputError, match=r"no \.mtx file, but these: 'a\.csv', 'b\.csv'"):
        cg.read(path)
    with tarfile.open(path := tmp_path / "a.tar", "w") as tar:
        tar.add(saved(data, "x/matrix.mtx"), "x/matrix.mtx")
        tar.add(tmp_path / "x/barcodes.tsv", "x/barcodes.tsv")
        tar.add(tmp_path / "x/features.tsv", "x/../x/features.tsv")  # such a name is never unpacked
    with pytest.raises(cg.InputError, match=r"a\.tar.x.matrix\.mtx: the parts disagree"):
        cg.read(path)


def test_mudata(data, tmp_path, assert_same):
    shared = pd.DataFrame({"donor": [3, 9, 2, 1], "rna:own": 0}, ["c", "only in ATAC", "b", "a"])
    with h5py.File(path := tmp_path / "a.h5mu", "w") as file:
        anndata.io.write_elem(file, "mod", {"prot": data[:, :2].copy(), "rna": data})
        anndata.io.write_elem(file, "obs", shared)
        anndata.io.write_elem(file, "obsm", {"X_umap": np.arange(8).reshape(4, 2), "rna": np.ones(4, np.bool_)})
    assert_same(found := cg.read(path), data)
    assert found.obs.to_dict("list") == {"donor": [1, 2, 3]}
    assert {key: value[:, 0].tolist() for key, value in found.obsm.items()} == {"X_umap": [6, 4, 0]}
    assert_same(cg.read(path, assay="prot"), data[:, :2])
    with pytest.raises(cg.InputError, match="from 'prot', 'rna'"):
        cg.read(path, assay="atac")
