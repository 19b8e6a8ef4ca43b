"""Sets the default `factorize` beside cNMF: how well each finds known programmes or cell types, and its CPU time.

    python -m benches.accuracy.programmes [RESTARTS] [COUNTS.h5ad:K ...]

It runs on simulated programmes, and on any files given, which need obs["label"]. cNMF must be installed. Its default
is 100 restarts, and this gives it 20 unless told otherwise.
"""

import contextlib
import io
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from functools import partial

import anndata
import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import average_precision_score

import cellgaps as cg
from benches.measure import measured


def by_cellgaps(data: anndata.AnnData, k: int) -> np.ndarray:
    return cg.factorize(data, k, seed=0).cell_mean


def by_cnmf(data: anndata.AnnData, k: int, restarts: int) -> np.ndarray:
    from cnmf import cNMF

    counts = anndata.AnnData(data.X[:, data.X.getnnz(axis=0) >= 5].astype(np.float64))
    counts.var_names = [f"gene{number}" for number in range(counts.n_vars)]
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        counts.write_h5ad(path := f"{folder}/counts.h5ad")
        peer = cNMF(output_dir=folder, name="peer")
        peer.prepare(counts_fn=path, components=[k], n_iter=restarts, seed=0)
        peer.factorize()
        peer.combine()
        peer.consensus(k=k, show_clustering=False, build_ref=False)
        return np.nan_to_num(peer.load_results(K=k, density_threshold=0.5)[0].to_numpy())


def accuracy(data: anndata.AnnData, weights: np.ndarray) -> float:
    """The mean correlation with the true weights, or else the average precision of each type's best pattern."""
    if (truth := data.obsm.get("true_patterns")) is not None:
        alike = np.nan_to_num(np.corrcoef(truth.T, weights.T)[: truth.shape[1], truth.shape[1] :])
        return float(alike[linear_sum_assignment(alike, maximize=True)].mean())
    labels = data.obs["label"].to_numpy(str)
    types = [name for name, count in zip(*np.unique(labels, return_counts=True), strict=True) if count >= 10]
    return float(np.mean([max(average_precision_score(labels == name, each) for each in weights.T) for name in types]))


def cases(files: list[str]) -> Iterator[tuple[str, anndata.AnnData, int]]:
    for k, depth in (8, 2000), (12, 600):
        data = cg.simulate(2000, 3000, n_patterns=k, library_size=depth, de_location=1.0, bcv=0.4, seed=k)
        yield f"{k} programmes, {depth} molecules", data, k
    for path, _, count in (file.rpartition(":") for file in files):
        yield path, cg.read(path), int(count)


def main(restarts: str = "20", *files: str) -> None:
    warnings.simplefilter("ignore")
    for name, data, k in cases(list(files)):
        for method, run in ("cellgaps", by_cellgaps), ("cNMF", partial(by_cnmf, restarts=int(restarts))):
            start = time.process_time()
            with measured() as cost:
                weights = run(data, k)
            costs = f"{time.process_time() - start:.1f} CPU s, {cost.added_mb:.0f} MB added"
            print(f"{name}, {method}: {accuracy(data, weights):.3f}, {costs}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
