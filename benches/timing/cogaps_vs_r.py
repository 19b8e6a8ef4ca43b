"""Times `factorize` beside an installed R CoGAPS, on one matrix, with the values as given.

A run is PROGRAM:THREADS[:ITERATIONS], where PROGRAM is dense or sparse (R's two modes), or blocks or queue (ours).
Ratios are of the time for an iteration, to R's fastest run. A shorter run has fewer atoms, so shortening R's run
favours R. Times leave out starting and reading; peaks are of the whole process.
"""

import argparse
import subprocess
import tempfile
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.io
import scipy.sparse as sp

import cellgaps as cg
from benches.measure import in_fresh_process, measured


class Run(NamedTuple):
    seconds: float
    peak_mb: float
    atoms: float
    cells: np.ndarray
    genes: np.ndarray


def run_r(matrix: Any, k: int, n_iterations: int, mode: str, threads: int) -> Run:
    with tempfile.TemporaryDirectory() as name:
        folder, script = Path(name), Path(__file__).with_name("r_cogaps.R")
        scipy.io.mmwrite(folder / "data.mtx", matrix.T)
        command = ["Rscript", script, folder / "data.mtx", k, n_iterations, threads, mode, folder]
        subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
        seconds, peak_mb, atoms = np.loadtxt(folder / "summary")
        return Run(seconds, peak_mb, atoms, np.loadtxt(folder / "cells"), np.loadtxt(folder / "genes"))


def run_ours(matrix: Any, k: int, n_iterations: int, sampler: Any, threads: int) -> Run:
    warnings.simplefilter("ignore", cg.ConvergenceWarning)
    cg.factorize(np.eye(40) + 1, 2, model="cogaps", n_iterations=20)  # Fewer cells would skip some imports.
    with measured() as cost:
        fit = cg.factorize(
            matrix,
            k,
            model="cogaps",
            n_iterations=n_iterations,
            sampler=sampler,
            threads=threads,
            transform="none",
            seed=1,
        )
    atoms = fit.trace["atoms_genes"][-1] + fit.trace["atoms_cells"][-1]
    return Run(cost.seconds, cost.peak_mb, atoms, fit.cell_mean, fit.gene_mean)


def load(source: str) -> Any:
    if source == "paper":
        return cg.simulate(2000, 2000, n_patterns=10, zeros=0.9, seed=0).X.log1p()
    if source.endswith(".mtx"):
        return sp.csr_matrix(scipy.io.mmread(source, spmatrix=True).T, dtype=np.float32)
    return cg.read(source).X


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("matrix", help="a genes x cells file, or 'paper' for 2,000 x 2,000 with 90%% zeros")
    parser.add_argument("runs", nargs="+", metavar="PROGRAM:THREADS[:ITERATIONS]")
    parser.add_argument("-k", type=int, default=10)
    parser.add_argument("-n", "--n-iterations", type=int, default=1000)
    arguments = parser.parse_args()
    matrix = load(arguments.matrix)
    dense, fastest_r = matrix.toarray().astype(float), np.nan
    for name in arguments.runs:
        program, threads, *length = name.split(":")
        n_iterations = int(length[0]) if length else arguments.n_iterations
        runner = run_r if program in ("dense", "sparse") else run_ours
        run = in_fresh_process(runner, matrix, arguments.k, n_iterations, program, int(threads))
        if runner is run_r:
            fastest_r = np.fmin(fastest_r, run.seconds / n_iterations)
        chi_square = (((dense - run.cells @ run.genes.T) / np.maximum(0.1 * dense, 0.1)) ** 2).sum()
        print(
            f"{name:13} {run.seconds:8.2f} s {fastest_r * n_iterations / run.seconds:6.1f}x {run.peak_mb:6.0f} MB"
            f" {run.atoms:9,.0f} atoms  chi-square {chi_square:,.0f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
