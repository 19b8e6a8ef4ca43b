"""What every long call promises: Ctrl-C, progress, a free GIL, and no crash."""

import _thread
import io
import multiprocessing
import sys
import threading
import time

import numpy as np
import pytest
import scipy.sparse as sp

import cellgaps as cg
from cellgaps import _native
from cellgaps.cogaps.settings import FitOptions
from cellgaps.data.sparse import to_native
from cellgaps.progress import progress_bar

pytestmark = pytest.mark.filterwarnings("ignore::cellgaps.ConvergenceWarning")


@pytest.mark.parametrize("sampler", ["blocks", "queue"])
def test_ctrl_c_ends_an_endless_run_and_saves_it(tmp_path, sampler):
    # The timer is a Python thread, so it only fires if the run has released the GIL.
    data = cg.simulate(50, 60, seed=0)
    cg.factorize(data, 2, n_iterations=2)
    threading.Timer(1, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        cg.factorize(data, 2, n_iterations=10**9, sampler=sampler, checkpoint=tmp_path / "run")
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_a_panic_becomes_an_ordinary_exception():
    def chain(size, n_patterns):
        matrix = to_native(sp.csr_matrix(np.ones((size, size))))
        return _native.Chain(
            _native.Job(1, print), matrix, None, [None, None], FitOptions().settings(n_patterns, "cogaps"), 0, 1
        )

    # As many elements, in more rows: only a checkpoint's header would tell these apart.
    with pytest.raises(RuntimeError, match="internal error"):
        chain(2, 4).restore(chain(4, 2).store())


@pytest.mark.parametrize(("terminal", "notebook"), [(False, False), (True, False), (False, True)])
def test_progress_shows_in_a_terminal_or_a_notebook_only(monkeypatch, terminal, notebook):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    if notebook:
        monkeypatch.setitem(sys.modules, "ipykernel", sys)
    with progress_bar("work", 4, "step") as advance:
        time.sleep(0.55)
        advance(1)
    assert ("1/4 [00:0" in stream.getvalue()) == (terminal or notebook)


@pytest.mark.parametrize("name", ["a.csv", "a.tsv.gz", "a.mtx", "a.h5ad", "a.zarr", "a.parquet"])
def test_reading_moves_a_bar_and_ctrl_c_ends_it(monkeypatch, tmp_path, name):
    monkeypatch.setattr("cellgaps.io.watched.QUICK_BYTES", 0)
    monkeypatch.setattr("cellgaps.io.watched._BYTES_AT_ONCE", 10_000)
    monkeypatch.setattr("cellgaps.io.formats.hdf5.QUICKLY_READ_BYTES", 0)
    data, done, interrupts = cg.simulate(400, 300, truth=False, seed=0), {}, []
    cg.write(data, tmp_path / name)

    def update(bar, count):
        before = done.get(bar, 0)
        done[bar] = before + count / bar.total
        if interrupts and before <= 0.5 < done[bar]:
            interrupts.pop()
            _thread.interrupt_main()

    monkeypatch.setattr("cellgaps.progress.tqdm.update", update)
    assert (cg.read(tmp_path / name, progress=True).X != data.X).nnz == 0
    assert 0.9 < max(done.values()) < 1.0001
    interrupts.append(True)
    with pytest.raises(KeyboardInterrupt):
        cg.read(tmp_path / name, progress=True)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:.*fork:RuntimeWarning")
@pytest.mark.parametrize("options", [{}, {"n_subsets": 2}])
def test_a_forked_child_can_run_a_job(options):
    data = np.random.default_rng(0).random((30, 40))
    cg.factorize(data, 2, n_iterations=20)
    child = multiprocessing.get_context("fork").Process(
        target=cg.factorize, args=(data, 2), kwargs=options, daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0
