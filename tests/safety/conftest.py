from pathlib import Path

import pytest

import cellgaps as cg


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def counts():
    return cg.simulate(120, 150, n_patterns=3, seed=0)


@pytest.fixture(scope="session")
def imputed(counts):
    return cg.impute(counts, seed=0)


@pytest.fixture(scope="session")
def fit(counts):
    return cg.factorize(counts, 3, seed=0)


@pytest.fixture
def files():
    """Everything in the folder, hidden or not, with its bytes."""
    return lambda: {str(path): path.is_file() and path.read_bytes() for path in Path().rglob("*")}
