"""Runs both jobs on simulated counts, whose truth is known, and saves a picture as demo.png."""

import numpy as np
from matplotlib.figure import Figure

import cellgaps as cg

data = cg.simulate(n_cells=600, n_genes=1000, n_patterns=4, seed=0)
imputed = cg.impute(data, seed=0)
fit = cg.factorize(data, n_patterns=4, seed=0)

matrices = {"True counts": data.layers["truth"], "With dropouts": data.X, "Imputed": imputed.matrix}
true, observed, filled = (np.log1p(matrix.toarray()) for matrix in matrices.values())
dropped = (true > 0) & (observed == 0)
before, after = (np.sqrt(np.mean((values - true)[dropped] ** 2)) for values in (observed, filled))
agreement = np.corrcoef(data.obsm["true_patterns"].T, fit.cell_mean.T)[:4, 4:].max(axis=1)
print(f"{imputed}\n  Error at the dropouts, on the log scale: {before:.2f} before, {after:.2f} after.")
print(f"{fit}\n  Correlation of each planted programme with the pattern found: {np.round(agreement, 2)}")

cells = np.lexsort((fit.cell_mean.max(axis=1), fit.cell_mean.argmax(axis=1)))
genes = fit.gene_names.get_indexer(fit.top_genes(15)["gene"])
figure = Figure(figsize=(10, 3), layout="constrained")
*panels, last = figure.subplots(1, 4, width_ratios=[3, 3, 3, 2], sharey=True)
for axes, title, values in zip(panels, matrices, (true, observed, filled), strict=True):
    axes.imshow(
        values[np.ix_(cells, genes)], aspect="auto", interpolation="none", vmax=np.quantile(true[:, genes], 0.99)
    )
    axes.set(title=title, xlabel="marker genes", xticks=[], yticks=[])
last.imshow(fit.cell_mean[cells], aspect="auto", interpolation="none", cmap="magma")
last.set(title="Cell weights", xlabel="patterns", xticks=[])
panels[0].set_ylabel("cells")
figure.savefig("demo.png", dpi=90)
print("Saved demo.png")
