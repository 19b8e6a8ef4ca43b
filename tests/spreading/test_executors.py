import multiprocessing
import signal
import threading
import time
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import cellgaps as cg
from cellgaps.cogaps import chains
from cellgaps.options import resolve_threads
from cellgaps.running import tasks

pytestmark = pytest.mark.filterwarnings("ignore::cellgaps.ConvergenceWarning")

QUICK = {"model": "cogaps", "n_iterations": 200, "seed": 3, "threads": 1}


class Recording(Executor):
    """Runs each call at once, and notes it. After `limit` calls, it breaks down."""

    def __init__(self, limit=None, error=None):
        self.calls, self.limit, self.error = [], limit, error

    def submit(self, function, data):
        future = Future()
        if len(self.calls) == self.limit:
            future.set_exception(self.error)
        else:
            self.calls.append((function, data))
            future.set_result(function(data))
        return future


@pytest.mark.parametrize(
    "options",
    [
        {"n_chains": 3, "n_snapshots": 2},
        {"sampler": "queue", "n_iterations": 30},
        {"n_subsets": 3},
        {"n_subsets": 2, "split": "genes", "n_chains": 2},
    ],
)
def test_threads_give_the_local_bits(counts, options, short_legs, assert_same_fit):
    with ThreadPoolExecutor(2) as pool:
        spread = cg.factorize(counts, 3, **QUICK | options | {"threads": None}, executor=pool)
    assert_same_fit(spread, cg.factorize(counts, 3, **QUICK | options))


def test_processes_give_the_local_bits_and_pass_on_an_input_error(counts, short_legs, assert_same_fit):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        spread = cg.factorize(counts, 3, n_subsets=2, **QUICK, executor=pool)
        with pytest.raises(cg.InputError, match="snapshots"):
            cg.factorize(counts, 3, n_snapshots=150, sweeps_per_turn=4, **QUICK, executor=pool)
    assert_same_fit(spread, cg.factorize(counts, 3, n_subsets=2, **QUICK))


def test_a_sweep_is_the_same_anywhere_and_resumes(counts, tmp_path):
    options = QUICK | {"n_chains": 1, "checkpoint": tmp_path / "sweep"}
    local = cg.choose_n_patterns(counts, [2, 3], **QUICK, n_chains=1)
    first, again = Recording(), Recording()
    for executor in (first, again):
        assert cg.choose_n_patterns(counts, [2, 3], **options, executor=executor).table.equals(local.table)
    assert first.calls
    assert not again.calls


def test_a_task_gets_only_its_slice_and_the_thread_count(counts):
    executor = Recording()
    cg.factorize(counts, 3, n_subsets=4, **QUICK | {"threads": 3}, executor=executor)
    assert {data.matrix.shape for _, data in executor.calls} == {(60, 200), (240, 50)}
    assert {function.args[1] for function, _ in executor.calls} == {3}


@pytest.mark.parametrize(("n_tasks", "threads"), [(1, 8), (3, 5), (4, 4), (100, 1)])
def test_few_tasks_share_the_cores_of_a_cluster(n_tasks, threads):
    assert tasks._Capacity(slots=16, cores=16, cores_per_worker=8).threads_for_each(n_tasks) == threads


def test_slices_are_made_as_needed_and_results_come_in_order():
    made, received = [], []

    def slices():
        for number in range(10 * resolve_threads(None)):
            made.append(number)
            yield number

    def work(number, _job):
        time.sleep(0.02 * (number % 7 == 0))
        return number

    with ThreadPoolExecutor(2) as pool:
        tasks.Workers(pool, 1).map(work, slices(), lambda number: received.append((number, len(made))))
    assert [number for number, _ in received] == list(range(10 * resolve_threads(None)))
    assert max(n_made - number for number, n_made in received) == 2 * resolve_threads(None)


