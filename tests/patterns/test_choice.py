from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp
from polars.testing import assert_frame_equal

import cellgaps as cg
from cellgaps.cli import main
from cellgaps.cogaps.counts.held_out import HeldOutCells
from cellgaps.cogaps.models.normal import NormalProblem, held_out_entries
from cellgaps.patterns.choice import RULES, apply_rule

FILTERED = pytest.mark.filterwarnings("ignore::cellgaps.ConvergenceWarning")


def planted(rank, seed):
    random = np.random.default_rng(seed)
    cells, genes = (random.gamma(2, 1, (n, rank)) * (random.random((n, rank)) < 0.5) for n in (100, 120))
    return (cells @ genes.T) * random.lognormal(0, 0.1, (100, 120))


@FILTERED
@pytest.mark.parametrize(
    ("rank", "candidates"), [(1, [1, 2, 3]), (3, [1, 2, 3, 4, 25]), (5, [4, 5, 6]), (9, [8, 9, 10])]
)
def test_planted_ranks_are_found(rank, candidates):
    choice = cg.choose_n_patterns(
        planted(rank, rank), candidates, transform="none", n_chains=2, n_iterations=1000, seed=0
    )
    assert choice.best == rank
    assert choice.table["n_patterns"].to_list() == candidates
    if candidates[-1] > 3 * rank:
        assert choice.table["stability"][-1] < 0.8 < choice.table["stability"][0]


@pytest.mark.parametrize("has_sigma", [False, True])
def test_held_out_entries_are_hidden_and_nothing_else_changes(has_sigma):
    values = planted(2, 0).astype(np.float32)
    problem, sigma = NormalProblem(sp.csr_matrix(values)), np.maximum(0.1 * values, 0.1)
    if has_sigma:
        sigma[:, ::2], sigma[:, 1] = 2, np.inf
        problem = problem.with_uncertainty(sp.csr_matrix(sigma))
    places = held_out_entries(values.shape, 0)
    assert len(set(zip(*places, strict=True))) == values.size // 20
    blank = SimpleNamespace(cell_mean=np.zeros((100, 1)), gene_mean=np.zeros((120, 1)))
    emphasis = sigma[places].astype(float) ** -2 if has_sigma else np.ones(len(places[0]))
    errors = emphasis * (values[places] - np.average(values[places], weights=emphasis)) ** 2
    np.testing.assert_allclose(problem.hold_out(0).errors(blank), errors, rtol=1e-3, atol=1e-6)

    hidden, weights = problem.hold_out(0).training, np.full(values.shape, 100.0)
    entries = hidden.matrix.tocoo()
    weights[entries.row, entries.col], sigma[places] = hidden.weights, np.inf
    np.testing.assert_allclose(weights, sigma**-2, rtol=1e-5)


@pytest.mark.parametrize(
    ("errors", "se", "stability", "best", "note"),
    [
        ([2, 1.01, 1], 0, [1, 1, 1], 3, "lowest among such (at K = 4)"),
        ([2, 1.1, 1], 0, [1, 1, 1], 4, "may support more"),
        ([2, 1.1, 1], 0.2, [1, 1, 1], 3, "K = 3 is"),
        ([1, 1.1, 1.2], 0, [1, 1, 1], 2, "fewer may do"),
        ([2, 1.5, 1], 0, [1, 1, -0.1], 3, "(at K = 3)"),
        ([2, 1.01, 1], 0, [1, 0.6, 0.9], 4, "K = 4 is"),
        ([2, 1.01, 1], 0, [1, None, None], 2, "K = 2 is"),
        ([2, 1.5, 1], 0, [0.2, 0.7, 0], 2, "a mere guess"),
    ],
)
def test_the_rule(errors, se, stability, best, note):
    columns = {"error": np.array(errors, float), "excess_se": float(se), "min_stability": np.array(stability, float)}
    found, rule = apply_rule(pl.DataFrame({"n_patterns": [2, 3, 4], **columns}, nan_to_null=True), 3, RULES["cogaps"])
    assert found == best
    assert note in rule


