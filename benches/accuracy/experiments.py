"""Reruns the scLRTC paper's experiments, prints their tables as Markdown, and draws their figures.

    python -m benches.accuracy.experiments ../shared/data --cache experiments-cache --figures docs/figures

A dataset is an .h5ad file of untransformed values. One with obs["time"] gets the trajectory test. Any other with
obs["label"] gets the tests of `evaluate` and, if it is small, the paper's slower tests of clustering. Two simulations
are always added. Every result is cached: delete a method's folder in the cache when that method changes.
"""

import argparse
import json
import math
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from anndata import AnnData

import cellgaps as cg
from benches import peers
from cellgaps import metrics
from cellgaps.data.sparse import Matrix
from cellgaps.evaluation.intact import Intact
from cellgaps.evaluation.known import Known
from cellgaps.evaluation.settings import EvaluateOptions
from cellgaps.io.atomic import atomic_output
from cellgaps.io.inputs import as_expression
from cellgaps.metrics.trials import Imputer, apply
from cellgaps.running.checkpoint import fingerprint

Scores = dict[str, Any]


def preset(name: Any) -> Imputer:
    return lambda matrix: cg.impute(matrix, preset=name, scale="linear", seed=0, progress=False).matrix


METHODS: dict[str, Imputer] = {
    "none": lambda matrix: matrix,
    "default": preset("default"),
    "paper": preset("paper"),
    "denoise": preset("denoise"),
    "MAGIC": peers.magic,
    "ALRA": peers.alra,
}
ALRA_FEWEST_CELLS = 101
SMALL = 300
SEEDS = range(5)
ZEROS = (40, 70)
SPLATTER: dict[str, Any] = {
    "groups": [0.3, 0.3, 0.4],
    "de_probability": [0.05, 0.08, 0.01],
    "de_location": 0.5,
    "de_scale": 0.8,
    "library_size": math.exp(11),
}
TABLES = {
    "leiden_ari": "Leiden, ARI",
    "purity": "Purity",
    "false_markers": "False markers",
    "lowest_level": "Lowest level",
    "deviance_explained": "Deviance explained",
    "consensus_ari": "Consensus clustering, ARI",
    "tsne_ari": "t-SNE and k-means, ARI",
    "silhouette": "Silhouette on UMAP",
    "masked_pcc": "Masking, r",
    "masked_rmse": "Masking, RMSE",
    "truth_sse": "Against the full matrix, SSE",
    "genes": "Gene-gene correlations",
    "de_auc": "Differential genes, ROC area",
    "pos": "Trajectory, POS",
}


@dataclass
class Run:
    """One method on one dataset."""

    name: str
    data: AnnData
    method: str
    cache: Path

    def file(self, ending: str) -> Path:
        folder, matrix = self.cache / self.method, self.data.X
        folder.mkdir(parents=True, exist_ok=True)
        return folder / f"{self.name}-{fingerprint(matrix.indices, matrix.data)[:8]}.{ending}"

    def imputed(self) -> Matrix:
        if not (path := self.file("npz")).exists():
            with atomic_output(path) as draft:
                sp.save_npz(draft, apply(METHODS[self.method], self.data.X).astype(np.float32), compressed=False)
        return sp.csr_matrix(sp.load_npz(path))

    def points(self) -> Any:
        return metrics.principal_components(self.imputed(), scale="linear")

    def scores(self, test: "Test") -> Scores:
        if not (path := self.file(f"{test.__name__}.json")).exists():
            start = time.process_time()
            path.write_text(json.dumps(test(self)))
            print(self.name, self.method, test.__name__, f"{time.process_time() - start:.1f} s", file=sys.stderr)
        return dict(json.loads(path.read_text()))


Test = Callable[[Run], Scores]


def types(run: Run) -> Scores:
    expression = as_expression(run.data, scale="linear")
    known = Known(expression, EvaluateOptions(labels="label"), np.arange(run.data.n_obs))
    return Intact(expression.matrix, expression.scale, known, 0).score(run.imputed())


def molecules(run: Run) -> Scores:
    return metrics.held_out_molecules(run.data, METHODS[run.method]) if np.mean(run.data.X.data == 1) > 0.2 else {}


def consensus(run: Run) -> Scores:
    labels = run.data.obs["label"]
    clusters = metrics.consensus_clusters(run.imputed(), labels.nunique(), scale="linear")
    return {"consensus_ari": metrics.ari(labels, clusters)}


def tsne_kmeans(run: Run) -> Scores:
    runs = metrics.tsne_kmeans(run.points(), run.data.obs["label"])
    return {"tsne_ari": runs["ari"].to_list()}


def silhouette(run: Run) -> Scores:
    return {"silhouette": metrics.silhouette(metrics.umap(run.points()), run.data.obs["label"], squared=True)}


def masking(run: Run) -> Scores:
    return metrics.masking(run.data, METHODS[run.method], repeats=1, scale="linear").row(0, named=True)


def trajectory(run: Run) -> Scores:
    stages, points = run.data.obs["time"].rank(method="dense"), run.points()
    orders = [metrics.pseudotime(points, stages=stages, seed=seed).pseudotime for seed in SEEDS]
    return {"pos": np.mean([metrics.pos(stages, order) for order in orders])}


def recovery(run: Run) -> Scores:
    truth, imputed = run.data.layers["truth"], run.imputed()
    logs = [matrix.log1p() / math.log(10) for matrix in (truth, imputed)]
    return {
        "truth_sse": metrics.sse(*logs),
        "genes": metrics.correlation_agreement(*logs),
        "de_auc": metrics.de_auc(truth, imputed, run.data.obs["label"].to_numpy()),
    }


