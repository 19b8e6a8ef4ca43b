"""Times the same chains here and on local Dask workers, or measures the memory of each process."""

import argparse
import os
import warnings
from contextlib import nullcontext
from typing import Any

import numpy as np

import cellgaps as cg
from benches.measure import in_fresh_process, measured, status_mb
from cellgaps.cli.cluster import local_client


def run(job: str, n_workers: int, n_cells: int, n_genes: int, options: dict[str, Any]) -> str:
    warnings.simplefilter("ignore", cg.ConvergenceWarning)
    matrix = cg.simulate(n_cells, n_genes, library_size=n_genes / 2, zeros=0.9, truth=False, seed=0).X
    function = getattr(cg, job)
    with local_client(n_workers, threads=1) if n_workers else nullcontext() as client:
        small = {"n_patterns": 1, "n_iterations": 20, "n_chains": 4} if job == "factorize" else {}
        function(np.arange(400).reshape(20, 20), executor=client, **small)  # imports
        workers = list(client.run(os.getpid).values()) if client else []
        idle = [status_mb("VmRSS", worker) for worker in workers]
        with measured() as cost:
            function(matrix, seed=0, executor=client, **options)
        added = [status_mb("VmHWM", worker) - before for worker, before in zip(workers, idle, strict=True)]
    where = (
        f"{n_workers} workers, each idle at {max(idle):.0f} MB and adding up to {max(added):.0f}" if added else "here"
    )
    return f"{job} {options}, {matrix.nnz:,} values: {cost.seconds:.2f} s, added {cost.added_mb:.0f} MB; {where}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=("factorize", "impute"))
    parser.add_argument("--shape", type=int, nargs=2, default=[3000, 2000], metavar=("CELLS", "GENES"))
    parser.add_argument("--workers", type=int, nargs="+", default=[0, 2], help="0 runs without an executor")
    parser.add_argument("-k", type=int, default=10)
    parser.add_argument("-n", type=int, default=1000)
    parser.add_argument("--n-chains", type=int, default=1)
    parser.add_argument("--n-subsets", type=int)
    given = parser.parse_args()
    options = {"n_patterns": given.k, "n_iterations": given.n, "n_chains": given.n_chains, "n_subsets": given.n_subsets}
    n_cells, n_genes = given.shape
    for n_workers in given.workers:
        print(
            in_fresh_process(run, given.job, n_workers, n_cells, n_genes, options if given.job == "factorize" else {})
        )


if __name__ == "__main__":
    main()
