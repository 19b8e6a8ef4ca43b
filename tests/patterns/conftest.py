from dataclasses import replace

import anndata
import numpy as np
import pandas as pd
import pytest

import cellgaps as cg
from cellgaps.cogaps.diagnostics.verdict import Diagnostics
from cellgaps.patterns.evidence import from_weights


@pytest.fixture(scope="session")
def counts():
    return cg.simulate(150, 200, n_patterns=3, seed=0)


@pytest.fixture(scope="session")
def fit(counts):
    return cg.factorize(counts, 3, model="cogaps", n_chains=2, seed=0)


@pytest.fixture(scope="session")
def made_up(fit):
    """Builds a result from given weights, with no sampling."""

    def build(gene_mean, cell_mean=None, *, gene_sd=None, genes=None, obs=None, var=None):
        n_genes, k = gene_mean.shape
        cell_mean = np.ones((2, k)) if cell_mean is None else cell_mean
        annotations = anndata.AnnData(
            obs=pd.DataFrame(obs, index=[f"c{i}" for i in range(len(cell_mean))]),
            var=pd.DataFrame(var, index=[f"g{i}" for i in range(n_genes)] if genes is None else list(genes)),
        )
        built = replace(
            fit,
            gene_mean=gene_mean.astype(np.float32),
            gene_sd=np.ones((n_genes, k), np.float32) if gene_sd is None else gene_sd.astype(np.float32),
            cell_mean=cell_mean.astype(np.float32),
            cell_sd=np.ones_like(cell_mean),
            pattern_names=[f"p{i}" for i in range(k)],
            annotations=annotations,
            diagnostics=Diagnostics(),
            cell_totals=np.ones(len(cell_mean)),
        )
        return replace(built, marker_evidence=from_weights(built, np.ones(n_genes, bool)))

    return build
