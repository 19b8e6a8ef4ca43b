"""The plain record of a fit, which everything that interprets or draws one takes."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar, cast

import anndata
import numpy as np
import polars as pl

from cellgaps.cogaps.diagnostics.verdict import Diagnostics
from cellgaps.cogaps.models import MODELS
from cellgaps.cogaps.posterior import Floats, Posterior
from cellgaps.cogaps.settings import Settings
from cellgaps.cogaps.subsets.consensus import Subsets
from cellgaps.cogaps.transform import Transform
from cellgaps.data.names import Names
from cellgaps.patterns.choice import PatternChoice
from cellgaps.patterns.evidence import MarkerEvidence


@dataclass(frozen=True)
class InputSummary:
    """Tells the fitted data from others: the input's genes before `mask_var`, and the fitted values' shape and sum."""

    n_genes: int
    shape: tuple[int, int]
    total: float


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit(Posterior):
    pattern_names: list[str]
    """The patterns' names, in the order of the matrices' columns."""
    annotations: anndata.AnnData
    """The input's obs, var, obsm and so on, for the genes that were fitted. It has no X."""
    settings: Settings
    """What each chain did."""
    transform: Transform
    """How the input became the values that were fitted."""
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    """The verdict, and the figures behind it."""
    source: Path | None = None
    """The file that the data came from, if any."""
    choice: PatternChoice | None = None
    """The sweep that chose the number of patterns, if that was "auto"."""
    subsets: Subsets | None = None
    """The first pass, if the patterns are a consensus of subsets. `trace` is then the sum over the last pass."""
    given: InputSummary | None = None
    """The size and the total of the input. A result of R CoGAPS has none."""
    marker_evidence: MarkerEvidence | None = None
    """What the data said of each gene in each pattern. Without it, markers rest on the weights and their SDs."""
    cell_totals: Floats | None = None
    """Each cell's sum over the fitted genes, as they were given. It is zero for the `empty_cells`."""

    @property
    def empty_genes(self) -> np.ndarray:
        """A mask of the genes without counts, whose weights are only the prior's. They mark nothing."""
        if self.marker_evidence is None:
            return self._looks_empty(self.gene_mean, self.gene_sd)
        return np.asarray(self.marker_evidence.expression == 0)

    @property
    def empty_cells(self) -> np.ndarray:
        """A mask of the cells without counts in the fitted genes. They mark nothing, and enter no test.

        The count model adds empty droplets: those with under 100 genes, and under a tenth as many as the deeper cells.
        """
        return self._looks_empty(self.cell_mean, self.cell_sd) if self.cell_totals is None else self.cell_totals == 0

    def _looks_empty(self, mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
        """Format version 1 has no record of counts, so slight weights within their noise tell. R's results keep all."""
        totals = mean.sum(axis=1)
        is_slight = (2 * mean <= sd).all(axis=1) & (totals <= 0.05 * np.quantile(totals, 0.99))
        return np.asarray(is_slight & (self.given is not None))

    @property
    def misfit_name(self) -> str:
        """What the model calls its `misfit`, in the trace, in tables and in files."""
        return MODELS[self.model].misfit_name

    @property
    def chi_square(self) -> float:
        """The published model's misfit: the χ² of `cell_mean @ gene_mean.T` against the transformed data."""
        if self.misfit_name != "chi_square":
            raise AttributeError(f"model={self.model!r} has no chi-square. Its `misfit` is the {self.misfit_name}.")
        return self.misfit

    @property
    def patterns(self) -> pl.DataFrame:
        """For each pattern: its `share` of the fitted matrix, its `stability` (mean similarity to its partners in the
        other chains), how many chains it was `found_by`, whether it is `empty`, and in words how far to `trust` it. The
        count model adds its `margin` over the best pattern left out, and its `markers` and `own_markers`.

        In a consensus, `stability` is the mean correlation between the subsets' versions of a pattern, and in place of
        `found_by`, `support` is the share of the subsets that gave one.
        """
        trust = self.diagnostics.trust() or ["Unknown: the result has no diagnostics."] * self.n_patterns
        return pl.DataFrame(
            [pl.Series("pattern", self.pattern_names), *self.diagnostics.patterns, pl.Series("trust", trust)]
        )

    @property
    def batches(self) -> np.ndarray | None:
        """The name of each cell's batch, if the fit had a `batch_key`."""
        return np.array(self.batch_names, object)[self.batch_codes] if self.batch_names else None

    @property
    def n_patterns(self) -> int:
        """The number of patterns."""
        return len(self.pattern_names)

    @property
    def gene_names(self) -> Names:
        """The genes, in the order of the rows of `gene_mean`."""
        return cast(Names, self.annotations.var_names)

    @property
    def cell_names(self) -> Names:
        """The cells, in the order of the rows of `cell_mean`."""
        return cast(Names, self.annotations.obs_names)


AnyFit = TypeVar("AnyFit", bound=Fit)
