"""One fit of the published model, with its cells on Dask's workers, has the bits of a fit in memory."""

import os
import signal
from itertools import count

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

import cellgaps as cg
from cellgaps.cogaps import sharded
from cellgaps.cogaps.models import normal
from cellgaps.data.rows import RowBlocks

pytestmark = pytest.mark.filterwarnings("ignore::cellgaps.ConvergenceWarning")

QUICK = {"model": "cogaps", "n_iterations": 24, "sweeps_per_turn": 6, "seed": 2}
N_ROUNDS = 8


@pytest.fixture(autouse=True)
def reports(monkeypatch, small_blocks):
    """Makes 300 cells three shards. Returns a list that gets the sizes of each batch of messages from them."""
    monkeypatch.setattr(normal, "_CELLS_PER_SQUARED_SHARD", 16)
    sizes, in_order = [], sharded._in_order

    def noted(futures):
        messages = list(in_order(futures))
        sizes.append(list(map(len, messages)))
        return messages

    monkeypatch.setattr(sharded, "_in_order", noted)
    return sizes


def before_batch(monkeypatch, number, act):
    """Acts once, while the workers are making that batch of messages."""
    numbers, in_order = count(), sharded._in_order

    def acting(futures):
        if next(numbers) == number:
            act()
        return in_order(futures)

    monkeypatch.setattr(sharded, "_in_order", acting)


def assert_same(fit, other):
    for name in ("cell_mean", "cell_sd", "gene_mean", "gene_sd", "top_share", "misfit"):
        assert_array_equal(getattr(fit, name), getattr(other, name))
    np.testing.assert_equal(fit.snapshots, other.snapshots)
    assert fit.trace.equals(other.trace)
    assert fit.given == other.given


@pytest.mark.parametrize(
    "options",
    [
        {"n_snapshots": 2},
        {"uncertainty": 0.5},
        {"uncertainty": np.random.default_rng(0).uniform(0.2, 2, (300, 200))},
        {"fixed_genes": np.random.default_rng(0).random((200, 3))},
        {"fixed_cells": np.random.default_rng(0).random((300, 3))},
    ],
    ids=["snapshots", "one sigma", "sigmas", "fixed genes", "fixed cells"],
)
def test_a_matrix_in_memory_is_sharded(client, counts, reports, options):
    assert_same(cg.factorize(counts, 3, **QUICK | options, executor=client), cg.factorize(counts, 3, **QUICK | options))
    assert len(reports) > N_ROUNDS
    assert {len(batch) for batch in reports} == {3}


@pytest.mark.parametrize("form", ["csr.h5ad", "csr.zarr lazy"])
def test_the_caller_never_holds_a_file_and_gets_only_gene_sums(client, counts, stored, reports, monkeypatch, form):
    options = QUICK | {"mask_var": np.arange(200) > 9}
    expected = cg.factorize(counts, 3, **options)
    monkeypatch.setattr(RowBlocks, "whole", lambda rows: pytest.fail("loaded"))
    assert_same(cg.factorize(stored(form), 3, **options, executor=client), expected)
    sums = 190 * (3 + 6) * 4  # Each gene has a vector and the triangle of a matrix.
    assert sums < np.max(reports[:-1]) < sums + 100


def test_chains_that_fill_the_cluster_are_not_sharded(client, counts, reports):
    cg.factorize(counts, 3, **QUICK, n_chains=2, executor=client)
    assert not reports


@pytest.mark.parametrize("resumes_on_dask", [False, True])
def test_a_checkpoint_resumes_with_or_without_workers(
    client, counts, stored, tmp_path, monkeypatch, reports, resumes_on_dask
):
    options = QUICK | {"checkpoint": tmp_path / "run"}
    before_batch(monkeypatch, 7, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        cg.factorize(stored("csr.h5ad"), 3, **options, executor=client)
    reports.clear()
    resumed = cg.factorize(counts, 3, **options, executor=client if resumes_on_dask else None)
    assert_same(resumed, cg.factorize(counts, 3, **QUICK))
    assert len(reports) == (5 if resumes_on_dask else 0)


def test_a_dead_workers_shards_are_rebuilt(client, counts, stored, monkeypatch):
    def kill_the_worker_that_holds_most():
        held = client.run(lambda dask_worker: (dask_worker.state.nbytes, os.getpid()))
        killed.append(max(held.values())[1])
        assert killed[0] in {child.pid for child in psutil.Process().children()}
        os.kill(killed[0], signal.SIGKILL)

    killed = []
    before_batch(monkeypatch, 7, kill_the_worker_that_holds_most)
    assert_same(cg.factorize(stored("csr.h5ad"), 3, **QUICK, executor=client), cg.factorize(counts, 3, **QUICK))
    assert killed


def test_data_that_are_all_zero_in_the_chosen_genes_are_refused_on_workers(client, counts, tmp_path):
    matrix = counts.X.multiply(np.arange(200) > 9).tocsr()
    cg.write(matrix, tmp_path / "data.h5ad")
    with pytest.raises(cg.InputError, match="nothing is left"):
        cg.factorize(tmp_path / "data.h5ad", 3, **QUICK, mask_var=np.arange(200) <= 9, executor=client)


def test_shards_double_as_the_cells_quadruple(monkeypatch):
    monkeypatch.undo()
    assert list(map(normal.shard_count, [1, 8191, 8192, 100_000, 5_000_000])) == [1, 1, 2, 4, 32]
