"""Rows are the same, and passes over them give the same bits, wherever the matrix is kept."""

import os
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import anndata
import numpy as np
import psutil
import pytest

import cellgaps as cg
from cellgaps.data.rows import InMemory
from cellgaps.io.inputs import as_expression
from cellgaps.io.on_disk import OnDisk
from cellgaps.options import RunOptions
from cellgaps.running.execution import Execution

FORMS = ["csr.h5ad", "csc.h5ad", "dense.h5ad", "csr.zarr", "csc.zarr", "dense.zarr"]
FORMS += ["csr.h5ad backed", "dense.h5ad backed", "csr.zarr lazy", "csc.zarr lazy"]
WEIGHTS = np.random.default_rng(0).random(300, np.float32)


def same(matrix, other):
    return matrix.shape == other.shape and (matrix != other).nnz == 0


def weighted_sums():
    """Sums in single precision, whose last bits show the order of addition. Workers cannot import this module."""
    return lambda _job, block, weights: ((block @ np.ones(block.shape[1]),), (block.T @ weights,))


def one_pass(data, **running):
    with Execution(**running) as execution:
        shards = execution.shards(as_expression(data).rows)
        [totals], [sums] = shards.reduce(weighted_sums(), "", WEIGHTS)
        return (
            totals.tobytes(),
            sums.tobytes(),
            shards.fingerprint(),
            shards.take(np.arange(5, 300, 7), "").data.tobytes(),
        )


@pytest.mark.parametrize("form", FORMS)
def test_rows_that_do_not_fit_stay_where_they_are(form, stored, counts, nothing_fits):
    expression, held = as_expression(stored(form)), as_expression(counts)
    rows, cells = expression.rows, np.r_[3, 50:95, 299]
    assert not isinstance(rows.source, InMemory)
    assert all(same(block, counts.X[span.start : span.stop]) for span, block in zip(rows.spans(), rows, strict=True))
    assert same(rows.take(cells), counts.X[cells])
    assert same(rows.sample(20), held.rows.sample(20))
    assert same(rows.of_genes(np.arange(200) < 9).whole(), counts.X[:, :9])
    assert (expression.scale, list(expression.cell_names)) == (held.scale, list(counts.obs_names))
    assert one_pass(stored(form)) == one_pass(counts)


def test_a_pass_gives_the_right_values(counts, small_blocks):
    totals, sums, *_ = one_pass(counts)
    np.testing.assert_array_equal(np.frombuffer(totals), counts.X.toarray().sum(1))
    np.testing.assert_allclose(np.frombuffer(sums, np.float32), WEIGHTS @ counts.X.toarray(), rtol=1e-5)


def test_layers_and_raw_stay_on_disk_too(stored, counts, nothing_fits):
    for layer, expected in (("truth", counts.layers["truth"]), ("raw", counts.X)):
        rows = as_expression(stored("csr.h5ad"), layer=layer).rows
        assert isinstance(rows.source, OnDisk)
        assert same(rows.whole(), expected)


@pytest.mark.parametrize("suffix", [".h5ad", ".zarr"])
@pytest.mark.parametrize("form", ["csc.h5ad", "dense.zarr"])
def test_an_output_keeps_the_layers_that_stayed_on_disk(form, suffix, stored, counts, nothing_fits, tmp_path):
    cg.impute_to_file(stored(form), tmp_path / f"out{suffix}", seed=0)
    found = (anndata.read_h5ad if suffix == ".h5ad" else anndata.read_zarr)(tmp_path / f"out{suffix}")
    assert same(found.X, cg.impute(counts, seed=0).matrix)
    assert same(found.layers["truth"], counts.layers["truth"])
    assert not (found.raw.X != counts.X).sum()


@pytest.mark.parametrize(("cell", "place"), [(0, "cell 1, gene 8"), (250, "cell 251, gene 8")])
def test_a_bad_value_on_disk_is_named(counts, nothing_fits, tmp_path, cell, place):
    values = counts.X.toarray()
    values[cell, 7] = -1
    cg.write(anndata.AnnData(values), tmp_path / "bad.h5ad")
    with pytest.raises(cg.InputError, match=f"{place} is negative"):
        one_pass(tmp_path / "bad.h5ad")


def test_max_memory_decides_what_is_held(stored, monkeypatch):
    monkeypatch.setattr("cellgaps.io.large.COPIES_TO_WORK", 1000)  # so that the counts need about 1 GB
    for extra, kind in ((10**8, OnDisk), (4 * 10**9, InMemory)):
        with Execution(max_memory=psutil.Process().memory_info().rss + extra):
            assert isinstance(as_expression(stored("csr.h5ad")).rows.source, kind)
    with pytest.raises(cg.InputError, match=r"max_memory \(100 MB\) leaves"):
        cg.impute(stored("csr.h5ad"), max_memory="100MB")


def test_sizes_are_read_as_people_write_them():
    sizes = {"2GB": 2 * 10**9, "1.5 gib": 3 * 2**29, "2G": 2**31, "500mb": 5 * 10**8, 2e9: 2 * 10**9, 2**30: 2**30}
    assert {text: RunOptions(max_memory=text).max_memory for text in sizes} == sizes
    for wrong in (2, "2", "much", "-1GB", True):
        with pytest.raises(cg.InputError, match="such as '2GB'"):
            RunOptions(max_memory=wrong)


def test_threads_read_the_file_themselves(stored, counts, nothing_fits):
    with ThreadPoolExecutor(2) as pool:
        assert one_pass(stored("csr.h5ad"), executor=pool) == one_pass(counts, executor=pool) == one_pass(counts)


def test_a_file_that_has_changed_is_not_read(counts, nothing_fits, tmp_path):
    cg.write(counts, tmp_path / "a.h5ad")
    sent = pickle.dumps(as_expression(tmp_path / "a.h5ad").rows.source)
    assert len(sent) < 1000
    assert pickle.loads(sent).is_reachable()
    cg.write(counts[:100], tmp_path / "a.h5ad")
    assert not pickle.loads(sent).is_reachable()


@pytest.mark.parametrize("form", ["csr.h5ad", "dense.zarr", "csr.zarr lazy", "csc.h5ad"])
def test_dask_gives_the_local_bits(client, form, stored, counts, small_blocks):
    assert one_pass(stored(form), executor=client) == one_pass(counts)


def test_workers_keep_their_rows_and_a_dead_one_is_replaced(client, stored, counts, small_blocks, monkeypatch):
    expected = one_pass(counts)[1]
    monkeypatch.delattr(OnDisk, "lengths")
    with Execution(executor=client) as execution:
        shards = execution.shards(as_expression(stored("csr.h5ad")).rows)
        monkeypatch.delattr(OnDisk, "read")  # in this process alone
        run = partial(shards.reduce, weighted_sums(), "", WEIGHTS)
        assert run()[1][0].tobytes() == expected
        kept = client.who_has(list(shards._kept.values()))
        assert sum(client.nbytes(list(kept)).values()) > 8 * counts.X.nnz
        [address, *_] = next(iter(kept.values()))
        victim = client.run(os.getpid, workers=[address])[address]
        assert victim in [child.pid for child in psutil.Process().children()]
        os.kill(victim, signal.SIGKILL)
        assert run()[1][0].tobytes() == expected
