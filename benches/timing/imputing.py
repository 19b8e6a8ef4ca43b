"""Times `impute`, each run in a fresh process.

peers  beside MAGIC and ALRA, on the genes that more than three cells have
small  the same, with the counts thinned until a cell shows 150 genes, and on a panel of 150 genes
paper  the paper preset beside the NumPy version of the tests, whose time is scaled up from a few cells
scale  from file to file, with the output streamed
recall the share of the true neighbours that the approximate search finds
"""

import argparse
import importlib
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.optimize import brentq

import cellgaps as cg
from benches import peers
from benches.measure import Cost, in_fresh_process, measured
from cellgaps import _native
from cellgaps.data.scale import Scale
from cellgaps.data.sparse import Matrix
from cellgaps.metrics.matrices import entries_where, size_factors
from cellgaps.sclrtc.depths import Cells
from cellgaps.sclrtc.neighbors import Axes
from cellgaps.sclrtc.prepare import SAMPLE
from cellgaps.sclrtc.search import nearest
from cellgaps.sclrtc.settings import PRESETS, TOLERANCES

FEW_GENES = 150
NUMPY_CELLS = 3
RECALL_CELLS = 1000


def seen_genes(path: Path, version: str = "whole") -> Matrix:
    matrix: Matrix = cg.read(path).X
    if version == "panel":  # Like a designed panel, it has genes that are often seen, but not the very strongest.
        return matrix[:, np.sort(np.argsort(-matrix.getnnz(axis=0))[100 : 100 + 10 * FEW_GENES : 10])]
    if version == "shallow":
        share = brentq(lambda kept: np.sum(1 - (1 - kept) ** matrix.data) / matrix.shape[0] - FEW_GENES, 0, 1)
        matrix = entries_where(matrix, np.random.default_rng(0).binomial(matrix.data.astype(int), share))
    return matrix[:, matrix.getnnz(axis=0) > 3]


def cost_of(name: str, path: Path, version: str = "whole") -> Cost:
    matrix = seen_genes(path, version)
    importlib.import_module({"magic": "magic", "alra": "halra"}.get(name, "cellgaps.jobs.impute"))
    with measured() as cost:
        cg.impute(matrix, preset=name, seed=0) if name in PRESETS else getattr(peers, name)(matrix)
    return cost


def beside_peers(path: Path, version: str = "whole") -> str:
    costs = {name: in_fresh_process(cost_of, name, path, version) for name in ("default", "alra", "magic")}
    ours, *theirs = costs.values()
    time = min(cost.seconds for cost in theirs) / ours.seconds
    memory = min(cost.peak_mb for cost in theirs) / ours.peak_mb
    each = "; ".join(f"{name} {cost.seconds:.3f} s, {cost.peak_mb:.0f} MB" for name, cost in costs.items())
    return f"{each}. {time:.1f}x in time, {memory:.1f}x in memory"


def with_less(path: Path) -> str:
    return "".join(f"\n  {version}: {beside_peers(path, version)}" for version in ("shallow", "panel"))


def beside_numpy(path: Path) -> str:
    sys.path.append(str(Path(__file__).parents[2] / "tests"))
    reference = importlib.import_module("reference.sclrtc")
    counts, ours = seen_genes(path).toarray(), in_fresh_process(cost_of, "paper", path).seconds
    with measured() as search:
        reference.paper(counts, cells=[])
    with measured() as few:
        cells = np.linspace(0, len(counts), NUMPY_CELLS + 2, dtype=int)[1:-1]
        reference.paper(counts, cells=cells, tolerance=TOLERANCES["admm"])
    theirs = search.seconds + (few.seconds - search.seconds) * len(counts) / NUMPY_CELLS
    return f"paper {ours:.2f} s; NumPy {theirs:.0f} s. {theirs / ours:.0f}x"


def stream(path: Path) -> str:
    importlib.import_module("cellgaps.jobs.impute")
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "imputed.h5ad")
        with measured() as cost:
            cells = cg.impute_to_file(path, output, seed=0)
        written = output.stat().st_size / 1e6
    return f"{len(cells):,} cells: {cost.seconds:.2f} s, peak {cost.peak_mb:.0f} MB, output {written:.0f} MB"


def at_scale(path: Path) -> str:
    return in_fresh_process(stream, path)


def recall(path: Path) -> str:
    from sklearn.neighbors import NearestNeighbors

    matrix, job = cg.read(path).X, _native.Job(_native.available_threads(), int)
    sizes = size_factors(matrix).astype(np.float32)
    cells = Cells(matrix, Scale("counts"), sizes, sizes)
    chosen = np.random.default_rng(0).permutation(len(sizes))
    points = Axes.learn(cells.take(chosen[:SAMPLE]).native(), 0, job).place(cells.native(), job)
    found = nearest(points, 30, job)[0][chosen[:RECALL_CELLS], 1:]
    exact = NearestNeighbors(n_neighbors=30, algorithm="brute").fit(points).kneighbors(points[chosen[:RECALL_CELLS]])[1]
    return f"recall {(found[:, :, None] == exact[:, None]).any(axis=2).mean():.3f}"


def main() -> None:
    benchmarks = {"peers": beside_peers, "small": with_less, "paper": beside_numpy, "scale": at_scale, "recall": recall}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("paths", type=Path, nargs="+")
    arguments = parser.parse_args()
    for path in arguments.paths:
        print(f"{path.stem}: {benchmarks[arguments.benchmark](path)}", flush=True)


if __name__ == "__main__":
    main()
