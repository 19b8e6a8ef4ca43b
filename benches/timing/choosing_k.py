"""Times `choose_n_patterns` beside cNMF, on the same 2,000 variable genes, K = 4 to 12, and the same cores.

    python -m benches.timing.choosing_k COUNTS.h5ad PATH/TO/cnmf [RESTARTS]

cNMF runs RESTARTS of its default 100 restarts, in one single-threaded worker for each core, and its time is scaled up.
Its preparation, the start of its workers and its consensus step are left out.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import cellgaps as cg
from benches.measure import measured
from cellgaps.options import resolve_threads

CANDIDATES = range(4, 13)
DEFAULT_RESTARTS = 100
WORKER = """
import sys, time, contextlib, cnmf
run = cnmf.cNMF(sys.argv[1], "run")
start = time.process_time()
with contextlib.redirect_stdout(None):
    run.factorize(int(sys.argv[2]), int(sys.argv[3]))
print(time.process_time() - start)
"""


def cnmf_seconds(command: Path, folder: str, cores: int) -> float:
    """The workers' mean CPU time, since a full run's many restarts would even out their loads."""
    workers = [
        subprocess.Popen(
            [command.with_name("python"), "-W", "ignore", "-c", WORKER, folder, str(index), str(cores)],
            stdout=subprocess.PIPE,
            env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        )
        for index in range(cores)
    ]
    return sum(float(worker.communicate()[0]) for worker in workers) / cores


def main(counts: str, command: Path, restarts: int) -> None:
    cores = resolve_threads(None)
    with tempfile.TemporaryDirectory() as folder:
        options = ["--output-dir", folder, "--name", "run", "-c", counts, "-n", str(restarts), "--seed", "0"]
        subprocess.run([command, "prepare", *options, "-k", *map(str, CANDIDATES)], check=True, capture_output=True)
        genes = Path(folder, "run", "run.overdispersed_genes.txt").read_text().split()
        share = cnmf_seconds(command, folder, cores)
    theirs = share * DEFAULT_RESTARTS / restarts
    print(f"cNMF: {share:.1f} s for {restarts} restarts, so {theirs:.0f} s for {DEFAULT_RESTARTS}", flush=True)
    with measured() as cost:
        choice = cg.choose_n_patterns(counts, CANDIDATES, mask_var=genes, seed=0)
    print(f"{choice}\n{len(genes):,} genes, {cores} cores")
    print(f"cellgaps: {cost.seconds:.1f} s and {cost.peak_mb:.0f} MB, {theirs / cost.seconds:.1f} times as fast")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]) if len(sys.argv) > 3 else 4)
