"""Full disks, signals, rival runs and odd drives lose nothing."""

import errno
import io
import os
import signal
import subprocess
import sys
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import cellgaps as cg
from cellgaps.cli import main
from cellgaps.io import hdf5, stores
from cellgaps.io.atomic import atomic_output
from cellgaps.running.execution import Execution
from cellgaps.running.journal import Journal

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="POSIX limits and signals")

FULL_DISK = """
import errno, numpy, os, resource, cellgaps as cg
data = cg.simulate(300, 600, n_patterns=3, seed=0)
fit, imputed = cg.factorize(data, 3, seed=0), cg.impute(data, seed=0)
formats = (".h5ad", ".zarr", ".csv", ".tsv.gz", ".parquet", ".mtx")
writes = [(imputed.save, "a" + suffix) for suffix in formats] + [(fit.save, "a.h5ad")]
writes += [(lambda path: cg.impute_to_file(data, path), "a" + suffix) for suffix in formats[:2]]
table = imputed.cells.sample(10**5, with_replacement=True)
writes += [(lambda path: cg.write_table(table, path), "a" + suffix) for suffix in formats[2:5]]
writes += [(lambda path: cg.simulate_to_file(path, 300, 600), "a.h5ad")]
wide = numpy.random.default_rng(0).random((100, 30_000), "f4")  # which Zarr writes as many chunks at once
writes += [(lambda path: cg.write(wide, path), "a.zarr")]
for limit in (100, 5000, 30_000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    for write, name in writes:
        try:
            write(name)
        except OSError as error:
            assert (error.errno, error.filename) == (errno.EFBIG, name), (limit, name, error)
        assert not os.listdir(), (limit, name, os.listdir())
resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
fit.save("fit.h5ad")
"""
HOLDING = """
import sys, time, pathlib, numpy
from cellgaps.io.atomic import atomic_output
from cellgaps.running.execution import Execution
with Execution(checkpoint="run", seed=7) as execution, atomic_output(pathlib.Path("out.csv")) as draft:
    execution.resume("test", {}, dict).save({"step": numpy.array(1)})
    draft.write_text("half")
    print(flush=True)
    time.sleep(600)
"""


def resumed_seed():
    with Execution(checkpoint="run") as execution:
        execution.resume("test", {}, dict)
        return execution.seed


def test_a_full_disk_is_an_os_error_that_leaves_no_draft_and_keeps_the_result():
    done = subprocess.run([sys.executable, "-c", FULL_DISK], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert cg.load("fit.h5ad").cell_mean.shape == (300, 3)


@pytest.mark.parametrize("number", [signal.SIGTERM, getattr(signal, "SIGKILL", None)])
def test_a_run_holds_its_checkpoint_and_draft_only_while_it_lives(number, files):
    with subprocess.Popen([sys.executable, "-c", HOLDING], stdout=subprocess.PIPE) as run:
        try:
            run.stdout.readline()
            with pytest.raises(cg.InputError, match="another run is using"):
                resumed_seed()
            with atomic_output(Path("out.csv")) as draft:
                draft.write_text("rival")
            assert b"half" in files().values()
        finally:
            run.send_signal(number)
    assert (b"half" in files().values()) == (number != signal.SIGTERM)
    assert resumed_seed() == 7
    with atomic_output(Path("out.csv")) as draft:
        draft.write_text("whole")
    assert set(files()) == {"run", "out.csv"}


def test_blocks_of_rival_runs_never_pass_for_other_cells():
    journal = Journal(Path("run.cells"), Path("run.parts"))
    assert not list(journal.replay("ours"))
    appended = [("ours", 0, 2), ("ours", 0, 3), ("other", 2, 4), ("ours", 2, 4), ("ours", 6, 8)]
    for place, (run, start, stop) in enumerate(appended):
        journal.append(run, range(start, stop), {"place": np.array(place)})
    assert [block["place"] for block in journal.replay("ours")] == [0, 3]
    journal.append("ours", range(4, 6), {"place": np.array(5)})
    assert [block["place"] for block in journal.replay("ours")] == [0, 3, 5]


def test_both_jobs_resume_with_or_without_the_seed(counts):
    for name, job in (("a", cg.impute), ("b", lambda data, **options: cg.factorize(data, 3, **options))):
        assert job(counts, seed=5, checkpoint=name).seed == job(counts, checkpoint=name).seed == 5
        drawn = job(counts, checkpoint=name + "2").seed
        assert job(counts, seed=drawn, checkpoint=name + "2").seed == drawn


def test_ctrl_c_while_writing_hdf5_leaves_no_draft_and_a_working_library(imputed, files, monkeypatch):
    write = hdf5._NeverFailing.write
    with monkeypatch.context() as patch:
        patch.setattr(hdf5._NeverFailing, "write", lambda *given: signal.raise_signal(signal.SIGINT) or write(*given))
        with pytest.raises(KeyboardInterrupt):
            imputed.save("a.h5ad")
    assert not files()
    imputed.save("a.h5ad")
    assert (cg.load("a.h5ad").matrix != imputed.matrix).nnz == 0


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP])
def test_a_drive_without_locks_or_permissions_fails_no_run(counts, imputed, files, monkeypatch, code):
    def refuse(*_, **__):
        raise OSError(code, os.strerror(code))

    for name in ("fcntl.flock", "os.chmod", "os.fchmod"):
        monkeypatch.setattr(name, refuse)
    for _ in range(2):
        cg.impute_to_file(counts, "out.h5ad", seed=0, checkpoint="run")
    assert (cg.load("out.h5ad").matrix != imputed.matrix).nnz == 0
    assert set(files()) == {"out.h5ad", "run", "run.cells"}


