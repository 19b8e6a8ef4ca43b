import random
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cellgaps as cg

# Writes often, so that a kill may land in the middle of a write.
RUN = """
import cellgaps.running.checkpoint, numpy, sys
cellgaps.running.checkpoint.INTERVAL_SECONDS = 0.005
data = numpy.load("data.npy")
cellgaps.factorize(data, 3, n_iterations=int(sys.argv[1]), sampler=sys.argv[2], seed=0, checkpoint="run")
"""


def stop_once_saved(folder, number, *arguments):
    with subprocess.Popen([sys.executable, "-c", RUN, *map(str, arguments)], cwd=folder, stderr=subprocess.PIPE) as run:
        while not (folder / "run").exists():
            assert run.poll() is None, run.stderr.read()
            time.sleep(0.002)
        time.sleep(random.Random(number).uniform(0, 0.05))
        run.send_signal(number)
        return run.wait(60)


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
@pytest.mark.parametrize(
    ("name", "status", "n_iterations", "sampler"),
    [("SIGKILL", -9, 20_000, "blocks"), ("SIGKILL", -9, 2000, "queue"), ("SIGTERM", 143, 20_000, "blocks")],
)
def test_a_stopped_run_resumes_to_the_same_bits(quick, planted, tmp_path, caplog, name, status, n_iterations, sampler):
    data = planted[0].to_numpy()
    np.save(tmp_path / "data.npy", data)
    assert stop_once_saved(tmp_path, signal.Signals[name], n_iterations, sampler) == status
    with caplog.at_level("INFO", "cellgaps"):
        resumed = quick(data, n_iterations=n_iterations, sampler=sampler, checkpoint=tmp_path / "run")
    assert "resuming" in caplog.text
    assert "with 0 finished chains" in caplog.text
    unbroken = quick(data, n_iterations=n_iterations, sampler=sampler)
    assert_array_equal(resumed.gene_mean, unbroken.gene_mean)
    assert_array_equal(resumed.cell_sd, unbroken.cell_sd)
    assert resumed.trace.equals(unbroken.trace)


def test_a_call_without_a_seed_takes_up_the_stored_one(quick, planted, tmp_path):
    first, second = (quick(planted[0], seed=None, checkpoint=tmp_path / "run") for _ in range(2))
    assert (first.seed, first.chi_square) == (second.seed, second.chi_square)


def test_a_checkpoint_suits_a_cpu_that_rounds_logarithms_otherwise(quick, planted, tmp_path, monkeypatch):
    first = quick(planted[0], transform="log1p", checkpoint=tmp_path / "run")
    log1p = np.log1p
    monkeypatch.setattr(np, "log1p", lambda values, out=None: np.nextafter(log1p(values), np.float32(np.inf)))
    assert quick(planted[0], transform="log1p", checkpoint=tmp_path / "run").chi_square == first.chi_square


def test_another_runs_checkpoint_is_refused_and_kept(quick, planted, tmp_path):
    data, path = planted[0], tmp_path / "run"
    quick(data, checkpoint=path)
    stored = path.read_bytes()
    for other, options, reason in [
        (data, {"n_patterns": 4}, "n_patterns=3, not 4"),
        (data, {"seed": 1}, "seed=0, not 1"),
        (data, {"uncertainty": np.ones(data.shape)}, "made from other"),
        (data, {"transform": "log1p"}, "other data"),
        (data * 1.01, {}, "other data"),
    ]:
        with pytest.raises(cg.InputError, match=reason):
            quick(other, checkpoint=path, **options)
    assert path.read_bytes() == stored


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b[:5000] + bytes([b[5000] ^ 1]) + b[5001:], lambda b: b"notes"]
)
def test_a_damaged_checkpoint_is_refused_and_kept(quick, planted, tmp_path, damage):
    path = tmp_path / "run"
    quick(planted[0], checkpoint=path)
    path.write_bytes(damaged := damage(path.read_bytes()))
    with pytest.raises(cg.InputError, match="damaged"):
        quick(planted[0], checkpoint=path)
    assert path.read_bytes() == damaged