def datasets(paths: list[Path], max_cells: int | None) -> Iterator[tuple[str, AnnData, list[Test]]]:
    for file in (file for path in paths for file in (sorted(path.glob("*.h5ad")) if path.is_dir() else [path])):
        data = cg.read(file)
        if "label_sclrtc" in data.obs:
            data.obs["label"] = data.obs["label_sclrtc"]
        if "time" in data.obs:
            yield file.stem, reduced(data, max_cells), [trajectory]
        elif "label" in data.obs:
            data = reduced(data[~data.obs["label"].isin(["unlabelled", "unknown"])], max_cells)
            slow: list[Test] = [consensus, tsne_kmeans, silhouette] if data.n_obs <= SMALL else []
            yield file.stem, data, [types, molecules, masking, *slow]
        else:
            print(f"{file} has no labels or times: skipped", file=sys.stderr)
    for zeros in ZEROS:
        yield f"simulated_{zeros}", cg.simulate(500, 1000, zeros=zeros / 100, seed=0, **SPLATTER), [recovery]


def reduced(data: AnnData, max_cells: int | None) -> AnnData:
    """At most `max_cells` random cells, and as in the paper only the genes that more than 3 of them show."""
    data = data[np.sort(np.random.default_rng(0).permutation(data.n_obs)[:max_cells])]
    return data[:, data.X.getnnz(axis=0) > 3].copy()


def print_tables(results: dict[str, dict[str, Scores]], methods: list[str]) -> None:
    print("| Test | Dataset |", " | ".join(methods), "|\n|---|---|" + "--:|" * len(methods))
    for score, title in TABLES.items():
        for name, by_method in results.items():
            found = {method: scores[score] for method, scores in by_method.items() if score in scores}
            if found:
                print(f"| {title} | {name} |", " | ".join(cell(score, found, method) for method in methods), "|")
                title = ""
    for name, by_method in results.items():
        for method, scores in by_method.items():
            if scores.get("harmed"):
                print(f"\n{method} on {name}: {'; '.join(scores['harmed'])}")


def cell(score: str, found: dict[str, Any], method: str) -> str:
    """The best is bold. Runs give their median, and a star if the rank-sum test tells them from no imputation."""
    sign, digits = -1 if score.endswith(("sse", "rmse", "false_markers")) else 1, 0 if score.endswith("sse") else 3
    values = {name: round(float(np.median(runs)), digits) for name, runs in found.items() if np.isfinite(runs).all()}
    if method not in values:
        return "-"
    text, runs = f"{values[method]:.{digits}f}", found[method]
    differs = np.ndim(runs) and metrics.rank_sum(runs, found.get("none", runs)) < 0.05
    is_best = sign * values[method] == max(sign * value for value in values.values())
    return (f"**{text}**" if is_best else text) + (r" \*" if differs else "")


def draw(runs: dict[str, list[Run]], folder: Path) -> None:
    """The first simulation, the time course with the most cells, and the dataset with the most labels of the small."""
    from PIL import Image

    def versions(chosen: list[Run]) -> dict[str, Matrix]:
        return {run.method: run.imputed() for run in chosen}

    def save(figure: Any, name: str) -> None:
        figure.savefig(path := folder / f"{name}.png", dpi=80)
        Image.open(path).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)

    folder.mkdir(parents=True, exist_ok=True)
    simulated = runs[f"simulated_{ZEROS[0]}"]
    truth = simulated[0].data.layers["truth"]
    save(cg.plot.true_vs_imputed(truth, versions(simulated), observed=simulated[0].data.X), "dropouts")
    real = [chosen for chosen in runs.values() if "truth" not in chosen[0].data.layers]
    if timed := [chosen for chosen in real if "time" in chosen[0].data.obs]:
        chosen = max(timed, key=lambda chosen: chosen[0].data.n_obs)
        save(cg.plot.trajectory(versions(chosen), chosen[0].data.obs["time"].to_numpy()), "trajectory")
    if small := [chosen for chosen in real if "time" not in chosen[0].data.obs and chosen[0].data.n_obs <= SMALL]:
        chosen = max(small, key=lambda chosen: chosen[0].data.obs["label"].nunique())
        save(cg.plot.embeddings(versions(chosen), chosen[0].data.obs["label"].to_numpy(), method="umap"), "umap")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="*", help=".h5ad files, or folders of them")
    parser.add_argument("--cache", type=Path, required=True, help="a folder for the results so far")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--max-cells", type=int, help="sample larger datasets down to this many cells")
    parser.add_argument("--figures", type=Path, help="a folder to draw into")
    arguments = parser.parse_args()
    runs: dict[str, list[Run]] = {}
    results: dict[str, dict[str, Scores]] = {}
    for name, data, tests in datasets(arguments.data, arguments.max_cells):
        print(f"{name}: {data.n_obs:,} cells x {data.n_vars:,} genes", file=sys.stderr)
        able = [method for method in arguments.methods if method != "ALRA" or data.n_obs >= ALRA_FEWEST_CELLS]
        runs[name] = [Run(name, data, method, arguments.cache) for method in able]
        results[name] = {
            run.method: {key: value for test in tests for key, value in run.scores(test).items()} for run in runs[name]
        }
    print_tables(results, arguments.methods)
    if arguments.figures:
        draw(runs, arguments.figures)


if __name__ == "__main__":
    main()
