"""What evaluating and simulating cost.

python -m benches.timing.evaluating command ../shared/data/pbmc_facs.h5ad --labels label
python -m benches.timing.evaluating memory [METRIC ...]
python -m benches.timing.evaluating simulator
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import polars as pl

import cellgaps as cg
from benches.measure import measured
from cellgaps import metrics

CELLS, GENES = 50_000, 2000


def command(*arguments: str) -> None:
    """The whole process, imports and reading included, against the imputations inside it."""
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "scores.csv")
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "cellgaps", "evaluate", *arguments, "-o", table], check=True)
        total = time.perf_counter() - start
        _, average, *asked = pl.read_csv(table)["seconds"]
    print(f"{total:.1f} s in all, {sum(asked):.1f} s in the imputers asked for, {average:.1f} s in the baseline's")
    print(f"{total / (sum(asked) + average):.2f}x all the imputations, {total / sum(asked):.2f}x those asked for")


def memory(*names: str) -> None:
    data = cg.simulate(CELLS, GENES, paths=True, library_size=GENES / 2, zeros=0.9, seed=0)
    truth, labels, stages = data.layers["truth"], data.obs["label"].to_numpy(), data.obs["time"].round().to_numpy()
    points = metrics.principal_components(data)
    calls: dict[str, Callable[[], object]] = {
        "ari, nmi": lambda: metrics.kmeans_scores(points, labels, runs=1),
        "pos, kendall_tau": lambda: (metrics.pos(stages, points[:, 0]), metrics.kendall_tau(stages, points[:, 0])),
        "silhouette": lambda: metrics.silhouette(points, labels),
        "sse, pcc": lambda: (metrics.sse(truth, data), metrics.pcc(truth, data)),
        "correlation_agreement": lambda: metrics.correlation_agreement(truth, data, between="cells"),
        "de_auc": lambda: metrics.de_auc(truth, data, labels),
        "pseudotime": lambda: metrics.pseudotime(points),
        "consensus_clusters": lambda: metrics.consensus_clusters(data, 3),
        "graph_clusters": lambda: metrics.graph_clusters(points),
        "evaluate": lambda: cg.evaluate(data, lambda matrix: matrix, labels="label", time="time", truth="truth"),
        "umap": lambda: metrics.umap(points),
        "tsne": lambda: metrics.tsne(points),
    }
    print(f"{CELLS:,} cells x {GENES:,} genes; cells x cells in float32 would be {4e-6 * CELLS**2:,.0f} MB")
    for name in names or calls:
        with measured() as cost:
            calls[name]()
        print(f"{name:24}{cost.added_mb:6.0f} MB added, {cost.peak_mb:5.0f} MB peak", flush=True)


def simulator() -> None:
    with tempfile.TemporaryDirectory() as folder, measured() as cost:
        path = Path(folder, "million.h5ad")
        cg.simulate_to_file(path, 1_000_000, GENES, library_size=GENES / 2, zeros=0.9, truth=False, seed=0)
        size = path.stat().st_size
    print(f"a million cells x {GENES:,} genes: {cost.seconds:.1f} s, peak {cost.peak_mb:.0f} MB, {size / 1e9:.1f} GB")


if __name__ == "__main__":
    parts: dict[str, Callable[..., None]] = {"command": command, "memory": memory, "simulator": simulator}
    parts[sys.argv[1]](*sys.argv[2:])
