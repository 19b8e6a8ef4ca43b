import numpy as np
import pytest

import cellgaps as cg
from cellgaps.cli.cluster import local_client
from cellgaps.cogaps import chains


@pytest.fixture(scope="session")
def counts():
    return cg.simulate(240, 200, n_patterns=3, seed=0)


@pytest.fixture(scope="module")
def client():
    with local_client(2, threads=1) as client:
        yield client


@pytest.fixture
def short_legs(monkeypatch):
    """Makes even a small chain take several legs."""
    monkeypatch.setattr(chains, "MIN_LEG_SECONDS", 0.02)
    monkeypatch.setattr(chains, "_BYTES_PER_LEG_SECOND", np.inf)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("cellgaps.sclrtc.problem.VALUES_PER_PART", 20_000)


@pytest.fixture(scope="session")
def assert_same_imputation():
    def check(result, other):
        assert (result.matrix != other.matrix).nnz == 0
        assert result.cells.equals(other.cells)

    return check


@pytest.fixture(scope="session")
def assert_same_fit():
    def check(fit, other):
        left, right = fit.to_anndata(), other.to_anndata()
        for part in ("obsm", "varm"):
            np.testing.assert_equal(dict(getattr(left, part)), dict(getattr(right, part)))
        np.testing.assert_equal(_plain(left.uns["cogaps"]), _plain(right.uns["cogaps"]))

    return check


def _plain(value):
    """NumPy takes NaN as unequal to itself inside a table."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return value.tolist() if isinstance(value, np.ndarray) and value.dtype.names else value
