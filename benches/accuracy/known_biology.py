"""What default fits of blood cells are called, and whether random gene sets are called as often as real ones.

python -m benches.accuracy.known_biology ../shared [SEEDS]
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import cellgaps as cg
from cellgaps.io.side.labels import gene_sets

SAME_CELLS = {"B": "CD19+ B", "CD14+ Mono": "CD14+ Monocyte"}
KNOWN_MARKERS = {"B": "CD79A", "NK": "GNLY", "CD16 Mono": "FCGR3A"}


def pattern_of(fit: cg.Factorization, column: str, label: str) -> str:
    return fit.associate(fit.annotations.obs[column] == label).filter(highest="True")["pattern"][0]


def swapped(sets: dict[str, list[str]], data, seed: int) -> dict[str, list[str]]:
    """Each gene is swapped for a random one among the hundred nearest to it in total counts."""
    random, by_total = np.random.default_rng(seed), data.var_names[np.argsort(np.ravel(data.X.sum(axis=0)))]
    places = {name: np.flatnonzero(by_total.isin(genes)) for name, genes in sets.items()}
    moved = {name: (at + random.integers(-50, 51, len(at))).clip(0, len(by_total) - 1) for name, at in places.items()}
    return {name: list(by_total[at]) for name, at in moved.items()}


def main(shared: Path, n_seeds: int) -> None:
    kang, hallmark = cg.read(shared / "data/kang_ifnb_2800.h5ad"), gene_sets(shared / "formats/h.all.v7.0.symbols.gmt")
    for seed in range(n_seeds):
        fit = cg.factorize(kang, 10, seed=seed)
        best = fit.enrich(hallmark).filter(pattern=pattern_of(fit, "condition", "STIM")).row(0, named=True)
        print(f"seed {seed}: the pattern of stimulated cells is {best['gene_set']}, q = {best['q_value']:.1g}")
        for label, gene in KNOWN_MARKERS.items():
            ranks = fit.markers().filter(pattern=pattern_of(fit, "label", label), gene=gene)["rank"].to_list()
            print(f"  {gene} has the rank {ranks} in the pattern of {label}")
        for method in ("specific", "z"):
            hits = [
                (fit.enrich(sets, method)["q_value"] < 0.05).sum() for sets in (hallmark, swapped(hallmark, kang, seed))
            ]
            print(f"  {method}: {hits[0]} hallmark sets and {hits[1]} random ones at q < 0.05")

        fit = cg.factorize(shared / "data/pbmc3k.h5ad", 8, seed=seed)
        projected = fit.project(shared / "data/pbmc_facs.h5ad", seed=seed)
        for ours, theirs in SAME_CELLS.items():
            weights = projected.cell_mean[:, fit.pattern_names.index(pattern_of(fit, "label", ours))]
            area = roc_auc_score(projected.annotations.obs["label"] == theirs, weights)
            print(f"  the pattern of {ours} finds {theirs} with a ROC area of {area:.3f}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 3)
