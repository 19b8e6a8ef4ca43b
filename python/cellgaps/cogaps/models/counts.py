"""The count model: a count is Poisson around the cell's size, times its batch's effect, times a mix of profiles."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import polars as pl

from cellgaps import _native
from cellgaps.cogaps.counts.batches import Batches
from cellgaps.cogaps.counts.held_out import N_FOLDS, HeldOutCells
from cellgaps.cogaps.counts.weights import CellWeights, Profiles, learn_profiles, top_shares, weigh_cells
from cellgaps.cogaps.posterior import Floats, Posterior
from cellgaps.cogaps.problem import Arrays, HeldOut, Problem
from cellgaps.cogaps.settings import CountSettings, Settings
from cellgaps.data.sparse import Matrix, cell_totals, to_native
from cellgaps.memory import require_memory
from cellgaps.running.checkpoint import fingerprint
from cellgaps.running.shards import Shards


@dataclass(frozen=True, kw_only=True)
class CountProblem(Problem):
    """`matrix` holds the counts of the cells that the patterns are learned from, which in an atlas are a sample."""

    model = "counts"
    misfit_name = "deviance"
    trace_columns = ("iteration", misfit_name)
    settings_kind = CountSettings
    n_folds = N_FOLDS

    influence: Floats
    batches: Batches
    known_effects: Floats | None = None
    """Genes x batches, if an earlier fit has learned them."""
    batch_names: tuple[str, ...] = ()
    all_codes: np.ndarray | None = None
    """The batch of every cell, as the user gave it. In `batches`, those without effects are as one."""
    shards: Shards | None = None
    """Every cell, if `matrix` is a sample."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"all_codes": None, "shards": None}  # A worker needs only the sample.

    def fingerprints(self) -> dict[str, str]:
        return super().fingerprints() | {"batches": fingerprint(self.batches.codes)}

    def bytes_to_run(self, settings: Settings) -> int:
        n_cells, n_genes = self.matrix.shape
        for_batches = len(self.batches.spreads) * 8 * (n_genes + settings.n_patterns**2)
        for_values = 8 * self.matrix.nnz + 12 * self._n_variable_values()
        return for_values + 60 * (n_cells + n_genes) * (settings.n_patterns + 16) + for_batches

    def _n_variable_values(self) -> int:
        return int(np.count_nonzero((self.influence > 0)[self.matrix.indices]))

    def start(self, settings: Settings, seed: int, job: _native.Job) -> _native.CountChain:
        if self.fixed_cells is not None or not (self.is_free or self.batches.spreads.any()):
            settings = replace(settings, n_iterations=0)  # One side is known, so there is nothing to search for.
        return _native.CountChain(
            job, to_native(self.matrix), self.influence, self.batches, self.fixed_genes, settings, seed
        )

    def finish(self, chain: _native.CountChain, job: _native.Job) -> Arrays:
        found = chain.fit(job)
        if self.is_free:
            profiles, maps = learn_profiles(self.matrix, found["cells"], found["maps"], self.batches, job)
        else:
            profiles, maps = self._profiles_for_fixed(found["cells"], job), found["maps"]
        cells = weigh_cells(profiles, self.influence, maps, job, self.matrix, self.batches.codes)
        if self.fixed_cells is not None:
            sizes = profiles.sizes(self.matrix, self.fixed_cells, self.batches.codes)
            cells = cells._replace(cell_mean=self.fixed_cells, cell_sd=0 * self.fixed_cells, cell_sizes=sizes)
        record: dict[str, Any] = {"margins": np.array(found["margins"], np.float32)} if found["margins"] else {}
        record |= {"refit_maps": maps, "settled": found["settled"], "trace": np.array(found["trace"], "i8,f8")}
        return {name: np.asarray(value) for name, value in (profiles._asdict() | cells._asdict() | record).items()}

    def _profiles_for_fixed(self, loadings: Floats, job: _native.Job) -> Profiles:
        if self.fixed_cells is not None:
            totals = cell_totals(self.matrix)
            loadings = (self.fixed_cells * (totals / np.median(totals[totals > 0]))[:, None]).astype(np.float32)
        elif not self.batches.spreads.any():
            loadings = self.unadjusted_loadings(job)
        found = Profiles(*_native.fit_genes(job, to_native(self.matrix), loadings, self.batches, self.fixed_genes))
        return found if self.known_effects is None else found._replace(batch_effects=self.known_effects)

    def unadjusted_loadings(self, job: _native.Job) -> Floats:
        """The cells' weights in the fixed patterns, times their sizes, before any batch effect has been learned."""
        assert self.fixed_genes is not None
        profiles = Profiles.known(self.fixed_genes, self.known_effects, len(self.batches.spreads))
        cells = weigh_cells(profiles, self.influence, (), job, self.matrix, self.batches.codes)
        return cells.cell_mean * cells.cell_sizes[:, None]

    def posterior(self, result: Arrays, seed: int) -> Posterior:
        fields: dict[str, Any] = dict(result)
        trace = pl.DataFrame(
            fields.pop("trace").tolist(), {"iteration": pl.Int64, "deviance": pl.Float64}, orient="row"
        )
        fields |= {"misfit": float(fields.pop("deviances").sum()), "settled": bool(fields["settled"]), "trace": trace}
        return Posterior(
            **fields,
            top_share=top_shares(result["gene_mean"], result["gene_sd"]),
            gene_influence=self.influence,
            batch_codes=self.batches.codes,
            n_samples=len(result["refit_maps"]),
            model=self.model,
            seed=seed,
        )

    def completed(self, fit: Posterior) -> Posterior:
        """Gives every batch its column of effects, and every cell its weights."""
        effects = np.broadcast_to(
            Profiles.of(fit).batch_effects, (len(fit.gene_mean), len(self.batch_names) or 1)
        ).copy()
        named = replace(fit, batch_effects=effects, batch_codes=self.all_codes, batch_names=self.batch_names)
        if self.shards is None or self.all_codes is None:
            return named
        weigh = partial(_weigh_block, Profiles.of(named), self.influence, fit.refit_maps)
        fields = CellWeights(*self.shards.reduce(weigh, "weighing cells", self.all_codes)[0])._asdict()
        return replace(named, misfit=float(fields.pop("deviances").sum()), **fields)

    def of_cells(self, cells: np.ndarray) -> Self:
        return replace(self, matrix=self.matrix[cells], batches=self.batches.of_cells(cells))

    def hold_out(self, seed: int, fold: int = 0) -> HeldOut:
        """Only the variable genes are kept, as the others have no say in the patterns.

        Folds depend on the data alone, so that the luck of the draw does not move the number of patterns.
        """
        is_variable = self.influence > 0
        # A sweep keeps each fold's copy of the values, and needs two more to make one or to fit it.
        n_copies = max(N_FOLDS - fold, 1) + 2
        require_memory(8 * n_copies * self._n_variable_values(), f"holding out cells in {N_FOLDS} ways")
        whole = replace(self, matrix=self.matrix[:, is_variable], influence=self.influence[is_variable])
        training, test = map(whole.of_cells, rows := HeldOutCells.split(whole.matrix, fold))
        cells = HeldOutCells(test.matrix, test.influence, test.batches.codes, fold)
        return HeldOut(training, cells.errors, cells.error_without_patterns(training.matrix, training.batches), rows[0])

    @classmethod
    def fitted(cls, fit: Posterior, genes: np.ndarray) -> np.ndarray:
        assert fit.cell_sizes is not None
        expected = (fit.cell_mean * fit.cell_sizes[:, None]) @ fit.gene_mean[genes].T
        if (effects := Profiles.of(fit).batch_effects[genes]).shape[1] > 1 or (effects != 1).any():
            expected *= effects.T[fit.batch_codes]
        return np.asarray(expected)

    @classmethod
    def residuals(
        cls, fit: Posterior, values: Matrix, genes: np.ndarray, sigma: "Matrix | float | None" = None
    ) -> np.ndarray:
        """Pearson residuals, with each gene's own dispersion."""
        expected = cls.fitted(fit, genes)
        sds = np.sqrt(expected * Profiles.of(fit).gene_dispersion[genes])
        return np.asarray((values.toarray() - expected) / np.where(sds > 0, sds, 1), np.float32)


def _weigh_block(
    profiles: Profiles, influence: Floats, maps: Any, job: _native.Job, block: Matrix, codes: np.ndarray
) -> tuple[CellWeights, tuple[()]]:
    return weigh_cells(profiles, influence, maps, job, block, codes), ()
