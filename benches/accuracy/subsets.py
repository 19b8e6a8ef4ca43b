"""Sets fits in subsets beside a whole fit: on planted programmes, or on the genes of a file that vary most."""

import argparse
import warnings
from pathlib import Path

import anndata
import numpy as np

import cellgaps as cg
from cellgaps.cogaps.diagnostics.modes import similarities
from cellgaps.cogaps.settings import Axis

SIDES: tuple[Axis, ...] = ("cells", "genes")


def compare(data: anndata.AnnData, genes: np.ndarray | None, k: int, n_subsets: int, n_iterations: int) -> None:
    def fit(seed: int, n_subsets: int | None = None, split: Axis | None = None) -> cg.Factorization:
        options = {"mask_var": genes, "n_iterations": n_iterations, "n_subsets": n_subsets, "split": split}
        return cg.factorize(data, k, model="cogaps", seed=seed, **options)

    whole, *others = sorted(map(fit, range(3)), key=lambda each: each.chi_square)
    rivals = {f"whole, seed {other.seed}": other for other in others}
    for name, other in (rivals | {f"{n_subsets} subsets of {side}": fit(0, n_subsets, side) for side in SIDES}).items():
        alike = similarities(whole, other)
        gene_sd, cell_sd = (np.mean(getattr(other, sd)) / np.mean(getattr(whole, sd)) for sd in ("gene_sd", "cell_sd"))
        print(
            f"{name}: similarity lowest {alike.min():.3f}, median {np.median(alike):.3f};"
            f" chi-square x{other.chi_square / whole.chi_square:.4f}; mean SD x{gene_sd:.2f} (genes), x{cell_sd:.2f}"
            f" (cells). {other.diagnostics.verdict}",
            flush=True,
        )


def most_variable(data: anndata.AnnData, count: int) -> np.ndarray:
    logged = data.X.multiply(1e4 / data.X.sum(axis=1)).log1p()
    variances = np.ravel(logged.power(2).mean(axis=0)) - np.ravel(logged.mean(axis=0)) ** 2
    return np.asarray(variances >= np.sort(variances)[-count])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, nargs="?", help="counts; default: 2,000 simulated cells x 1,000 genes")
    parser.add_argument("-k", type=int, default=6)
    parser.add_argument("--n-subsets", type=int, default=4)
    parser.add_argument("-n", "--n-iterations", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=0, help="of the simulation")
    given = parser.parse_args()
    warnings.simplefilter("ignore", cg.ConvergenceWarning)
    data = cg.read(given.path) if given.path else cg.simulate(2000, 1000, n_patterns=given.k, seed=given.seed)
    compare(data, most_variable(data, 1000) if given.path else None, given.k, given.n_subsets, given.n_iterations)


if __name__ == "__main__":
    main()