@pytest.mark.parametrize(("rank", "seed"), [(3, 0), (5, 2)])
def test_planted_ranks_are_found_in_counts_with_chains_only_where_they_matter(rank, seed):
    choice = cg.choose_n_patterns(cg.simulate(300, 200, n_patterns=rank, seed=seed), range(1, 9), seed=seed)
    chains = dict(choice.table["n_patterns", "n_chains"].rows())
    assert choice.best == rank
    assert choice.table.filter(n_patterns=rank)["min_stability"].item() > 0.9
    assert (chains[1], chains[rank - 1], chains[rank], chains[rank + 1], chains[8]) == (1, 5, 5, 5, 1)


def test_folds_test_every_cell_once():
    counts = sp.csr_matrix(np.ones((50, 6)))
    folds = [HeldOutCells.split(counts, fold) for fold in range(5)]
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(50))
    assert all(sorted([*training, *test]) == list(range(50)) for training, test in folds)


def test_noise_has_one_pattern_and_a_choice_without_it_is_warned_of():
    noise = np.random.default_rng(0).poisson(1, (200, 200))
    assert cg.choose_n_patterns(noise, [1, 2, 3], seed=0).best == 1
    with pytest.warns(cg.ConvergenceWarning, match="mere guess"):
        assert cg.choose_n_patterns(noise, [3, 4], seed=0).best == 3


def test_auto_in_python_does_not_count_batches_as_patterns():
    data, random = cg.simulate(400, 300, n_patterns=3, seed=0), np.random.default_rng(0)
    batch = np.arange(400) % 2
    counts = random.binomial(data.X.toarray().astype(int), random.uniform(0.2, 1, (2, 300))[batch])
    fit = cg.factorize(counts, "auto", candidates=range(3, 6), batch_key=batch, seed=0)
    assert (fit.n_patterns, fit.choice.best, fit.batch_names) == (3, 3, ("0", "1"))
    assert cg.choose_n_patterns(counts, range(3, 6), seed=0).best > 3


def test_a_seed_repeats_a_sweep_and_short_chains_are_warned_of(counts):
    with pytest.warns(cg.ConvergenceWarning, match="had not settled"):
        first = cg.choose_n_patterns(counts, [3, 2], model="cogaps", n_iterations=20, n_chains=1, threads=1)
    with pytest.warns(cg.ConvergenceWarning, match="had not settled"):
        again = cg.choose_n_patterns(
            counts, [2, 3], model="cogaps", n_iterations=20, n_chains=1, threads=2, seed=first.seed
        )
    assert_frame_equal(first.table, again.table, check_exact=True)


def test_a_chain_that_still_falls_steeply_has_not_settled(counts):
    with pytest.warns(cg.ConvergenceWarning, match="had not settled"):
        cg.choose_n_patterns(counts, [3], model="cogaps", n_iterations=80, seed=0)
    assert cg.choose_n_patterns(counts, [3], model="cogaps", seed=0).table["settled"].item()


@pytest.mark.parametrize("candidates", [5, [], [0, 1], [2.5], range(1, 10**12)])
def test_bad_candidates(counts, candidates):
    with pytest.raises(cg.InputError, match="candidate"):
        cg.choose_n_patterns(counts, candidates)


@FILTERED
def test_auto_on_the_command_line(tmp_path, capsys):
    cg.write(planted(2, 0), tmp_path / "in.h5ad")
    command = ["factorize", str(tmp_path / "in.h5ad"), "-o", str(tmp_path / "fit.h5ad"), "--transform", "none"]
    assert main([*command, "-k", "auto", "--candidates", "1-3", "--sweep-iterations", "600", "--seed", "0"]) == 0
    fit = cg.load(tmp_path / "fit.h5ad")
    assert (fit.n_patterns, fit.choice.best, len(fit.choice.table)) == (2, 2, 3)
    printed = capsys.readouterr().out
    assert fit.choice.rule in printed
    assert fit.diagnostics.verdict in printed
    assert main([*command, "-k", "2", "--candidates", "1-3"]) == 2
    assert main([*command, "-k", "auto", "-n", "1"]) == 2
