"""The number of patterns that several seeds choose, and the sweep's CPU time beside cNMF's at that one number.

    python -m benches.timing.choosing_k COUNTS.h5ad PATH/TO/cnmf [SEEDS] [RESTARTS]

cNMF runs RESTARTS of its default 100 restarts on one thread, and its time is scaled up. Its preparation and its
consensus step are left out.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cellgaps as cg

DEFAULT_RESTARTS = 100
WORKER = """
import sys, time, contextlib, cnmf
run = cnmf.cNMF(sys.argv[1], "run")
start = time.process_time()
with contextlib.redirect_stdout(None):
    run.factorize()
print(time.process_time() - start)
"""


def cnmf_seconds(counts: str, command: Path, n_patterns: int, restarts: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        options = ["--output-dir", folder, "--name", "run", "-c", counts, "-n", str(restarts), "--seed", "0"]
        subprocess.run([command, "prepare", *options, "-k", str(n_patterns)], check=True, capture_output=True)
        one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        worker = [command.with_name("python"), "-W", "ignore", "-c", WORKER, folder]
        return float(subprocess.run(worker, check=True, capture_output=True, env=one_thread).stdout)


def main(counts: str, command: Path, n_seeds: int = 4, restarts: int = 10) -> None:
    for seed in range(n_seeds):
        start = time.process_time()
        choice = cg.choose_n_patterns(counts, seed=seed, threads=1)
        least = choice.table.filter(n_patterns=choice.best)["min_stability"].item()
        print(f"seed {seed}: K = {choice.best}, least stability {least:.2f}, {time.process_time() - start:.0f} s")
    seconds = cnmf_seconds(counts, command, choice.best, restarts) * DEFAULT_RESTARTS / restarts
    print(f"cNMF at K = {choice.best}: {seconds:.0f} s for {DEFAULT_RESTARTS} restarts, scaled from {restarts}")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), *map(int, sys.argv[3:]))
