import pytest

import cellgaps as cg


@pytest.fixture(scope="session")
def counts():
    return cg.simulate(150, 200, n_patterns=3, seed=0)


@pytest.fixture(scope="session")
def fit(counts):
    return cg.factorize(counts, 3, n_iterations=2000, n_chains=2, seed=0)
