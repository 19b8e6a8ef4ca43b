"""Whether default fits of 2,000 variable genes converge, and find what is known of three blood datasets.

python -m benches.accuracy.known_biology ../shared [SEEDS]
"""

import sys
from pathlib import Path

import scanpy as sc
from sklearn.metrics import roc_auc_score

import cellgaps as cg

SAME_CELLS = {"B": "CD19+ B", "CD14+ Mono": "CD14+ Monocyte"}


def fit_variable_genes(path: Path, n_patterns: int, seed: int) -> cg.Factorization:
    data = cg.read(path)
    logged = sc.pp.log1p(sc.pp.normalize_total(data, copy=True), copy=True)
    variable = sc.pp.highly_variable_genes(logged, n_top_genes=2000, inplace=False)["highly_variable"]
    fit = cg.factorize(data, n_patterns, mask_var=variable.to_numpy(), seed=seed)
    print(f"{path.stem}, seed {seed}: {fit!r}, R-hat {fit.diagnostics.r_hat:.2f}")
    return fit


def main(shared: Path, n_seeds: int) -> None:
    for seed in range(n_seeds):
        fit = fit_variable_genes(shared / "data/kang_ifnb_2800.h5ad", 10, seed)
        best = fit.associate("condition").row(0, named=True)
        print(f"  {best['pattern']} is highest in {best['highest']}, effect {best['effect']:.2f}")
        for method in ("z", "ranked", "markers"):
            sets = fit.enrich(shared / "formats/h.all.v7.0.symbols.gmt", method).filter(pattern=best["pattern"])
            print(f"  {method}: {sets['gene_set'][0]}, q = {sets['q_value'][0]:.1g}")

        fit = fit_variable_genes(shared / "data/pbmc3k.h5ad", 8, seed)
        projected = fit.project(shared / "data/pbmc_facs.h5ad", seed=seed)
        for ours, theirs in SAME_CELLS.items():
            pattern = fit.associate(fit.annotations.obs["label"] == ours).filter(highest="True")["pattern"][0]
            weights = projected.cell_mean[:, fit.pattern_names.index(pattern)]
            area = roc_auc_score(projected.annotations.obs["label"] == theirs, weights)
            print(f"  {pattern} finds {theirs} with a ROC area of {area:.3f}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 3)
