"""`denoise`, against the true expression of simulated cells."""

import numpy as np
import pytest

import cellgaps as cg


def simulate(depth, dispersion):
    """Counts, their true means, and whether each cell is of the rarest of four types."""
    random = np.random.default_rng(0)
    changes = random.normal(0, 1.2, (4, 800)) * (random.random((4, 800)) < 0.15)
    types = random.choice(4, 600, p=[0.5, 0.3, 0.18, 0.02])
    means = (random.lognormal(0, 1.6, 800) * np.exp(changes))[types]
    means *= random.gamma(1 / dispersion, dispersion, means.shape)
    means *= depth * random.lognormal(0, 0.35, (600, 1)) / means.sum(axis=1, keepdims=True)
    return random.poisson(means), means, types == 3


@pytest.mark.parametrize(("depth", "dispersion"), [(1000, 0.1), (1000, 0.4), (8000, 0.05)])
def test_estimates_are_nearer_the_truth_and_their_intervals_cover_it(depth, dispersion):
    counts, means, _ = simulate(depth, dispersion)
    result = cg.impute(counts, preset="denoise", sd=True, seed=0)
    found, sds = result.matrix.toarray(), result.sd.toarray()
    assert np.mean((found - means) ** 2 / means) < 0.5 * np.mean((counts - means) ** 2 / means)
    assert 0.9 < np.mean(abs(found - means) <= 1.96 * sds) < 0.98


def test_estimates_predict_the_other_half_of_the_molecules_at_every_level():
    counts, _, _ = simulate(4000, 0.2)
    half = np.random.default_rng(1).binomial(counts, 0.5)
    found = cg.impute(half, preset="denoise", seed=0).matrix.toarray()
    for level in (0.05, 0.3, 1, 5, 50):
        near = abs(found / level - 1) < 0.2
        assert (counts - half)[near].mean() == pytest.approx(found[near].mean(), rel=0.15)


def test_a_rare_type_keeps_the_level_of_its_markers():
    counts, means, is_rare = simulate(2000, 0.2)
    markers = np.argsort(-means[is_rare].mean(axis=0) / (means[~is_rare].mean(axis=0) + 0.5))[:5]
    found = cg.impute(counts, preset="denoise", seed=0).matrix.toarray()
    assert found[is_rare][:, markers].sum() == pytest.approx(counts[is_rare][:, markers].sum(), rel=0.1)


def test_log_normalised_counts_get_the_estimates_of_their_counts():
    counts, _, _ = simulate(1000, 0.2)
    sizes = counts.sum(axis=1, keepdims=True) / 1e4
    plain, logged = (cg.impute(x, preset="denoise", sd=True, seed=0) for x in (counts, np.log1p(counts / sizes)))
    values, sds = plain.matrix.toarray() / sizes, plain.sd.toarray() / sizes
    assert np.isclose(logged.matrix.toarray(), np.log1p(values), rtol=0.01).mean() > 0.99
    is_sharp = (values > 0) & (sds < 0.3 * values)
    assert np.isclose(logged.sd.toarray(), sds / (1 + values), rtol=0.05)[is_sharp].mean() > 0.99


def test_observed_values_are_replaced_but_never_erased(data):
    result = cg.impute(data, preset="denoise", seed=0)
    found, observed = result.matrix.toarray(), data.X.toarray() > 0
    assert (found != data.X.toarray())[observed].mean() > 0.95
    assert found[observed].min() > 0
    assert np.array_equal(result.filled.toarray(), (found > 0) & ~observed)
    assert result.sd is None


def test_sds_are_written_and_loaded_and_never_left_stale(data, same, tmp_path):
    result = cg.impute(data, preset="denoise", sd=True, key_added="out", seed=0)
    cg.impute_to_file(data, tmp_path / "out.h5ad", preset="denoise", sd=True, seed=0)
    assert same(data.layers["out_sd"], result.sd)
    assert same(cg.load(tmp_path / "out.h5ad").sd, result.sd)
    cg.impute(data, key_added="out", seed=0)
    cg.impute_to_file(tmp_path / "out.h5ad", tmp_path / "again.h5ad", seed=0)
    assert "out_sd" not in data.layers
    assert cg.load(tmp_path / "again.h5ad").sd is None
