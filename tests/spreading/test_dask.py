"""On a real cluster: a scheduler and two worker processes, on loopback."""

import os
import signal
import socket
import threading
import time
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import numpy as np
import psutil
import pytest

import cellgaps as cg
from cellgaps.cli import cluster, main
from cellgaps.cogaps import chains
from cellgaps.running import tasks
from cellgaps.sclrtc.rows import RowBuffer

pytestmark = pytest.mark.filterwarnings("ignore::cellgaps.ConvergenceWarning")

QUICK = {"model": "cogaps", "n_iterations": 200, "seed": 3}


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def busy_workers(client):
    states = client.run(lambda dask_worker: (os.getpid(), dask_worker.state.executing_count))
    return [pid for pid, n_running in states.values() if n_running]


def test_the_cluster_listens_on_loopback_only_with_no_pages_and_needs_its_key(client):
    processes = [psutil.Process(), *map(psutil.Process, client.run(os.getpid).values())]
    sockets = [each for process in processes for each in process.net_connections() if each.status == "LISTEN"]
    assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
    assert client.scheduler.address.startswith("tls://127.0.0.1:")
    for page in ("status", "health", "info/main/workers.html"):
        with pytest.raises(HTTPError, match="404") as refusal:
            build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{client.cluster.scheduler.http_server.port}/{page}")
        refusal.value.close()


def test_chains_subsets_and_the_sweep_give_the_local_bits(client, counts, short_legs, assert_same_fit):
    sigma = np.maximum(0.3 * counts.X.toarray(), 0.5)
    for options in ({"n_chains": 3}, {"n_subsets": 3, "split": "genes", "uncertainty": sigma}):
        fit = cg.factorize(counts, 3, **QUICK | options, executor=client)
        assert_same_fit(fit, cg.factorize(counts, 3, **QUICK | options))
    spread, local = (cg.choose_n_patterns(counts, [2, 3], **QUICK, n_chains=1, executor=e) for e in (client, None))
    assert spread.table.equals(local.table)


def test_an_input_error_arrives_as_such(client, counts):
    with pytest.raises(cg.InputError, match="snapshots"):
        cg.factorize(counts, 3, n_snapshots=150, sweeps_per_turn=4, **QUICK, executor=client)


def test_ctrl_c_leaves_the_workers_idle(client, counts, monkeypatch):
    monkeypatch.setattr(chains, "MIN_LEG_SECONDS", np.inf)  # so that only being stopped can end a task

    def interrupt():
        wait_until(lambda: len(busy_workers(client)) == 2)
        signal.raise_signal(signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        cg.factorize(counts, 3, n_chains=6, model="cogaps", n_iterations=10**7, executor=client)
    wait_until(lambda: not busy_workers(client))


def test_killing_a_worker_mid_run_changes_no_bit(client, counts, short_legs, monkeypatch, assert_same_fit):
    options, killed, keep = {"n_subsets": 2, "n_iterations": 1500, "seed": 1}, [], chains.Runner._keep
    ours = {child.pid for child in psutil.Process().children()}

    def kill_after_the_first_leg(*arguments):
        if not killed and (running := client.processing()) and any(running.values()):
            address = max(running, key=lambda address: len(running[address]))
            killed.append(client.run(os.getpid, workers=[address])[address])
            assert killed[0] in ours
            os.kill(killed[0], signal.SIGKILL)
        keep(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(chains.Runner, "_keep", kill_after_the_first_leg)
        fit = cg.factorize(counts, 3, **options, executor=client)
    assert killed
    assert_same_fit(fit, cg.factorize(counts, 3, **options))


def test_killing_a_worker_changes_no_imputed_bit(client, counts, small_blocks, monkeypatch, assert_same_imputation):
    client.wait_for_workers(2)
    victims, append = [min(client.run(os.getpid).values())], RowBuffer.append
    assert victims[0] in [child.pid for child in psutil.Process().children()]

    def kill_at_the_first_block(*arguments):
        if victims:
            os.kill(victims.pop(), signal.SIGKILL)
        append(*arguments)

    monkeypatch.setattr(RowBuffer, "append", kill_at_the_first_block)
    assert_same_imputation(cg.impute(counts, seed=0, executor=client), cg.impute(counts, seed=0))


def test_an_adaptive_cluster_grows_to_fit_the_work():
    from distributed import Client, LocalCluster

    place = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=1, threads_per_worker=1, **place) as running, Client(running) as client:
        running.adapt(minimum=1, maximum=2, target_duration="0.5s", interval="0.1s")
        workers, deadline = set(), time.monotonic() + 60
        call = tasks.Call(lambda _data, _job: time.sleep(0.05) or os.getpid(), None)
        calls = iter(lambda: len(workers) < 2 and time.monotonic() < deadline and call, False)
        tasks.Workers(client, 1).call(calls, workers.add)
    assert len(workers) == 2


def test_the_command_starts_its_own_workers(counts, tmp_path, assert_same_imputation):
    counts.write_h5ad(tmp_path / "in.h5ad")
    assert main(["impute", str(tmp_path / "in.h5ad"), "-o", str(tmp_path / "out.h5ad"), "--seed=0", "--workers=1"]) == 0
    assert_same_imputation(cg.load(tmp_path / "out.h5ad"), cg.impute(counts, seed=0))


def test_the_command_joins_a_scheduler(counts, tmp_path, assert_same_fit):
    from distributed import LocalCluster

    counts.write_h5ad(tmp_path / "in.h5ad")
    command = ["factorize", str(tmp_path / "in.h5ad"), "-o", str(tmp_path / "out.h5ad"), "-k3", "-n200", "--seed=3"]
    command += ["--n-subsets=2", "--sample-by=label", "--sample-weight", f"{counts.obs['label'].iloc[0]}=2"]
    place = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=1, threads_per_worker=1, **place) as running:
        assert main([*command, "--scheduler", running.scheduler_address]) == 0
        assert running.scheduler.n_tasks >= 6
    weights = {counts.obs["label"].iloc[0]: 2}
    local = cg.factorize(counts, 3, **QUICK, n_subsets=2, sample_by="label", sample_weights=weights)
    assert_same_fit(cg.load(tmp_path / "out.h5ad"), local)


def test_the_command_explains_a_scheduler_that_is_not_there(counts, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
    counts.write_h5ad(tmp_path / "in.h5ad")
    command = ["factorize", str(tmp_path / "in.h5ad"), "-o", str(tmp_path / "out.h5ad"), "-k3"]
    with socket.socket() as ours:  # bound, so that the port is nobody else's, but not listening
        ours.bind(("127.0.0.1", 0))
        assert main([*command, "--scheduler", f"tcp://127.0.0.1:{ours.getsockname()[1]}"]) == 2
    assert "no Dask scheduler answers" in capsys.readouterr().err
    assert main([*command, "--workers", "0"]) == 2
