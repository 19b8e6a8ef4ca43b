"""An imputation has the same bits in memory, from a file and on Dask."""

import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import anndata
import numpy as np
import psutil
import pytest
import scipy.sparse as sp

import cellgaps as cg
from cellgaps import _native
from cellgaps.data.rows import RowBlocks
from cellgaps.io import stores
from cellgaps.jobs import stream
from cellgaps.running import parts, tasks
from cellgaps.running.checkpoint import Checkpoint
from cellgaps.sclrtc.completing import Finished, read_rows

BATCHES = {"batch_key": np.arange(300) % 3}


@pytest.fixture(autouse=True)
def as_an_atlas(monkeypatch, nothing_fits):
    """Nothing may load the whole matrix."""
    monkeypatch.setattr("cellgaps.sclrtc.prepare.SAMPLE", 200)
    monkeypatch.setattr("cellgaps.sclrtc.prepare._VALUES_AT_ONCE", 3000)
    monkeypatch.setattr("cellgaps.sclrtc.prepare.CELLS_PER_TASK", 70)
    monkeypatch.setattr("cellgaps.sclrtc.search.CELLS_PER_TASK", 256)
    monkeypatch.setattr("cellgaps.sclrtc.completing.PARTS_PER_TASK", 3)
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
    monkeypatch.setattr(parts, "PARTS_PER_TASK", 2)
    monkeypatch.delattr(_native, "impute_from_file")  # in this process alone
    monkeypatch.delattr(stream, "_Writer")
    check(stored("csr.h5ad"), counts, "out.zarr", {"executor": client}, **options)


def test_workers_share_the_search_of_one_batch(check, client, stored, counts, monkeypatch):
    monkeypatch.setattr("cellgaps.sclrtc.search.FEWEST_SCANNED", 250)
    monkeypatch.setattr("cellgaps.sclrtc.search.MOST_SCANNED", 250)
    expected = cg.impute(counts, seed=0)
    for step in ("project_on_axes", "find_homes", "impute_cells", "impute_from_file"):
        monkeypatch.delattr(_native, step)  # in this process alone
    search = _native.search_lists  # Only the sample's neighbours may be found here.
    monkeypatch.setattr(_native, "search_lists", lambda *given: given[1].sizes.sum() == 200 and search(*given))
    for data in (counts, stored("csr.h5ad")):
        assert (cg.impute(data, seed=0, executor=client).matrix != expected.matrix).nnz == 0


@pytest.mark.parametrize("resumed_on", ["dask", "nothing"])
def test_workers_keep_their_parts_for_a_checkpoint(check, client, stored, counts, tmp_path, monkeypatch, resumed_on):
    running, folder = {"executor": client, "checkpoint": tmp_path / "run"}, tmp_path / "run.parts"
    check(stored("csr.h5ad"), counts, "out.zarr", running)
    assert 10 * (tmp_path / "run.cells").stat().st_size < sum(file.stat().st_size for file in folder.iterdir())
    with (tmp_path / "run.cells").open("rb") as journal:
        names = [name.decode("utf-32-le") for name in re.findall(rb"(?:[0-9a-f]\0{3}){32}(?=\.)", journal.read())]
    assert len(names) > 3
    (folder / f"{names[2]}.npz").write_bytes(b"torn")
    starts, append = [], Checkpoint.append
    monkeypatch.setattr(Checkpoint, "append", lambda *given: (starts.append(given[1].start), append(*given)))
    check(stored("csr.h5ad"), counts, "out.zarr", running | ({} if resumed_on == "dask" else {"executor": None}))
    assert starts[0] == sum(len(read_rows(folder / f"{name}.npz").lengths) for name in names[:2])
    assert {file.stem for file in folder.iterdir()} & set(names) == set(names[:2])


def test_genes_and_counts_past_two_bytes(check, counts, tmp_path):
    wide = sp.hstack([sp.csr_matrix((300, 2**16), dtype=np.float32), counts.X], format="csr")
    for number, values in enumerate([wide, wide * 2**13]):
        cg.write(values, tmp_path / f"{number}.h5ad")
        check(tmp_path / f"{number}.h5ad", values)


def test_workers_without_the_callers_files_are_sent_rows(check, client, stored, counts, monkeypatch):
    monkeypatch.setattr(tasks.Workers, "ask", lambda *_: False)
    check(stored("csr.h5ad"), counts, "out.zarr", {"executor": client})


@pytest.mark.parametrize("name", ["out.h5ad", "out.zarr"])
def test_killing_a_worker_changes_no_bit(check, client, stored, counts, monkeypatch, name):
    client.wait_for_workers(2)
    victims = [min(client.run(os.getpid).values())]
    assert victims[0] in [child.pid for child in psutil.Process().children()]

    def kill_at_the_first_block(*arguments):
        if victims:
            os.kill(victims.pop(), signal.SIGKILL)
        return rows(*arguments)

    rows = Finished.filed if name == "out.zarr" else Finished.taken
    monkeypatch.setattr(Finished, rows.__name__, kill_at_the_first_block)
    monkeypatch.setattr(tasks, "_DASK_BYTES", 1)  # so that the first tasks are under way before the others are made
    monkeypatch.setattr(tasks, "_TASKS_PER_SLOT", 1)
    check(stored("csr.h5ad"), counts, name, {"executor": client})
    assert not victims
