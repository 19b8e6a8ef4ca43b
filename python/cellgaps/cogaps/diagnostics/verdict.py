"""Whether a factorization can be trusted: has its chain settled, do other chains agree, is a pattern empty?"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import polars as pl

from cellgaps.cogaps.diagnostics.mixing import effective_samples, halves, split_r_hat
from cellgaps.cogaps.diagnostics.modes import SAME_PATTERN, similarities
from cellgaps.cogaps.diagnostics.trust import SOUND, grades, summary
from cellgaps.cogaps.posterior import Posterior
from cellgaps.cogaps.problem import Problem
from cellgaps.errors import ConvergenceWarning

MIN_EFFECTIVE_SAMPLES = 50
"""With this many, the sampling error of a mean is a seventh of its SD, and that of an SD is a tenth."""
MAX_MISFIT_PER_ENTRY = 2
"""Past this χ² for each entry, the published model's noise does not describe the data."""
# A trace is still moving if its drift is both real, by R-hat, and large.
MAX_R_HAT = 1.1
MAX_MISFIT_DRIFT = 0.05
"""The drift allowed for each fitted weight. Moving a weight by a quarter of its SD costs about this much misfit."""
MAX_ATOM_DRIFT = 0.03
"""The drift allowed in the number of atoms, as a share of them."""
MIN_SAMPLES = 10
MIN_ITERATIONS = 50
MIN_Z = 2
"""A pattern is empty if no gene, or no cell, has a weight this many SDs above zero. A given pattern never is: new
data may well lack it."""


@dataclass(frozen=True, eq=False, repr=False)
class Diagnostics:
    """R-hat and the effective sample size are those of the misfit while it was sampled. The count model has none."""

    converged: bool | None = None
    """None for a result that came without diagnostics, as those of R CoGAPS do."""
    verdict: str = "Unknown: this result has no record of how its chain settled."
    """The findings in plain words, with what to do about them."""
    misfit_per_entry: float = math.nan
    """About 1 if the uncertainty describes the data. Counts with the default uncertainty give several times that."""
    r_hat: float = math.nan
    effective_samples: float = math.nan
    r_hat_across_chains: float = math.nan
    """R-hat over the chains that found the kept chain's mode, or NaN if no other did."""
    chains: pl.DataFrame = field(default_factory=pl.DataFrame)
    """seed, the misfit, r_hat, effective_samples, converged, similarity (of its least alike pattern to the kept
    chain's), same_mode and kept. For a consensus of subsets: pass, subset, the misfit and converged."""
    patterns: pl.DataFrame = field(default_factory=pl.DataFrame)
    """`Factorization.patterns` without the names."""

    @property
    def chi_square_per_entry(self) -> float:
        """The published model's name for `misfit_per_entry`."""
        return self.misfit_per_entry

    @property
    def is_sound(self) -> bool:
        """Whether the verdict holds no reservation about any pattern."""
        return bool(self.converged) and all(grade in SOUND for grade, _ in grades(self.patterns, self.chains))

    def __repr__(self) -> str:
        return self.verdict

    def warn(self, stacklevel: int) -> None:
        """`stacklevel` counts from the caller, as for `warnings.warn`."""
        if not self.converged or self.patterns["empty"].any():
            warnings.warn(self.verdict, ConvergenceWarning, stacklevel=stacklevel + 1)

    def judged(self, fault: str | None = None) -> Self:
        """Fills in `converged` and the verdict from the figures. `fault` is any sign that the chain had not settled."""
        samples, needed = f"about {self.effective_samples:.0f} effective samples", MIN_EFFECTIVE_SAMPLES
        is_sampled = "deviance" not in self.chains.columns
        if fault is None and is_sampled and not self.effective_samples >= needed:
            fault = f"the means and SDs rest on {samples}, where {needed} are needed (R-hat {self.r_hat:.2f})"
        if fault:
            findings = [f"Not converged: {fault}. The weights are provisional: run several times as many iterations."]
        else:
            basis = f"the means and SDs rest on {samples}" if is_sampled else "the weights had stopped moving"
            findings = [f"Converged: {basis}."]
        findings += summary(self.patterns, self.chains)
        if is_sampled and self.misfit_per_entry > MAX_MISFIT_PER_ENTRY:
            findings.append(
                f"The data scatter {math.sqrt(self.misfit_per_entry):.1f} times as widely as the model assumes, so its"
                " SDs are too small to quote."
            )
        if "pass" in self.chains.columns:
            findings.append("Each side's SDs take the other side as known.")
        return replace(self, converged=fault is None, verdict=" ".join(findings))

    def with_markers(self, markers: np.ndarray, own_markers: np.ndarray) -> Self:
        """Adds each pattern's numbers of markers, which tell a programme from noise, to the verdict."""
        patterns = pl.DataFrame([*self.patterns, pl.Series("markers", markers), pl.Series("own_markers", own_markers)])
        before, after = (" ".join(summary(each, self.chains)) for each in (self.patterns, patterns))
        return replace(self, patterns=patterns, verdict=self.verdict.replace(before, after))

    def trust(self) -> list[str]:
        """For each pattern, a sentence on whether it can be trusted."""
        ending = "" if self.converged else " Its weights are provisional."
        return [f"{grade}: {reason}.{ending}" for grade, reason in grades(self.patterns, self.chains)]


