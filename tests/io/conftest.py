import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp


@pytest.fixture
def data():
    """Three cells by four genes, under names that careless readers turn into dates, gaps and numbers."""
    values = np.array([[1, 0, 3, 0], [0, 5, 0, 12], [2, 0, 0, 7]], np.float32)
    obs = pd.DataFrame(index=["a", "b", "c"])
    return anndata.AnnData(sp.csr_matrix(values), obs=obs, var=pd.DataFrame(index=["CD3E", "1-Mar", "NA", "001"]))


@pytest.fixture
def file(tmp_path):
    def write(content, name="table.txt"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture(scope="session")
def assert_same():
    def check(found, expected):
        assert isinstance(found.X, sp.csr_matrix)
        assert found.X.dtype == np.float32
        assert list(found.obs_names) == list(expected.obs_names)
        assert list(found.var_names) == list(expected.var_names)
        np.testing.assert_array_equal(found.X.toarray(), expected.X.toarray())

    return check
