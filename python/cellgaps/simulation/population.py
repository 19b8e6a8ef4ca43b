"""The biology of a simulation: the genes, the cells, and what each cell is expected to express."""

import anndata
import numpy as np
import numpy.typing as npt
import pandas as pd

from cellgaps.simulation.design import DEFAULT_COUNTS_PER_GENE, Design

Floats = npt.NDArray[np.float64]

PATH_KNOTS = 8
PATH_WANDER = 0.8
NONLINEAR_PROBABILITY = 0.1
LEADING_USAGE, OTHER_USAGE = 2.0, 0.5


class Population:
    """Every cell is a weighted sum of a few profiles: its group's, the two knots beside it on a path, or programmes."""

    def __init__(self, design: Design, rng: np.random.Generator) -> None:
        self.design = design
        self.gene_means = _gene_means(design, rng)
        self.de_factors = _de_factors(design, rng)
        self.dispersion_scale = np.sqrt(design.bcv_df / rng.chisquare(design.bcv_df, design.n_genes))
        profiles = self.gene_means * (self._path_factors(rng) if design.parents else self.de_factors)
        self.profiles = (profiles / profiles.sum(axis=1, keepdims=True)).astype(np.float32)

        median_size = design.library_size or DEFAULT_COUNTS_PER_GENE * design.n_genes
        self.library_sizes = rng.lognormal(np.log(median_size), design.library_scale, design.n_cells)
        edges = np.round(np.cumsum(design.shares) * design.n_cells)
        self.groups = rng.permutation(np.searchsorted(edges, np.arange(design.n_cells), side="right"))
        if design.parents:
            self.positions = rng.random(design.n_cells)
        if design.n_patterns:
            concentration = np.full((design.n_cells, design.n_patterns), OTHER_USAGE / design.n_patterns)
            concentration[np.arange(design.n_cells), self.groups] += LEADING_USAGE
            usage = rng.standard_gamma(concentration)
            self.usage = (usage / usage.sum(axis=1, keepdims=True)).astype(np.float32)
            self.groups = self.usage.argmax(axis=1)

    def _path_factors(self, rng: np.random.Generator) -> Floats:
        """Each gene's factor at the knots of each path: a straight line in logs, or for some a Brownian bridge."""
        design, along = self.design, np.linspace(0, 1, PATH_KNOTS + 1)[:, None]
        chance = NONLINEAR_PROBABILITY if design.nonlinear_probability is None else design.nonlinear_probability
        ends, knots = [np.zeros(design.n_genes)], []
        self.wanders = rng.random(self.de_factors.shape) < chance
        for parent, change, wanders in zip(design.parents, np.log(self.de_factors), self.wanders, strict=True):
            walk = rng.normal(0, PATH_WANDER / np.sqrt(PATH_KNOTS), (PATH_KNOTS + 1, design.n_genes)).cumsum(axis=0)
            bridge = walk - walk[0] - along * (walk[-1] - walk[0])
            knots.append(ends[parent] + along * change + wanders * bridge)
            ends.append(ends[parent] + change)
        return np.asarray(np.exp(np.concatenate(knots)))

    def expected(self, cells: slice) -> npt.NDArray[np.float32]:
        """The mean counts of these cells, before biological variation."""
        if self.design.n_patterns:
            shares = np.einsum("ck,kg->cg", self.usage[cells], self.profiles)  # not BLAS, whose bits vary with threads
        elif self.design.parents:
            past, knot = np.modf(self.positions[cells] * PATH_KNOTS)
            before = self.groups[cells] * (PATH_KNOTS + 1) + knot.astype(int)
            weight = past.astype(np.float32)[:, None]
            shares = (1 - weight) * self.profiles[before] + weight * self.profiles[before + 1]
        else:
            shares = self.profiles[self.groups[cells]]
        shares *= self.library_sizes[cells, None].astype(np.float32)
        return np.asarray(shares)

    def annotations(self) -> anndata.AnnData:
        design = self.design
        kind = "pattern" if design.n_patterns else "path" if design.parents else "group"
        labels = pd.Categorical.from_codes(self.groups, pd.Index(_names(kind, len(design.shares))))
        changes = (self.de_factors != 1) | self.wanders if design.parents else self.de_factors != 1
        varies = bool(design.parents) or len(design.shares) > 1
        data = anndata.AnnData(
            obs=pd.DataFrame({"label": labels, "library_size": self.library_sizes}, _names("cell", design.n_cells)),
            var=pd.DataFrame(
                {"base_mean": self.gene_means, "is_de": changes.any(axis=0) & varies}, _names("gene", design.n_genes)
            ),
            varm={"de_factors": self.de_factors.T.copy()},
        )
        if design.parents:
            starts = [-1]
            for parent in design.parents:
                starts.append(starts[parent] + 1)
            data.obs["time"] = np.array(starts[1:])[self.groups] + self.positions
        if design.n_patterns:
            data.obsm["true_patterns"], data.varm["true_patterns"] = self.usage, self.profiles.T.copy()
        return data


def _names(stem: str, count: int) -> list[str]:
    return [f"{stem}{i}" for i in range(1, count + 1)]


def _gene_means(design: Design, rng: np.random.Generator) -> Floats:
    means = np.maximum(rng.standard_gamma(design.mean_shape, design.n_genes), 1e-12) / design.mean_shape
    outliers = rng.random(design.n_genes) < design.outlier_probability
    raised = np.median(means) * np.exp(np.abs(rng.normal(design.outlier_location, design.outlier_scale, len(means))))
    return np.where(outliers, raised, means)


def _de_factors(design: Design, rng: np.random.Generator) -> Floats:
    """Groups x genes: 1 for most genes, and a log-normal factor, up or down, for the rest."""
    per_group = design.de_probability, design.de_down, design.de_location, design.de_scale
    chance, down, location, scale = (np.reshape(each, (-1, 1)) for each in per_group)
    shape = (len(design.shares), design.n_genes)
    chosen, signs = rng.random(shape) < chance, np.where(rng.random(shape) < down, -1, 1)
    return np.asarray(np.exp(chosen * signs * np.abs(rng.normal(location, scale, shape))))