def test_output_that_is_not_utf8_fails_no_run(counts, monkeypatch):
    cg.write(counts, "in.h5ad")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(pipe := io.BytesIO(), "ascii", write_through=True))
    assert main(["factorize", "in.h5ad", "-k3", "--seed=0", "-o", "β.h5ad"]) == 0
    assert rb"\u03b2.h5ad" in pipe.getvalue()


@pytest.mark.parametrize("suffix", [".h5ad", ".zarr"])
def test_no_annotation_stops_a_save(counts, suffix):
    data, n = counts.copy(), counts.n_obs
    data.obs = data.obs.assign(
        date=pd.date_range("2020", periods=n, tz="UTC"),
        span=pd.to_timedelta(np.arange(n), "D"),
        bins=pd.cut(np.arange(n), 3),
        lists=[[1, 2]] * n,
        raw=[b"\xff"] * n,
        gaps=pd.array([1, None] * (n // 2)),
        nothing=None,
        half=np.ones(n, np.float16),
        long=np.ones(n, np.longdouble),
        phase=np.ones(n, complex),
    )
    data.obs[("two", "levels")], data.obs[".zattrs"], data.obs["zarr.json"], data.obs["a\\b"] = 1, 2, 3, 4
    data.obsm["records"] = np.zeros(n, [("TF1(+)", "f4"), ("name", "U3")])
    data.obsm["objects"], data.obsm["dates"] = np.full((n, 2), None), np.zeros((n, 2), "M8[s]")
    data.obsm["a/b"], data.obsp["coo"] = np.ones((n, 2)), sp.csr_matrix((n, n), dtype=bool)
    data.layers["text"] = np.full(data.shape, None)
    data.uns |= {"huge": 2**80, "empty": [], "none": None, "": {"__": b"\0"}, "ragged": [[1], [2, 3]], "set": {1}}
    data.uns |= {
        "bytes": np.array([b"a"]),
        "masked": np.ma.masked_all(2),
        "table": np.zeros(2, [("a", "O"), ("b", "f4", 2)]),
    }
    cg.impute_to_file(data, f"out{suffix}", seed=0)
    found = (anndata.read_h5ad if suffix == ".h5ad" else anndata.read_zarr)(f"out{suffix}")
    assert found.obs.shape[1] > data.obs.shape[1]
    assert (len(found.obsm), found.obs["gaps"].sum()) == (len(data.obsm), n // 2)


@pytest.mark.parametrize("name", ["a.h5ad", "a.zarr"])
@pytest.mark.parametrize(("limit", "width"), [(2**31 - 1, np.int32), (6000, np.int64), (0, np.int64)])
def test_a_streamed_matrix_has_one_type_of_index(counts, monkeypatch, name, limit, width):
    monkeypatch.setattr(stores, "MAX_NARROW_INDEX", limit)
    stores.write_anndata(anndata.AnnData(obs=counts.obs, var=counts.var), path := Path(name))
    for start in range(0, counts.n_obs, 40):
        stores.append_rows(path, {"X": counts.X[start : start + 40]})
    with stores._opened(path) as root:
        assert root["X/indices"].dtype == root["X/indptr"].dtype == width
    assert (cg.read(path).X != counts.X).nnz == 0


@pytest.mark.skipif(sys.platform != "linux", reason="the limit is read on Linux alone")
@pytest.mark.parametrize("megabytes", [300, 700, 900])
def test_a_cap_on_memory_gives_a_result_or_one_message(counts, megabytes):
    cg.write(counts, "in.h5ad")
    command = "-m cellgaps impute in.h5ad -o out.h5ad -q --threads 1"
    capped = f'ulimit -v {megabytes}000; OPENBLAS_NUM_THREADS=1 "$0" {command}'
    done = subprocess.run(["bash", "-c", capped, sys.executable], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n"), Path("out.h5ad").exists()) in ((0, 0, True), (2, 1, False))
