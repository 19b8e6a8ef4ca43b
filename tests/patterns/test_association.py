import numpy as np
import pandas as pd
import pytest
from scipy import stats

import cellgaps as cg

N = 120


@pytest.fixture(scope="module")
def study(made_up):
    """Six donors, each with treated and control cells. p0 follows treatment, p1 age, and p2 only the donor."""
    random = np.random.default_rng(0)
    donor, treated = np.arange(N) // 20, np.arange(N) % 2
    obs = {
        "donor": [f"d{d}" for d in donor],
        "treatment": np.where(treated, "drug", "none"),
        "age": 30.5 + 5 * donor,
        "sex": np.where(donor % 2, "f", "m"),
        "site": pd.Categorical(random.choice(list("abc"), N), list("abcz")),
        "same": "x",
    }
    signal = np.c_[treated + donor, -donor, np.array([0, 3, 2, 1, 1, 2])[donor]]
    return made_up(np.ones((2, 3)), 10 + signal + random.normal(0, 0.3, (N, 3)), obs=obs)


def row(table, pattern, covariate):
    return table.filter(pattern=pattern, covariate=covariate).row(0, named=True)


def test_groups_and_numbers_match_scipy(study):
    obs, weights = study.annotations.obs, study.cell_mean.astype(float)
    table = study.associate(["site", "age", "treatment"], donor=False)
    anova = stats.f_oneway(*(weights[obs["site"] == site, 0] for site in "abc"))
    assert (row(table, "p0", "site")["f"], row(table, "p0", "site")["p_value"]) == pytest.approx(tuple(anova))
    line = stats.linregress(obs["age"], weights[:, 2])
    assert row(table, "p2", "age")["effect"] == pytest.approx(line.rvalue**2)
    assert row(table, "p2", "age")["p_value"] == pytest.approx(line.pvalue)
    assert (row(table, "p1", "age")["highest"], row(table, "p0", "treatment")["highest"]) == ("low", "drug")
    np.testing.assert_allclose(table["q_value"], stats.false_discovery_control(table["p_value"].to_numpy()))


def test_covariates_together_give_pillais_trace(study):
    obs = study.annotations.obs
    responses = np.c_[obs["age"], obs["treatment"] == "drug"]
    responses -= responses.mean(axis=0)
    x = study.cell_mean[:, :1].astype(float) - study.cell_mean[:, 0].mean(dtype=float)
    explained = x @ np.linalg.lstsq(x, responses)[0]
    pillai = np.trace(explained.T @ explained @ np.linalg.inv(responses.T @ responses))
    found = row(study.associate(["age", "treatment"], donor=False), "p0", "age + treatment")
    assert (found["effect"], found["f"]) == pytest.approx((pillai, pillai / (1 - pillai) * (N - 3) / 2))


def test_donors_are_the_replicates(study):
    weights = pd.DataFrame(study.cell_mean.astype(float), study.cell_names)
    obs, table = study.annotations.obs, study.associate(["sex", "treatment"], donor="donor")
    by_donor = weights.groupby(obs["donor"]).mean()[2]
    assert row(study.associate("sex", donor=False), "p2", "sex")["p_value"] < 1e-6
    assert row(table, "p2", "sex")["p_value"] == pytest.approx(stats.ttest_ind(by_donor[::2], by_donor[1::2]).pvalue)
    pairs = weights.groupby([obs["treatment"], obs["donor"]]).mean()[0]
    assert row(table, "p0", "treatment")["p_value"] == pytest.approx(
        stats.ttest_rel(pairs["drug"], pairs["none"]).pvalue
    )
    assert (row(table, "p2", "sex")["n"], row(table, "p0", "treatment")["n"]) == (6, 12)


def test_missing_values_are_left_out_and_tables_are_joined_by_name(study):
    age = study.annotations.obs["age"].mask(np.arange(N) < 10)
    found = row(study.associate(age[::-1], donor=False), "p1", "age")
    assert found["n"] == N - 10
    assert found["effect"] == pytest.approx(np.corrcoef(age[10:], study.cell_mean[10:, 1])[0, 1] ** 2)


def test_a_constant_pattern_has_no_effect(made_up):
    fit = made_up(np.ones((2, 2)), np.c_[np.zeros(9), np.full(9, 0.1)])
    assert fit.associate(list("aaabbbccc")).select("effect", "p_value").rows() == [(0, 1), (0, 1)]


@pytest.mark.parametrize(
    ("covariates", "donor", "message"),
    [
        ("same", None, "the same for all"),
        ("donor", "donor", "no group has a replicate"),
        ("weight", None, "neither a file nor a column"),
        (["age", "age"], None, "different columns"),
        (np.full(N, np.nan), None, "no cell has a value"),
    ],
)
def test_refusals(study, covariates, donor, message):
    with pytest.raises(cg.InputError, match=message):
        study.associate(covariates, donor=donor)
