import numpy as np
import pandas as pd
import pytest
from polars.testing import assert_frame_equal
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


def test_samples_are_the_replicates_by_default(study):
    assert_frame_equal(study.associate(["sex", "treatment"]), study.associate(["sex", "treatment"], donor="donor"))
    assert set(study.associate("sex")["unit"]) == {"donor"}
    assert set(study.associate("sex", donor=False)["unit"]) == {"cells"}
    unreplicated = study.associate("donor")
    assert unreplicated["effect"].to_list() == study.associate("donor", donor=False)["effect"].to_list()
    assert (unreplicated["p_value"].null_count(), unreplicated["q_value"].null_count()) == (3, 3)


def donors_that_differ(made_up, design, n_patterns=3000):
    """Each pattern is one trial of a condition with no effect, in donors of unequal size and make-up."""
    random = np.random.default_rng(0)
    donor = np.repeat(np.arange(8), random.integers(20, 90, 8))
    kind = (random.random(len(donor)) < random.uniform(0.2, 0.8, 8)[donor]).astype(int)
    treated = donor % 2 if design == "between" else random.integers(2, size=len(donor))
    shifts = random.normal(0, 0.4, (8, 2, 2, n_patterns))[donor, treated, kind]
    weights = np.exp(shifts + random.normal(0, 0.4, (8, n_patterns))[donor] + random.normal(0, 0.5, shifts.shape))
    condition = treated + random.random(len(donor)) if design == "quantity" else treated
    return made_up(np.ones((2, n_patterns)), weights, obs={"Patient_ID": donor, "condition": condition, "type": kind})


@pytest.mark.parametrize("design", ["between", "paired", "quantity"])
@pytest.mark.parametrize("options", [{}, {"within": "type"}, {"adjust_for": "type"}], ids=str)
def test_a_condition_without_effect_is_seldom_found_though_donors_differ(made_up, design, options):
    fit = donors_that_differ(made_up, design)
    assert 0.02 < (fit.associate("condition", **options)["p_value"] < 0.05).mean() <= 0.07
    assert (fit.associate("condition", donor=False, **options)["p_value"] < 0.05).mean() > 0.2


def test_a_condition_is_tested_within_each_group_that_has_it(study):
    obs, weights = study.annotations.obs, study.cell_mean.astype(float)
    groups = np.where((obs["site"] == "c") & (obs["treatment"] == "drug"), "only drug", obs["site"] == "a")
    table = study.associate("treatment", within=groups)
    assert set(table["within"]) == {"True", "False"}
    here = (obs["site"] == "a").to_numpy()
    pairs = pd.Series(weights[here, 0]).groupby([obs["treatment"][here].values, obs["donor"][here].values]).mean()
    expected = stats.ttest_rel(pairs["drug"], pairs["none"]).pvalue
    assert row(table.filter(within="True"), "p0", "treatment")["p_value"] == pytest.approx(expected)


def test_adjusting_removes_what_another_covariate_explains(made_up):
    random = np.random.default_rng(0)
    donor, depth = np.arange(600) // 50, random.normal(size=600)
    age = donor + random.normal(0, 1.5, 12)[donor]
    obs = {"sample": donor, "age": age, "late": donor > 5, "depth": depth, "deep": depth > random.normal(size=600)}
    fit = made_up(np.ones((2, 2)), 30 + np.c_[age, depth] + random.normal(0, 0.3, (600, 2)), obs=obs)
    for pattern, covariate, other in (("p0", "late", "age"), ("p1", "deep", "depth")):
        alone, adjusted = (row(fit.associate(covariate, adjust_for=each), pattern, covariate) for each in (None, other))
        assert alone["p_value"] < 0.01 < adjusted["p_value"]
        assert adjusted["effect"] < 0.02 < alone["effect"]


def test_the_result_says_how_numbers_were_taken_and_kind_overrides_it(made_up):
    cluster, size = np.arange(90) % 3, np.arange(90) * 17 + 500
    fit = made_up(np.ones((2, 1)), (cluster == 1)[:, None] + 0.0, obs={"x": cluster, "size": size, "text": "a"})
    found = fit.associate(["x", "size"])
    assert found["kind"].to_list() == ["groups", "quantity", "groups + quantity"]
    assert found.select("effect", "highest").row(0) == (pytest.approx(1), "1")
    for kind in ("quantity", {"x": "quantity"}):
        assert fit.associate("x", kind=kind).select("effect", "kind").row(0) == (pytest.approx(0), "quantity")
    for covariate, kind, message in [
        ("x", {"y": "groups"}, "'y'"),
        ("x", "line", "one of"),
        ("text", "quantity", "'a'"),
    ]:
        with pytest.raises(cg.InputError, match=message):
            fit.associate(covariate, kind=kind)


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


@pytest.mark.parametrize(("name", "kind"), [("age", "quantity"), ("donor_Age", "quantity"), ("stage", "groups")])
def test_ages_in_whole_years_are_a_quantity(made_up, name, kind):
    donors = np.arange(120) % 12
    ages = 20 + 4 * donors
    weights = ages / 100 + np.random.default_rng(0).normal(0, 0.02, 120)
    found = made_up(np.ones((2, 1)), weights[:, None], obs={"donor": donors, name: ages}).associate(name)
    assert found.select("kind", "unit").row(0) == (kind, "donor")
    assert (found["p_value"].fill_null(1)[0] < 1e-6) == (kind == "quantity")
