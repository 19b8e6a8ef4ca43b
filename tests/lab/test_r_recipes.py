"""The manual's two ways into a Seurat object, in real R."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import cellgaps as cg
from lab.recipes import ENVIRONMENT, recipes, run_commands

MAKE = """
counts <- as(as.matrix(read.csv("counts.csv", row.names = 1, check.names = FALSE)), "dgCMatrix")
saveRDS(SeuratObject::CreateSeuratObject(counts), "seurat.rds")
"""
EXPORT = """
stopifnot(validObject(seurat))
write.csv(Embeddings(seurat, "cogaps"), "cells.csv")
write.csv(Loadings(seurat, "cogaps"), "genes.csv")
write.csv(as.matrix(seurat[["imputed"]]@counts), "imputed.csv")
"""


def run_r(code):
    subprocess.run(["Rscript", "-e", "source(file('stdin'))"], input=code, text=True, env=ENVIRONMENT, check=True)


def require_r(package, version):
    check = f"stopifnot(packageVersion('{package}') >= '{version}')"
    if not shutil.which("Rscript") or subprocess.run(["Rscript", "-e", check], check=False).returncode:
        pytest.skip(f"needs R with {package} {version}")


@pytest.fixture
def observed(counts, tmp_path, monkeypatch):
    """Genes x cells, which is also in seurat.rds."""
    require_r("SeuratObject", "4.0")
    monkeypatch.chdir(tmp_path)
    table = counts.to_df().T.rename(lambda gene: gene.replace("_", "-"))
    table.to_csv("counts.csv")
    run_r("library(Matrix)" + MAKE)
    return table


def check_seurat(observed, fit):
    cells, genes, imputed = (pd.read_csv(f"{name}.csv", index_col=0) for name in ("cells", "genes", "imputed"))
    assert list(cells.index) == list(imputed.columns) == list(observed.columns)
    assert list(genes.index) == list(imputed.index) == list(observed.index)
    assert np.corrcoef(cells.T, fit.cell_mean.T)[:3, 3:].max(axis=1).min() > 0.9
    seen = observed.to_numpy() > 0
    np.testing.assert_array_equal(imputed.to_numpy()[seen], observed.to_numpy()[seen])
    assert imputed.to_numpy()[~seen].any()
    return cells, genes


def test_from_files(observed, fit):
    pytest.importorskip("rdata")
    run_commands(recipes("sh")[1])
    run_r(recipes("r")[0] + EXPORT + "stopifnot(all.equal(unname(seurat$pattern_2), unname(cells[, 2])))")
    cells, genes = check_seurat(observed, fit)
    saved = cg.load("fit.h5ad")
    np.testing.assert_allclose(cells, saved.cell_mean, rtol=1e-6)
    np.testing.assert_allclose(genes, saved.gene_mean, rtol=1e-6)


def test_through_reticulate(observed, fit):
    require_r("reticulate", "1.39")
    run_r(recipes("r")[1] + EXPORT)
    check_seurat(observed, fit)
