"""Plots that judge a factorization: its chain, and its number of patterns."""

from typing import TYPE_CHECKING, Any

import numpy as np

from cellgaps.errors import InputError
from cellgaps.patterns.choice import PatternChoice
from cellgaps.patterns.fit import Fit
from cellgaps.plot.base import panels, plot

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@plot
def trace(fit: Fit) -> "Figure":
    """The misfit over the whole run and over its sampling phase (shaded), and the numbers of atoms.

    The count model has only its deviance.
    """
    if fit.trace.is_empty():
        raise InputError("this result has no trace")
    if fit.settled is not None:
        figure, (axes,) = panels(1, size=(3.4, 2.8))
        axes.plot(*fit.trace.to_numpy().T, marker="o", markersize=3)
        axes.set(title="Deviance while the fit settled", xlabel="step")
        return figure
    figure, (whole, sampling, atoms) = panels(3, size=(3.4, 2.8))
    iterations, misfits = fit.trace["iteration"].to_numpy(), fit.trace[fit.misfit_name].to_numpy()
    start, name = len(iterations) // 2, fit.misfit_name.replace("_", "-").capitalize()
    whole.plot(iterations, misfits)
    whole.set(title=name)
    sampling.plot(iterations[start:], misfits[start:] - misfits[start:].mean(), linewidth=0.8)
    sampling.set(title=f"{name} while sampling, less its mean")
    for side in ("genes", "cells"):
        atoms.plot(iterations, fit.trace[f"atoms_{side}"].to_numpy(), label=side)
    atoms.set(title="Atoms")
    atoms.legend()
    for axes in (whole, sampling, atoms):
        axes.axvspan(iterations[start], iterations[-1], color="0.94", zorder=0)
        axes.set_xlabel("iteration")
    return figure


@plot
def pattern_choice(choice: PatternChoice) -> "Figure":
    """Held-out error and stability against the number of patterns. Above the dotted line, patterns recur."""
    table: dict[str, Any] = {column.name: column.to_numpy() for column in choice.table}
    figure, both = panels(2, size=(4.2, 3.0))
    counts, stabilities = table["n_patterns"], table["min_stability"].astype(float)
    both[0].errorbar(counts, table["error"], table["excess_se"], marker="o", markersize=4)
    both[0].set(title="Error on held-out data")
    both[1].plot(counts, table["stability"], marker="o", markersize=4, label="mean of the patterns")
    both[1].plot(counts, stabilities, marker="o", markersize=4, label="least stable pattern")
    both[1].axhline(choice.recurs_from, color="0.4", linestyle=":", linewidth=0.8)
    lowest = np.nanmin(np.append(stabilities, 0))
    both[1].set(title="Stability across fits", xlim=both[0].get_xlim(), ylim=(lowest - 0.05, 1.05))
    both[1].legend()
    for axes in both:
        axes.axvline(choice.best, color="0.4", linestyle="--", linewidth=0.8)
        axes.locator_params(axis="x", integer=True)
        axes.set_xlabel("patterns (K)")
    return figure
