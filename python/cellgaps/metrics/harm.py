"""What an imputer does to each cell type, since an average hides the loss of a rare one."""

from collections.abc import Sequence

import numpy as np

from cellgaps.data.scale import Scale
from cellgaps.data.sparse import Matrix
from cellgaps.metrics.checks import Codes, Floats
from cellgaps.metrics.markers import EXPRESSED, FILLED, SILENT
from cellgaps.metrics.matrices import divided, linear, membership, size_factors

SMALLEST_TYPE = 5
LUCK = 1e-4
"""A few cells may all miss a gene that they have. They lack it only if that is this unlikely."""
GIVEN_TO, GIVEN_LEVEL = 0.2, 0.15
"""A marker is false once a type that lacked it has it in this share of its cells, and at this share of its level."""
BEST_MARKERS, LEAST_LEAD, KEPT_LEVEL = 5, 2, 0.7
"""A type must keep this share of its best few markers, among those that lead every other type by this factor."""
PURITY_LOSS, STANDARD_ERRORS = 0.1, 2.5

Findings = tuple[dict[str, float], dict[int, str]]
"""Scores, and for each harmed type a phrase that says how."""


class Types:
    """The types of at least five cells, with the markers that each has and lacks before imputation."""

    def __init__(self, matrix: Matrix, scale: Scale, groups: Codes, genes: Sequence[str]) -> None:
        self.scale, self.groups, self.genes, self.sizes = scale, groups, genes, np.bincount(groups)
        self.judged = np.flatnonzero(self.sizes >= SMALLEST_TYPE)
        self.members = divided(membership(groups)[self.judged], self.sizes[self.judged].astype(float))
        self.depths = size_factors(linear(matrix, scale))
        self.seen, self.before = (self.members @ (matrix > 0)).toarray(), self._levels(matrix)
        highest = self.seen.max(axis=0, initial=0)
        is_no_luck = np.maximum(1 - highest, 0) ** self.sizes[self.judged, None] < LUCK
        self.lacks = (self.seen <= SILENT) & (highest >= EXPRESSED) & is_no_luck

    def _levels(self, matrix: Matrix) -> Floats:
        return np.asarray((self.members @ divided(linear(matrix, self.scale), self.depths)).toarray())

    def best_markers(self, row: int) -> Codes:
        """The genes that best set apart one of the judged types, the best first."""
        # The usual level of a gene keeps a few stray counts from leading.
        usual = np.median(self.before.max(axis=0), overwrite_input=True) + 0.5
        lead = (
            self.before[row] / (np.delete(self.before, row, axis=0).max(axis=0) + usual) * (self.seen[row] >= EXPRESSED)
        )
        best = np.argsort(-lead, kind="stable")[:BEST_MARKERS]
        return np.compress(lead[best] >= LEAST_LEAD, best)

    def markers(self, imputed: Matrix) -> list[Findings]:
        """The markers that types gained, and those that they lost."""
        if len(self.judged) < 2:
            return []
        after = self._levels(imputed)
        return [self._gained(imputed, after), self._lost(after)]

    def _gained(self, imputed: Matrix, after: Floats) -> Findings:
        genes = np.flatnonzero(self.lacks.any(axis=0))
        has = (self.members @ (linear(imputed[:, genes], self.scale) > FILLED)).toarray()
        gain = (after - self.before)[:, genes] / self.before[:, genes].max(axis=0, initial=0)
        is_false = self.lacks[:, genes] & (has > GIVEN_TO) & (gain >= GIVEN_LEVEL)
        phrases = {}
        for row in np.flatnonzero(is_false.any(axis=1)):
            worst, others = np.argmax(gain[row] * is_false[row]), int(is_false[row].sum()) - 1
            more = f" and {others:,} more" if others else ""
            phrases[self.judged[row]] = f"gains the marker {self.genes[genes[worst]]}{more}"
        return {"false_markers": float(is_false.sum() / self.lacks.sum())} if len(genes) else {}, phrases

    def _lost(self, after: Floats) -> Findings:
        kept, phrases = [], {}
        for row, group in enumerate(self.judged):
            if len(best := self.best_markers(row)):
                kept.append(float(after[row, best].sum() / self.before[row, best].sum()))
                if kept[-1] < KEPT_LEVEL:
                    phrases[int(group)] = f"keeps {kept[-1]:.0%} of its markers, such as {self.genes[best[0]]}"
        return {"lowest_level": min(kept)} if kept else {}, phrases

    def purity(self, before: Codes, after: Codes) -> Findings:
        """How many of a cell's neighbours in a graph are of its type. Both arrays list each cell's neighbours."""
        old, new = ((self.groups[graph] == self.groups[:, None]).mean(axis=1) for graph in (before, after))
        was, now = self.members @ old, self.members @ new
        variance = np.maximum(self.members @ (new - old) ** 2 - (now - was) ** 2, 0)
        error, phrases = np.sqrt(variance / (self.sizes[self.judged] - 1)), {}
        for row in np.flatnonzero(was - now > np.maximum(PURITY_LOSS, STANDARD_ERRORS * error)):
            shares = f"{now[row]:.0%} of its neighbours are its own, from {was[row]:.0%}"
            phrases[self.judged[row]] = f"mixes with other types ({shares})"
        return {"purity": float(now.mean()), "purity_loss": float(np.max(was - now))} if len(now) else {}, phrases
