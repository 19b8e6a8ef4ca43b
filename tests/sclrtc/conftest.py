import pytest

import cellgaps as cg


@pytest.fixture(scope="session")
def simulated():
    return cg.simulate(300, 400, seed=0)


@pytest.fixture
def data(simulated):
    return simulated.copy()


@pytest.fixture(scope="session")
def imputed(simulated):
    return cg.impute(simulated, seed=0)


@pytest.fixture(scope="session")
def same():
    """Whether two sparse matrices are alike in every bit."""

    def parts(matrix):
        return matrix.shape, matrix.indptr.tolist(), matrix.indices.tobytes(), matrix.data.tobytes()

    return lambda a, b: parts(a) == parts(b)
