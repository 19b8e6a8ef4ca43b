"""Objects that real R saved. r/make.R says how."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cellgaps as cg

FOLDER = Path(__file__).with_name("r")
COUNTS = pd.read_csv(FOLDER / "counts.csv", index_col=0).T.astype(np.float32)
OBJECTS = ["seurat4.rds", "seurat5.rds", "split.rds", "experiment.rds"]


@pytest.mark.parametrize(
    "name", [*OBJECTS, "dgCMatrix.rds", "transposed.rds", "matrix.rds", "frame.rds", "workspace.RData"]
)
def test_counts_and_names(name):
    pd.testing.assert_frame_equal(cg.read(FOLDER / name).to_df(), COUNTS)


@pytest.mark.parametrize("name", OBJECTS)
def test_metadata_and_embeddings_are_kept_and_can_be_saved(name, tmp_path):
    cg.write(FOLDER / name, tmp_path / "a.h5ad")
    for found in (cg.read(FOLDER / name), cg.read(tmp_path / "a.h5ad")):
        obs = found.obs
        assert (list(obs["donor"]), list(obs["donor"].cat.categories)) == (["z", "a"] * 15, ["z", "a"])
        np.testing.assert_array_equal(obs["age"], [np.nan, *range(2, 31)])
        assert (obs["note"].iloc[0], obs["kept"].iloc[0]) == ("\u03b3\u03b4 T", True)
        assert obs[["note", "kept"]].iloc[1].isna().all()
        assert (list(obs["plate"].dropna()), obs["day"].iloc[0]) == (list(map(str, range(2, 31))), "2020-03-01")
        np.testing.assert_array_equal(found.obsm["X_umap"], np.arange(1, 61).reshape(2, 30).T / 4)


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("seurat4.rds", {"layer": "counts"}, COUNTS),
        ("seurat4.rds", {"layer": "data"}, np.log1p(COUNTS)),
        ("split.rds", {"layer": "data"}, np.log1p(COUNTS.div(COUNTS.sum(axis=1), axis=0) * 1e4)),
        ("seurat5.rds", {"assay": "ADT"}, 2 * COUNTS.iloc[:, 3:6]),
        ("experiment.rds", {"layer": "logcounts"}, np.log1p(COUNTS)),
        ("experiment.rds", {"assay": "logcounts"}, np.log1p(COUNTS)),
        ("delayed.rds", {"layer": "logcounts"}, np.log1p(COUNTS)),
    ],
)
def test_layers_and_assays(name, options, expected):
    pd.testing.assert_frame_equal(cg.read(FOLDER / name, **options).to_df(), expected)


def test_what_is_said_of_genes_and_identities():
    assert list(cg.read(FOLDER / "experiment.rds").var["length"]) == list(range(1, 41))
    assert list(cg.read(FOLDER / "seurat4.rds").obs["ident"]) == ["z", "a"] * 15
    np.testing.assert_allclose(cg.read(FOLDER / "seurat5.rds").var["vf_vst_counts_mean"], COUNTS.mean(), rtol=1e-6)


def test_a_gene_that_a_split_layer_lacks_is_not_taken_for_zero(caplog):
    pd.testing.assert_frame_equal(cg.read(FOLDER / "merged.rds").to_df(), COUNTS.iloc[:, 2:35])
    assert "left out 7 genes" in caplog.text


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("list.rds", {}, r"a list of first \(dgCMatrix\), second \(dgCMatrix\)"),
        ("delayed.rds", {}, "its matrix is a DelayedMatrix"),
        ("seurat5.rds", {"assay": "SCT"}, "the assays are: 'RNA', 'ADT'"),
        ("seurat5.rds", {"layer": "spliced"}, "no layer 'spliced'"),
        ("seurat5.rds", {"cells": "rows"}, "does not apply to a Seurat object"),
    ],
)
def test_what_cannot_be_read_is_named(name, options, message):
    with pytest.raises(cg.InputError, match=message):
        cg.read(FOLDER / name, **options)


def test_damaged_files(file):
    packed = (FOLDER / "seurat4.rds").read_bytes()
    plain = gzip.decompress(packed)
    for content in (packed[:-200], packed[:-8] + bytes(8), plain[: len(plain) // 2]):
        with pytest.raises(cg.InputError, match="cut off or damaged"):
            cg.read(file(content, "a.rds"))
    with pytest.raises(cg.InputError, match="not what R's saveRDS"):
        cg.read(file("gene,a\nX,1\n", "a.rds"))