def diagnose(kept: Posterior, chains: Sequence[Posterior], problem: Problem, totals: np.ndarray) -> Diagnostics:
    """`kept` is one of `chains`, which all ran on `problem`. `totals` are its patterns' total weights."""
    position = next(index for index, chain in enumerate(chains) if chain is kept)
    faults = [unsettled(chain, problem) for chain in chains]
    is_sampled = kept.settled is None
    misfits = np.array([_sampling_phase(chain)[problem.misfit_name] if is_sampled else () for chain in chains], float)
    alike = np.array([similarities(kept, chain) for chain in chains])
    same_mode = alike.min(axis=1) >= SAME_PATTERN
    r_hats, sample_sizes = (np.array(list(map(measure, misfits))) for measure in (split_r_hat, effective_samples))
    by_chain = pl.DataFrame(
        {
            "seed": pl.Series([chain.seed for chain in chains], dtype=pl.UInt64),
            problem.misfit_name: [chain.misfit for chain in chains],
            "r_hat": r_hats,
            "effective_samples": sample_sizes,
            "converged": np.array([fault is None for fault in faults]) & ~(sample_sizes < MIN_EFFECTIVE_SAMPLES),
            "similarity": alike.min(axis=1),
            "same_mode": same_mode,
            "kept": np.arange(len(chains)) == position,
        },
        nan_to_null=True,  # not fill_nan: a Polars query hangs in a forked child
    )
    others = np.delete(alike, position, axis=0)
    by_pattern = pl.DataFrame(
        {
            "share": totals / (totals.sum() or 1),
            "stability": others.mean(axis=0) if len(others) else np.full(len(totals), np.nan),
            "found_by": (alike >= SAME_PATTERN).sum(axis=0),
            "empty": empty_patterns(kept) & problem.is_free,
        }
        | ({} if kept.margins is None else {"margin": kept.margins})
        | ({} if problem.is_free else {"given": np.ones(len(totals), np.bool_)}),
        nan_to_null=True,
    )
    return Diagnostics(
        misfit_per_entry=_misfit_per_entry(kept, problem),
        r_hat=float(r_hats[position]),
        effective_samples=float(sample_sizes[position]),
        r_hat_across_chains=split_r_hat(misfits[same_mode]) if same_mode.sum() > 1 else math.nan,
        chains=by_chain,
        patterns=by_pattern,
    ).judged(faults[position])


def is_comparable(chain: Posterior, problem: Problem) -> bool:
    """Whether a chain has settled enough to be compared with one that has a pattern more or less.

    That asks less than convergence: only that it drifted by less than a surplus pattern gains by fitting noise.
    """
    if chain.settled is not None:
        return chain.settled
    sampling = _sampling_phase(chain)
    early, late = halves(sampling[problem.misfit_name].to_numpy()).mean(axis=1)
    gain_from_noise = (len(chain.gene_mean) + len(chain.cell_mean)) * _misfit_per_entry(chain, problem)
    return bool(not unsettled(chain, problem) or (not _is_short(sampling) and abs(late - early) < gain_from_noise))


def _misfit_per_entry(chain: Posterior, problem: Problem) -> float:
    return chain.misfit / float(math.prod(problem.matrix.shape) - np.count_nonzero(~problem.is_counted()))


def _sampling_phase(chain: Posterior) -> pl.DataFrame:
    return chain.trace[len(chain.trace) // 2 :]


def _is_short(sampling: pl.DataFrame) -> bool:
    return len(sampling) < MIN_SAMPLES or sampling["iteration"][-1] < 2 * MIN_ITERATIONS


def unsettled(chain: Posterior, problem: Problem) -> str | None:
    """Says what shows that the chain had not settled, if anything does."""
    if chain.settled is not None:
        return None if chain.settled else "the weights were still moving when the limit on steps was reached"
    sampling = _sampling_phase(chain)
    misfits = sampling[problem.misfit_name].to_numpy()
    if _is_short(sampling):
        return "the run was too short to show that the chain had settled"
    factors = ((chain.gene_mean, problem.fixed_genes), (chain.cell_mean, problem.fixed_cells))
    n_weights = sum(mean.size for mean, fixed in factors if fixed is None)
    # The roots are how far a small, settled chain wanders: these traces are near chi-squared and Poisson.
    name = problem.misfit_name.replace("_", "-")
    traces = [(name, misfits, max(MAX_MISFIT_DRIFT * n_weights, math.sqrt(2 * n_weights)))]
    if "atoms_genes" in sampling.columns:
        atoms = (sampling["atoms_genes"] + sampling["atoms_cells"]).to_numpy()
        traces.append(("the number of atoms", atoms, max(MAX_ATOM_DRIFT * atoms.mean(), 2 * math.sqrt(atoms.mean()))))
    for name, trace, allowed in traces:
        early, late = halves(trace).mean(axis=1)
        if (r_hat := split_r_hat(trace)) > MAX_R_HAT and abs(late - early) > allowed:
            direction = "rising" if late > early else "falling"
            return f"{name} was still {direction} while samples were taken (R-hat {r_hat:.2f})"
    return None


def empty_patterns(chain: Posterior) -> np.ndarray:
    genes, cells = chain.gene_mean > MIN_Z * chain.gene_sd, chain.cell_mean > MIN_Z * chain.cell_sd
    if chain.model == "counts":  # Its SDs include how far a rare pattern's scale may move, so one clear side suffices.
        return np.asarray(~(genes.any(axis=0) | cells.any(axis=0)))
    return np.asarray(~(genes.any(axis=0) & cells.any(axis=0)))