@pytest.mark.parametrize("error", [OSError("the cluster went down"), KeyboardInterrupt()])
def test_a_rerun_does_only_the_rest(counts, tmp_path, error, monkeypatch, assert_same_fit):
    monkeypatch.setattr(chains, "MIN_LEG_SECONDS", np.inf)
    options = {"n_subsets": 3, "n_iterations": 200, "checkpoint": tmp_path / "run"}
    with pytest.raises(type(error)):
        cg.factorize(counts, 3, **options, executor=Recording(limit=4, error=error))
    rest = Recording()
    resumed = cg.factorize(counts, 3, **options, executor=rest)
    assert len(rest.calls) == 9 - 4
    assert_same_fit(resumed, cg.factorize(counts, 3, n_subsets=3, n_iterations=200, seed=resumed.seed))
    for other in ({"n_subsets": 4}, {"split": "genes"}, {"n_subsets": None}, {"subsets": "label"}):
        with pytest.raises(cg.InputError, match="was made"):
            cg.factorize(counts, 3, **options | other)


def test_a_chain_begun_on_workers_is_finished_here(counts, tmp_path, monkeypatch, short_legs, assert_same_fit):
    monkeypatch.setattr(chains, "MIN_LEG_SECONDS", 0.0)
    with pytest.raises(OSError, match="down"):
        cg.factorize(counts, 3, **QUICK, checkpoint=tmp_path / "run", executor=Recording(5, OSError("down")))
    with np.load(tmp_path / "run") as stored:
        assert "chain_0.state" in stored
    assert_same_fit(cg.factorize(counts, 3, **QUICK, checkpoint=tmp_path / "run"), cg.factorize(counts, 3, **QUICK))


def test_progress_counts_every_sweep_once_and_moves_within_a_chain(counts, monkeypatch, short_legs):
    monkeypatch.setattr(chains, "MIN_LEG_SECONDS", 0.0)
    steps = []
    monkeypatch.setattr("cellgaps.progress.tqdm.update", lambda bar, count: steps.append((count, bar.total)))
    cg.factorize(counts, 3, n_chains=2, **QUICK | {"n_iterations": 20}, executor=Recording(), progress=True)
    assert [step for step in steps if step[1] != counts.n_obs] == [(1, 80)] * 80  # Passes over cells have own bars.


def test_ctrl_c_stops_running_tasks_and_cancels_the_pending(counts, monkeypatch):
    monkeypatch.setattr(chains, "MIN_LEG_SECONDS", np.inf)  # so that only being stopped can end a task
    submitted = []
    monkeypatch.setattr(tasks._native, "available_threads", lambda: 1)
    with ThreadPoolExecutor(1) as pool:
        submit = pool.submit
        monkeypatch.setattr(pool, "submit", lambda *call: submitted.append(submit(*call)) or submitted[-1])
        threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            cg.factorize(counts, 3, n_chains=5, **QUICK | {"n_iterations": 10**6}, executor=pool)
    assert [future.cancelled() for future in submitted] == [False, True]


@pytest.mark.parametrize("preset", ["default", "paper", "denoise"])
def test_blocks_of_cells_give_the_local_bits(counts, preset, small_blocks, assert_same_imputation):
    options = {"preset": preset, "batch_key": np.arange(90) % 2, "seed": 0}
    with ThreadPoolExecutor(2) as pool:
        spread = cg.impute(counts[:90], **options, executor=pool)
    assert_same_imputation(spread, cg.impute(counts[:90], **options))


def test_a_rerun_imputes_only_the_rest_from_slices(counts, tmp_path, small_blocks, assert_same_imputation):
    first, rest = Recording(limit=3, error=OSError("down")), Recording()
    with pytest.raises(OSError, match="down"):
        cg.impute(counts, seed=0, checkpoint=tmp_path / "run", executor=first)
    assert_same_imputation(cg.impute(counts, checkpoint=tmp_path / "run", executor=rest), cg.impute(counts, seed=0))
    parts = [part for _, part in first.calls + rest.calls]
    assert sum(len(part.members) for part in parts) == counts.n_obs
    assert max(len(part.cells.sizes) for part in parts) < counts.n_obs


def test_what_is_no_executor_is_refused(counts):
    with pytest.raises(cg.InputError, match="executor must be"):
        cg.factorize(counts, 3, executor="dask")


def test_a_worker_of_another_version_is_refused():
    with pytest.raises(cg.InputError, match="one version everywhere"):
        tasks._work(print, 1, None, "0.0.0", None)
