import pytest

import cellgaps as cg


@pytest.fixture(scope="session")
def counts():
    data = cg.simulate(150, 200, n_patterns=3, seed=0)
    data.obs["sample"] = ["a", "b", None] * 50
    return data


@pytest.fixture(scope="session")
def fit(counts):
    fitted = cg.factorize(counts, 3, mask_var=counts.var_names[20:], seed=0, threads=1)
    return fitted.rename(["T/NK", 'B, "naive"', "=late"])
