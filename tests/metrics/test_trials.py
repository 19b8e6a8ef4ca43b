import numpy as np
import pytest

import cellgaps as cg
from cellgaps import metrics


@pytest.fixture(scope="module")
def counts():
    return cg.simulate(200, 100, seed=0).X.toarray()


class Spy:
    """An imputer that keeps what it was given and what it answered."""

    def __call__(self, matrix):
        self.given = matrix.toarray().astype(float)
        self.answer = (self.given + self.given.mean(axis=0)) * (np.arange(matrix.shape[1]) > 5)
        matrix.data[:] = 0  # the matrix is its own to spoil
        return self.answer


def shares(values):
    return values / values.sum(axis=1, keepdims=True)


def test_masking_scores_only_what_it_hid(counts):
    spy = Spy()
    table = metrics.masking(counts, spy, repeats=3)
    hidden = spy.given != counts
    truth, guess = np.log10(1 + counts[hidden]), np.log10(1 + spy.answer[hidden])
    error = np.linalg.norm(truth - guess)
    assert hidden.sum() == round(0.05 * np.count_nonzero(counts))
    assert not spy.given[hidden].any()
    assert table.row(-1) == pytest.approx(
        (3, error, error / hidden.sum() ** 0.5, np.corrcoef(truth, guess)[0, 1]), 1e-5
    )
    assert table["masked_sse"].n_unique() == 3


def test_held_out_molecules(counts):
    spy = Spy()
    scores = metrics.held_out_molecules(counts, spy)
    held = counts - spy.given
    pool = (spy.given.sum(axis=0) + 1) / (spy.given.sum() + 100)

    def deviance(blend):
        means = held.sum(axis=1, keepdims=True) * ((1 - blend) * shares(spy.answer) + blend * pool)
        return 2 * (held * np.log(np.maximum(held, 1) / means) - held + means).sum() / held.sum()

    explained = 1 - min(map(deviance, (0.01, 0.1, 0.3, 0.5, 0.7))) / deviance(1)
    error = np.log1p(1e4 * shares(held)) - np.log1p(1e4 * shares(spy.answer))
    assert held.sum() / counts.sum() == pytest.approx(0.1, abs=0.005)
    assert scores == pytest.approx(
        {"molecule_mse": np.mean(error**2), "molecule_deviance": deviance(0.01), "deviance_explained": explained}, 1e-4
    )


def test_shuffling_keeps_each_genes_values(counts):
    spy = Spy()
    metrics.false_correlations(counts, spy)
    assert np.array_equal(np.sort(spy.given, axis=0), np.sort(counts, axis=0))
    assert not np.array_equal(spy.given, counts)


def test_false_correlations_expose_a_low_rank_imputer(counts):
    def rank_two(matrix):
        u, s, vt = np.linalg.svd(matrix.toarray(), full_matrices=False)
        return u[:, :2] * s[:2] @ vt[:2]

    assert metrics.false_correlations(counts, lambda matrix: matrix) < 0.005
    assert metrics.false_correlations(counts, rank_two) > 0.3


def test_marker_zeros_tell_dropouts_from_true_zeros():
    data = np.zeros((20, 2))
    data[:6, 0], data[:, 1] = 3, np.arange(20) % 2  # only the first gene is a marker
    imputed = data + np.array([0, 1])
    imputed[[6, 7, 8, 10], 0], imputed[11, 0] = 1, 0.01
    assert metrics.marker_zeros(data, imputed, np.arange(20) // 10) == {
        "dropouts_filled": 0.75,
        "true_zeros_filled": 0.1,
    }


@pytest.mark.parametrize(
    ("imputer", "message"),
    [
        (lambda matrix: matrix.T, r"returned \(100, 200\)"),
        (lambda matrix: None, "the result of the imputer"),
        (lambda matrix: matrix * np.nan, "NaN"),
        ("magic", "must be a function"),
    ],
)
def test_a_faulty_imputer_is_named(counts, imputer, message):
    with pytest.raises(cg.InputError, match=message):
        metrics.masking(counts, imputer)


def test_only_counts_can_be_split(counts):
    with pytest.raises(cg.InputError, match="whole-number"):
        metrics.held_out_molecules(counts / 3, Spy())


def test_square_roots_are_scored_as_their_squares_are():
    data = cg.simulate(120, 300, groups=[0.5, 0.5], seed=1)
    counts, labels = data.X.toarray(), data.obs["label"].to_numpy()
    counts[labels == labels[0], :5], counts[labels != labels[0], :5] = np.arange(5) + 1, 0
    counts[::7, :5] = 0

    def scores(values, to_scale):
        def imputer(matrix):
            return np.where(matrix.toarray() > 0, matrix.toarray(), to_scale(np.linspace(0.01, 0.2, 300)))

        return [
            metrics.masking(values, imputer, repeats=1)["masked_rmse"][0],
            metrics.two_part_test(values, labels)["statistic"].to_numpy(),
            abs(metrics.principal_components(values, 2)),
        ], metrics.neighbor_average(values).toarray()

    (of_counts, average), (of_roots, average_root) = scores(counts, np.asarray), scores(np.sqrt(counts), np.sqrt)
    for expected, found in zip(of_counts, of_roots, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-2)
    np.testing.assert_allclose(average_root**2, average, rtol=1e-3)


@pytest.mark.parametrize("to_scale", [np.asarray, np.sqrt, np.log1p, lambda x: np.log10(1 + x)])
def test_a_zero_counts_as_filled_from_the_same_level_on_any_scale(to_scale):
    counts = np.random.default_rng(0).poisson(1.5, (60, 200)).astype(float)
    counts[:30, :10] = 0
    imputed = np.where(counts > 0, counts, np.where(np.arange(60) < 30, 0.05, 0.1)[:, None])
    found = metrics.marker_zeros(to_scale(counts), to_scale(imputed), np.arange(60) < 30)
    assert found == {"dropouts_filled": 1, "true_zeros_filled": 0}
