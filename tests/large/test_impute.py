"""An imputation has the same bits in memory, from a file and on Dask."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import anndata
import numpy as np
import psutil
import pytest

import cellgaps as cg
from cellgaps.data.rows import RowBlocks
from cellgaps.io import stores
from cellgaps.jobs import stream
from cellgaps.running import parts, tasks
from cellgaps.running.checkpoint import Checkpoint
from cellgaps.running.row_file import RowFile
from cellgaps.sclrtc.problem import Problem

BATCHES = {"batch_key": np.arange(300) % 3}


@pytest.fixture(autouse=True)
def as_an_atlas(monkeypatch, nothing_fits):
    """Nothing may load the whole matrix."""
    monkeypatch.setattr("cellgaps.sclrtc.prepare.SAMPLE", 200)
    monkeypatch.setattr("cellgaps.sclrtc.prepare._CELLS_AT_ONCE", 70)
    whole = RowBlocks.whole
    monkeypatch.setattr(RowBlocks, "whole", lambda rows: whole(rows) if rows.is_in_memory else pytest.fail("loaded"))


@pytest.fixture
def check(tmp_path):
    def against_memory(source, data, name="out.h5ad", running=None, **options):
        cells = cg.impute_to_file(source, tmp_path / name, seed=0, **options, **running or {})
        expected = cg.impute(data, seed=0, **options)
        found = (anndata.read_zarr if name.endswith(".zarr") else anndata.read_h5ad)(tmp_path / name)
        assert cells.equals(expected.cells)
        assert found.X.dtype == expected.matrix.dtype
        assert (expected.matrix != found.X).nnz == (found.layers["imputation_filled"] != expected.filled).nnz == 0
        assert expected.sd is None or (found.layers["imputation_sd"] != expected.sd).nnz == 0
        assert (found.X.astype("f4") != cg.read(tmp_path / name).X).nnz == 0
        assert not list(tmp_path.glob(".*"))

    return against_memory


@pytest.mark.parametrize("options", [{}, BATCHES, {"preset": "denoise", "sd": True}, {"preset": "paper", **BATCHES}])
def test_from_a_file(check, stored, counts, options):
    check(stored("csr.h5ad"), counts, **options)


def test_from_wide_logarithms_with_empty_cells(check, counts, tmp_path):
    values = counts.X.toarray().astype(np.float64)
    values = np.log1p(values / values.sum(axis=1, keepdims=True) * 1e4)
    values[40:100] = 0
    cg.write(values, tmp_path / "logged.zarr")
    check(tmp_path / "logged.zarr", values)


def test_a_checkpoint_from_memory_resumes_from_the_file_on_threads(check, stored, counts, tmp_path, monkeypatch):
    with ThreadPoolExecutor(2) as pool:
        cg.impute(counts, seed=0, checkpoint=tmp_path / "run", executor=pool)
        journal = tmp_path / "run.cells"
        journal.write_bytes(journal.read_bytes()[: journal.stat().st_size // 2])
        starts, append = [], Checkpoint.append
        monkeypatch.setattr(Checkpoint, "append", lambda *given: (starts.append(given[1].start), append(*given)))
        check(stored("csr.zarr"), counts, running={"checkpoint": tmp_path / "run", "executor": pool})
    assert 100 < starts[0] < 200


@pytest.mark.parametrize("options", [BATCHES, {"preset": "denoise", "sd": True, "batch_key": np.arange(300) < 150}])
def test_workers_read_and_write_their_own_rows(check, client, stored, counts, monkeypatch, options):
    monkeypatch.setattr(stores, "CHUNK", 1000)
    monkeypatch.setattr(stores, "MAX_NARROW_INDEX", 20_000)
    monkeypatch.setattr(parts, "ENTRIES_PER_TASK", 7000)
    monkeypatch.delattr(RowFile, "read")  # in this process alone
    monkeypatch.delattr(stream, "_Writer")
    check(stored("csr.h5ad"), counts, "out.zarr", {"executor": client}, **options)


def test_workers_without_the_callers_files_are_sent_rows(check, client, stored, counts, monkeypatch):
    monkeypatch.setattr(tasks.Workers, "ask", lambda *_: False)
    check(stored("csr.h5ad"), counts, "out.zarr", {"executor": client})


@pytest.mark.parametrize("name", ["out.h5ad", "out.zarr"])
def test_killing_a_worker_changes_no_bit(check, client, stored, counts, monkeypatch, name):
    client.wait_for_workers(2)
    victims = [min(client.run(os.getpid).values())]
    assert victims[0] in [child.pid for child in psutil.Process().children()]

    def kill_midway(problem, start):
        for number, task in enumerate(make_tasks(problem, start)):
            if number == 3:
                os.kill(victims.pop(), signal.SIGKILL)
            yield task

    make_tasks = Problem.tasks
    monkeypatch.setattr("cellgaps.sclrtc.problem.PARTS_PER_TASK", 1)
    monkeypatch.setattr(Problem, "tasks", kill_midway)
    monkeypatch.setattr(tasks, "_DASK_BYTES", 1)  # so that the first tasks are under way before the others are made
    monkeypatch.setattr(tasks, "_TASKS_PER_SLOT", 1)
    check(stored("csr.h5ad"), counts, name, {"executor": client})
    assert not victims
