"""The trial that damages nothing, and compares the imputed data with what is known of the cells."""

import logging
from collections import defaultdict
from importlib.util import find_spec
from typing import Any

import numpy as np

from cellgaps.data.scale import Scale
from cellgaps.data.sparse import Matrix, with_values
from cellgaps.evaluation.known import Known
from cellgaps.metrics.checks import Codes, generator
from cellgaps.metrics.clustering import kmeans, kmeans_scores
from cellgaps.metrics.embedding import components_of
from cellgaps.metrics.fidelity import pcc, sse
from cellgaps.metrics.graph import communities, nearest_cells, scaled_components, shared_neighbors
from cellgaps.metrics.harm import Findings, Types
from cellgaps.metrics.markers import MarkerZeros
from cellgaps.metrics.scores import ari, kendall_tau, pos
from cellgaps.metrics.trajectory import pseudotime
from cellgaps.metrics.trials import paper_scale

log = logging.getLogger("cellgaps")

KMEANS_RUNS, LEIDEN_RUNS = 20, 3
RESOLUTIONS = (0.3, 0.6, 1.0)
"""People try a few resolutions, so each run of Leiden is scored at the best of these."""
TREE_SIZES = range(3, 9)
"""One tree is a noisy judge, so the scores of trees with each of these numbers of clusters are averaged."""
MOST_CLUSTERS, CELLS_PER_CLUSTER = 20, 50


class Intact:
    """Without labels, clusters of the unimputed cells stand in for types in the tests of markers."""

    def __init__(self, matrix: Matrix, scale: Scale, known: Known, seed: int) -> None:
        self.given, self.scale, self.known, self.seed = matrix, scale, known, seed
        points, groups = scaled_components(matrix, self.scale, generator(seed)), known.groups
        if groups is None:
            count = int(np.clip(len(points) // CELLS_PER_CLUSTER, 2, MOST_CLUSTERS))
            groups = np.unique(kmeans(points, count, 3, generator(seed)), return_inverse=True)[1]
        else:
            self.graph, self.zeros = nearest_cells(points), MarkerZeros(matrix, self.scale, groups)
            if not find_spec("igraph"):
                log.info("skipping graph clustering, which needs `pip install igraph`")
        self.types = Types(matrix, scale, groups, known.genes)

    def score(self, imputed: Matrix) -> dict[str, Any]:
        """Scores, and under "harmed" a phrase for each type that is."""
        known, findings = self.known, self.types.markers(imputed)
        scores: dict[str, float] = {}
        if known.groups is not None or known.stages is not None:
            points = components_of(imputed, self.scale, generator(self.seed))
        if known.groups is not None:
            graph = nearest_cells(scaled_components(imputed, self.scale, generator(self.seed)))
            findings.append(self.types.purity(self.graph, graph))
            scores |= self.zeros.score(imputed) | (self._leiden(graph, known.groups) if find_spec("igraph") else {})
            runs = kmeans_scores(points, known.groups, runs=KMEANS_RUNS, seed=self.seed)
            scores |= _with_error("ari", runs["ari"].to_list()) | {"nmi": float(runs["nmi"].to_numpy().mean())}
        if known.stages is not None:
            orders = [pseudotime(points, stages=known.stages, n_clusters=k, seed=self.seed) for k in TREE_SIZES]
            scores |= _with_error("pos", [pos(known.stages, order.pseudotime) for order in orders])
            scores["kendall_tau"] = float(np.mean([kendall_tau(known.stages, order.pseudotime) for order in orders]))
        if known.truth is not None:
            truth, guess = (with_values(m, paper_scale(m.data, self.scale)) for m in (known.truth, imputed))
            scores |= {"truth_rmse": sse(truth, guess) / np.prod(truth.shape) ** 0.5, "truth_pcc": pcc(truth, guess)}
        by_type = {name: value for found, _ in findings for name, value in found.items()}
        return by_type | scores | {"harmed": self._harmed(findings)}

    def _leiden(self, graph: Codes, groups: Codes) -> dict[str, float]:
        weights = shared_neighbors(graph)
        runs = [
            max(ari(groups, communities(weights, "leiden", resolution, self.seed + run)) for resolution in RESOLUTIONS)
            for run in range(LEIDEN_RUNS)
        ]
        return _with_error("leiden_ari", runs)

    def _harmed(self, findings: list[Findings]) -> list[str]:
        """The smallest type comes first, since an average hides it best."""
        harms = defaultdict(list)
        for _, phrases in findings:
            for group, phrase in phrases.items():
                harms[group].append(phrase)
        sizes, names = self.types.sizes, self.known.names
        return [
            f"{'a cluster' if names is None else names[group]} ({sizes[group]:,} cells) {', and '.join(harms[group])}"
            for group in sorted(harms, key=sizes.__getitem__)
        ]


def _with_error(name: str, runs: list[float]) -> dict[str, float]:
    return {name: float(np.mean(runs)), f"{name}_se": float(np.std(runs, ddof=1) / len(runs) ** 0.5)}
