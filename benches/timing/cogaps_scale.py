"""Times `factorize` on saved counts, and sets its memory beside the budget.

The budget, beyond the imports and the input, is 3x the CSR input plus 100 bytes for each element of the factors.
"""

import argparse
import warnings
from pathlib import Path
from typing import Any

import numpy as np

import cellgaps as cg
from benches.measure import in_fresh_process, measured


def measure(path: Path, k: int, n_iterations: int, sampler: Any) -> str:
    warnings.simplefilter("ignore", cg.ConvergenceWarning)
    cg.factorize(np.eye(40) + 1, 2, model="cogaps", n_iterations=20)  # Fewer cells would skip some imports.
    matrix = cg.read(path).X
    budget_mb = (3 * 8 * matrix.nnz + 100 * k * sum(matrix.shape)) / 1e6
    with measured() as cost:
        fit = cg.factorize(matrix, k, model="cogaps", n_iterations=n_iterations, sampler=sampler, seed=0)
    return (
        f"{matrix.shape[0]:,} cells x {matrix.shape[1]:,} genes, {matrix.nnz:,} values, K = {k}: {cost.seconds:.2f} s,"
        f" peak {cost.peak_mb:.0f} MB, added {cost.added_mb:.0f} MB of {budget_mb:.0f}."
        f" {fit.diagnostics.verdict}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", type=Path, nargs="+")
    parser.add_argument("-k", type=int, nargs="+", default=[10])
    parser.add_argument("-n", "--n-iterations", type=int, default=200)
    parser.add_argument("--sampler", choices=["blocks", "queue"], default="blocks")
    arguments = parser.parse_args()
    for path in arguments.paths:
        for k in arguments.k:
            print(in_fresh_process(measure, path, k, arguments.n_iterations, arguments.sampler), flush=True)


if __name__ == "__main__":
    main()
