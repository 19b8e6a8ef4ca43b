"""Makes an atlas with a rare programme in it, and times a job on it: in memory, from the file, or on Dask.

python -m benches.timing.atlas make atlas.h5ad --cells 5000000
python -m benches.timing.atlas factorize atlas.h5ad --max-memory 3GB
python -m benches.timing.atlas impute atlas.h5ad --workers 1 2 -o imputed.zarr

Each step's traffic is what this host's network interfaces sent and received, and its CPU time includes that of any
workers on this host that the run started. Runs that agree print one digest.
"""

import argparse
import hashlib
import json
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import anndata
import numpy as np
import psutil
import scipy.sparse as sp
from sklearn.metrics import roc_auc_score

import cellgaps as cg
from benches.measure import in_fresh_process, measured
from cellgaps import progress
from cellgaps.cli.cluster import local_client
from cellgaps.io.inputs import as_expression
from cellgaps.io.stores import append_rows, write_anndata
from cellgaps.memory import budgeted

RARE_EVERY, RARE_GENES, RARE_MEAN = 1000, 40, 2.0


def make(path: Path, n_cells: int, n_genes: int, n_patterns: int) -> None:
    """Simulates counts with 90% zeros, and adds one more programme to every thousandth cell."""
    rng = np.random.default_rng(0)
    genes = rng.choice(n_genes, RARE_GENES, replace=False)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder, budgeted(None, has_workers=True):
        design = {"n_patterns": n_patterns - 1, "library_size": n_genes / 2, "zeros": 0.9, "truth": False, "seed": 0}
        cg.simulate_to_file(plain := Path(folder, "plain.h5ad"), n_cells, n_genes, **design)
        data = as_expression(plain)
        write_anndata(anndata.AnnData(obs=data.annotations.obs[[]], var=data.annotations.var[[]]), path)
        for cells, block in zip(data.rows.spans(), data.rows, strict=True):
            rare = np.flatnonzero(np.array(cells) % RARE_EVERY == 0)
            counts = rng.poisson(RARE_MEAN, len(rare) * RARE_GENES).astype(np.float32)
            added = sp.csr_matrix((counts, (rare.repeat(RARE_GENES), np.tile(genes, len(rare)))), block.shape)
            append_rows(path, {"X": block + added})


def cpu_seconds() -> float:
    """Of this process and of any workers that it started."""
    return sum(sum(each.cpu_times()[:2]) for each in (psutil.Process(), *psutil.Process().children()))


def watch_steps() -> dict[str, np.ndarray]:
    """Adds up the seconds, the CPU time, and the bytes sent and received, under the label of each progress bar."""
    steps: dict[str, np.ndarray] = {}

    def now() -> np.ndarray:
        return np.array([time.perf_counter(), cpu_seconds(), *psutil.net_io_counters()[:2]])

    class Watched(progress.tqdm):
        def __init__(self, desc: str, **options: Any) -> None:
            super().__init__(desc=desc, **options)
            self.label, self.began = desc, now()

        def __exit__(self, *_: object) -> None:
            steps[self.label] = steps.get(self.label, 0) + now() - self.began

    progress.tqdm = Watched
    return steps


def run(given: argparse.Namespace, n_workers: int) -> str:
    steps, digest = watch_steps(), hashlib.sha256()
    cluster: Any = local_client(n_workers, threads=1) if n_workers else nullcontext()
    if given.scheduler:
        from distributed import Client

        cluster = Client(given.scheduler)
        cluster.wait_for_workers(n_workers or 1)
    data = cg.read(given.file) if given.in_memory else given.file
    with cluster as client, measured() as cost:
        running = {"seed": 0, "progress": False, "executor": client, "max_memory": given.max_memory}
        running["threads"], cpu = given.threads, cpu_seconds()
        if given.job == "factorize":
            fit = cg.factorize(data, given.k, **running, **given.options)
        elif given.in_memory:
            cells = (held := cg.impute(data, **running)).cells
        else:
            cells = cg.impute_to_file(data, given.output, **running)
        cpu, steps = cpu_seconds() - cpu, dict(steps)
    if given.job == "factorize":
        is_rare = np.arange(len(fit.cell_mean)) % RARE_EVERY == 0
        best = np.argmax(fit.cell_mean[is_rare].mean(axis=0) / fit.cell_mean.mean(axis=0))
        found = f"converged {fit.diagnostics.converged}, rare ROC {roc_auc_score(is_rare, fit.cell_mean[:, best]):.4f}"
        digest.update(fit.cell_mean.tobytes() + fit.gene_mean.tobytes())
    else:
        found = f"{cpu / len(cells) * 1e6:.0f} µs of CPU a cell, filled {cells['filled'].sum():,}"
        with budgeted(None, has_workers=True):
            for block in as_expression(held.matrix if given.in_memory else given.output).rows:
                digest.update(block.data.tobytes() + block.indices.astype(np.int32).tobytes())
    lines = [f"{given.job}, {n_workers} workers: {cost.seconds:.1f} s, {cpu:.1f} s of CPU"]
    lines += [f"peak {cost.peak_mb:,.0f} MB, {found}, digest {digest.hexdigest()[:12]}"]
    for name, (seconds, used, out, into) in steps.items():
        lines += [f"{name}: {seconds:.1f} s, {used:.1f} s of CPU, {out / 1e6:.1f} MB out, {into / 1e6:.1f} MB in"]
    return "\n    ".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=("make", "factorize", "impute"))
    parser.add_argument("file", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=Path("imputed.h5ad"))
    parser.add_argument("--cells", type=int, default=200_000)
    parser.add_argument("--genes", type=int, default=2000)
    parser.add_argument("-k", type=int, default=20)
    parser.add_argument("--options", type=json.loads, default={}, help="more options of factorize, as JSON")
    parser.add_argument("--max-memory")
    parser.add_argument("--in-memory", action="store_true", help="time the job alone, on a matrix that has been read")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--workers", type=int, nargs="+", default=[0], help="one-thread workers; 0 runs without Dask")
    parser.add_argument("--scheduler", help="the address of a running cluster, with that many workers")
    given = parser.parse_args()
    if given.job == "make":
        make(given.file, given.cells, given.genes, given.k)
        return
    for n_workers in given.workers:
        print(in_fresh_process(run, given, n_workers), flush=True)


if __name__ == "__main__":
    main()
