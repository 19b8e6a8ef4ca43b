"""The promises of `impute`, whatever the preset."""

import pickle
from itertools import pairwise

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import cellgaps as cg
from cellgaps import _native
from cellgaps.jobs.imputing import ImputeJob
from cellgaps.running.execution import Execution
from cellgaps.sclrtc.problem import complete_cells
from cellgaps.sclrtc.rows import RowBuffer

PRESETS = ["default", "paper", "denoise"]


@pytest.mark.parametrize("preset", PRESETS)
def test_the_bits_do_not_depend_on_the_threads(data, same, preset):
    first, *others = (cg.impute(data[:, :120], preset=preset, seed=3, threads=threads) for threads in (1, 2, 7))
    assert all(same(first.matrix, other.matrix) and first.cells.equals(other.cells) for other in others)


def test_a_drawn_seed_repeats_the_run(data, same):
    first = cg.impute(data)
    assert same(first.matrix, cg.impute(data, seed=first.seed).matrix)


@pytest.mark.parametrize("cuts", [(0, 300), (0, 1, 2, 150, 300)])
def test_pickled_parts_give_the_bits_of_the_whole(data, same, cuts):
    data.X = sp.csr_matrix(data.X.multiply(np.arange(300)[:, None] != 1), dtype=np.float32)
    options = {"seed": 0, "batch_key": np.arange(300) < 10}
    problem, blocks = ImputeJob(Execution(seed=0), data, **options).problem(), RowBuffer()
    for start, stop in pairwise(cuts):
        blocks.append(complete_cells(pickle.loads(pickle.dumps(problem.part(start, stop))), _native.Job(2, int)))
    assert same(blocks.joined().to_matrix(400), cg.impute(data, **options).matrix)
    assert len(problem.part(50, 51).cells.sizes) == 30


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_observed_values_come_back_bit_for_bit(data, preset, dtype):
    values = (data.X[:80].toarray() * np.random.default_rng(0).uniform(20, 30, (80, 400))).astype(dtype)
    values[0, :3] = 1e-45, 1e-300 if dtype == np.float64 else 1e-40, 1e30
    given = values.copy()
    result = cg.impute(given, preset=preset, seed=0)
    assert result.matrix.dtype == dtype
    assert np.array_equal(result.matrix.toarray()[values > 0], values[values > 0])
    assert np.array_equal(result.filled.toarray(), (result.matrix.toarray() > 0) & (values == 0))
    assert np.array_equal(result.cells["filled"], result.filled.getnnz(axis=1))
    assert result.cells["filled"].min() > 0
    assert np.array_equal(given, values)


@pytest.mark.parametrize("base", [None, 2])
def test_logged_input_is_not_logged_twice(data, imputed, base):
    divisor = np.log(base or np.e)
    data.X, data.uns["log1p"] = data.X.log1p() / np.float32(divisor), {"base": base}
    result = cg.impute(data, seed=0)
    assert (result.scale, imputed.scale) == ("log", "linear")
    gap = result.matrix.toarray() * divisor - np.log1p(imputed.matrix.toarray())
    assert (np.abs(gap) > 1e-3).mean() < 1e-3


def test_counts_scaled_to_equal_totals_are_linear(data):
    assert cg.impute(sp.csr_matrix(data.X / data.X.sum(axis=1) * 30), seed=0).scale == "linear"


def test_small_counts_that_were_imputed_are_still_linear(data):
    once = cg.impute(data.X[:60].minimum(9), seed=0).to_anndata()
    assert cg.impute(once, seed=0).scale == "linear"


def check_batches_are_sealed(counts, batches, same, **options):
    """The first batch must come out as it does alone."""
    first = np.asarray(batches == batches[0])
    together = cg.impute(counts, batch_key=batches, seed=0, **options).matrix
    assert same(together[first], cg.impute(counts[first], seed=0, **options).matrix)
    assert not same(together[first], cg.impute(counts, seed=0, **options).matrix[first])


@pytest.mark.parametrize("preset", PRESETS)
def test_no_value_passes_between_batches(data, same, preset):
    check_batches_are_sealed(data.X[:120, :150], np.arange(120) % 3, same, preset=preset)


def test_no_stimulated_cell_reaches_a_control_cell(shared, same):
    data = cg.read(shared / "data" / "kang_ifnb_2800.h5ad")
    assert data.obs["condition"].iloc[0] == "CTRL"
    check_batches_are_sealed(data.X, data.obs["condition"].to_numpy(), same)


@pytest.mark.parametrize("preset", ["default", "denoise"])
def test_only_the_chosen_genes_change(data, same, preset):
    data.X = data.X.astype(np.float64) * 1.1
    chosen = np.arange(400) % 7 == 0
    some, every = (
        cg.impute(data, preset=preset, genes=genes, seed=0).matrix for genes in (list(data.var_names[chosen]), None)
    )
    assert same(some[:, chosen], every[:, chosen])
    assert same(some[:, ~chosen], data.X[:, ~chosen])


def test_a_layer_is_read_and_a_key_is_written(data, imputed, same):
    data.layers["counts"], data.X = data.X, data.layers["truth"]
    cg.impute(data, layer="counts", key_added="out", seed=0)
    assert same(data.layers["out"], imputed.matrix)
    assert same(data.layers["out_filled"], imputed.filled)
    assert data.obs["out_steps"].tolist() == imputed.cells["steps"].to_list()
    assert data.obs["out_converged"].all()
    assert same(data.X, data.layers["truth"])


