import warnings

import numpy as np
import pandas as pd
import pytest

import cellgaps as cg


@pytest.fixture
def quick():
    """`factorize` with a short, seeded chain of the published model, whose convergence is not the point."""

    def run(data, n_patterns=3, **options):
        with warnings.catch_warnings(action="ignore", category=cg.ConvergenceWarning):
            return cg.factorize(data, n_patterns, **{"model": "cogaps", "n_iterations": 200, "seed": 0} | options)

    return run


@pytest.fixture(scope="session")
def planted():
    """Data, cell weights and gene weights of three sparse patterns, with the model's own noise."""
    rng = np.random.default_rng(0)
    cells, genes = (rng.gamma(2, 0.7, (n, 3)) * (rng.random((n, 3)) < 0.5) for n in (80, 120))
    mean = cells @ genes.T
    values = np.where(mean > 0, np.maximum(rng.normal(mean, 0.1 * np.maximum(mean, 1)), 0), 0).astype(np.float32)
    cell_names, gene_names = [f"cell{i}" for i in range(80)], [f"gene{i}" for i in range(120)]
    patterns = ["a", "b", "c"]
    return (
        pd.DataFrame(values, cell_names, gene_names),
        pd.DataFrame(cells, cell_names, patterns),
        pd.DataFrame(genes, gene_names, patterns),
    )
