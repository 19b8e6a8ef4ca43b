import anndata
import pytest

import cellgaps as cg
from cellgaps.cli.cluster import local_client
from cellgaps.data import rows
from cellgaps.io import large
from cellgaps.running import shards


@pytest.fixture(scope="module")
def client():
    with local_client(2, threads=1) as client:
        yield client


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes 300 cells seven blocks in three shards."""
    monkeypatch.setattr(rows, "MIN_BLOCK_CELLS", 48)
    monkeypatch.setattr(rows, "MAX_BLOCK_CELLS", 48)
    monkeypatch.setattr(shards, "MAX_SHARDS", 3)


@pytest.fixture
def nothing_fits(monkeypatch, small_blocks):
    monkeypatch.setattr(large, "COPIES_TO_WORK", 10**15)
    monkeypatch.setattr("cellgaps.sclrtc.problem.VALUES_PER_PART", 30_000)
    monkeypatch.setattr(large, "ENTRIES_PER_BUCKET", 5000)
    monkeypatch.setattr("cellgaps.data.sparse._SPARSE_BLOCK_ENTRIES", 9000)


@pytest.fixture(scope="session")
def counts():
    return cg.simulate(300, 200, n_patterns=3, seed=0)


@pytest.fixture(scope="session")
def stored(counts, tmp_path_factory):
    """The same counts in every form that can stay on disk."""
    folder = tmp_path_factory.mktemp("stored")
    for name, matrix in {"csr": counts.X, "csc": counts.X.tocsc(), "dense": counts.X.toarray().astype("i4")}.items():
        data = counts.copy()
        data.X = matrix
        data.raw = data
        for suffix in (".h5ad", ".zarr"):
            cg.write(data, folder / f"{name}{suffix}")

    def opened(form):
        name, _, how = form.partition(" ")
        if how == "backed":
            return anndata.read_h5ad(folder / name, backed="r")
        return anndata.experimental.read_lazy(folder / name) if how else folder / name

    return opened