def test_cells_that_did_not_converge_are_counted(data):
    with pytest.warns(cg.ConvergenceWarning, match="of 300 cells did not converge in 1 steps") as warned:
        cells = cg.impute(data, max_steps=1, tolerance=1e-6).cells.filter(left_alone=False)
    assert str(warned[0].message).startswith(f"{len(cells)} of")
    assert not cells["converged"].any()
    assert (cells["steps"] == 1).all()


def awkward(counts):
    return {
        "empty cells and genes": np.pad(counts, 2),
        "twins": np.repeat(counts[:3], 20, axis=0),
        "one cell, repeated": np.repeat(counts[:1], 40, axis=0),
        "constant genes": np.c_[counts, np.full((len(counts), 5), 7)],
        "constant cells": np.ones((40, 9)),
        "tiny values": counts * 1e-45,
        "some tiny values": np.where(counts == 1, 1e-45, counts),
        "huge values": counts / counts.max() * 3e38,
        "one cell": counts[:1],
        "two cells": counts[:2],
        "few cells": counts[:9],
        "one gene": counts.max(axis=1, keepdims=True) * (np.arange(len(counts))[:, None] % 2),
    }


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("case", awkward(np.ones((3, 3))))
def test_awkward_matrices_give_finite_results_in_place(simulated, case, preset):
    counts = awkward(simulated.X[:40, :80].toarray())[case].astype(np.float32)
    result = cg.impute(counts, preset=preset, scale="linear", seed=0)
    found = result.matrix.toarray()
    assert found.shape == counts.shape
    assert np.isfinite(found).all()
    assert not found[~counts.any(axis=1)].any()
    assert not found[:, ~counts.any(axis=0)].any()
    assert preset == "denoise" or np.array_equal(found[counts > 0], counts[counts > 0])


@pytest.mark.filterwarnings("ignore::cellgaps.ConvergenceWarning")
@given(
    arrays(
        np.float32,
        array_shapes(min_dims=2, max_dims=2, max_side=40),
        elements=st.sampled_from([0, 0, 1, 2, 2**-140, 2**-19, 2**100]),
    ).filter(np.any),
    st.sampled_from(PRESETS),
    st.integers(1, 3),
)
def test_any_matrix_in_any_batches_gives_positive_finite_values(counts, preset, n_batches):
    batches = np.arange(len(counts)) % n_batches
    values = cg.impute(counts, preset=preset, scale="linear", batch_key=batches, seed=0, threads=1).matrix.data
    assert ((values > 0) & (values < np.inf)).all()


@pytest.mark.parametrize(
    "option",
    [
        *({"k": 4}, {"p": 4}, {"neighbors": "correlation"}, {"min_detection": 0.5}, {"min_chance": 0.5}),
        *({"zeros": "all"}, {"tucker_threshold": 0.2}, {"replace_observed": True}, {"alpha": (1, 1, 1)}),
        *({"solver": "admm"}, {"rho": 0.01}, {"tolerance": 1e-3}, {"seed": 1}, {"scale": "log"}),
    ],
    ids=str,
)
def test_every_option_acts(data, same, option):
    counts = data.X[:70].minimum(40)
    assert not same(cg.impute(counts, **{"seed": 0} | option).matrix, cg.impute(counts, seed=0).matrix)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preset": "best"}, "preset must be one of"),
        ({"k": 0}, "k must be a whole number"),
        ({"k": 1, "p": 1}, "k x p must be from 2"),
        ({"k": 20, "p": 20}, "k x p must be from 2"),
        ({"alpha": (1, 2)}, "three weights"),
        ({"alpha": (0, 0, 0)}, "a weight above zero"),
        ({"rho": 1, "solver": "reweighted"}, "rho belongs to"),
        ({"sd": True}, "sd needs preset"),
        ({"preset": "denoise", "solver": "admm"}, "solver would do nothing"),
        ({"preset": "paper", "replace_observed": True}, "cannot be used with"),
        ({"preset": "paper", "min_chance": 0.1}, "min_chance would do nothing"),
        ({"tolerance": float("nan")}, "tolerance must be a number"),
        ({"scale": "log"}, "no logarithm of expression"),
        ({"batch_key": "donor"}, "donor"),
        ({"genes": ["nonesuch"]}, "genes"),
        ({"layer": "truth", "key_added": "truth"}, "would overwrite the input"),
    ],
)
def test_impossible_options_are_refused(data, options, message):
    with pytest.raises(cg.InputError, match=message):
        cg.impute(data, **options)


@pytest.mark.parametrize("preset", ["default", "denoise"])
def test_empty_droplets_are_left_alone_and_change_no_cell(preset):
    counts = cg.simulate(120, 300, seed=0).X.toarray()
    soup = np.random.default_rng(0).poisson(3 * counts.sum(axis=0) / counts.sum(), (600, 300)).astype(np.float32)
    clean, found = (cg.impute(each, preset=preset, seed=0) for each in (counts, np.vstack([counts, soup])))
    np.testing.assert_array_equal(found.matrix.toarray(), np.vstack([clean.matrix.toarray(), soup]))
    assert found.cells["left_alone"][120:].all()
