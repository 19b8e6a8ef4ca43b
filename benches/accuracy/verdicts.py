"""How often the verdict on convergence is right, on planted programmes.

    python -m benches.accuracy.verdicts [SEEDS]

A run is good if every pattern has a similarity of 0.95 to a long run's, and its mean SD is within 25% of that run's.
"""

import sys
import warnings
from collections import Counter

import cellgaps as cg
from cellgaps.cogaps.diagnostics.modes import similarities

LENGTHS = (20, 100, 200, 400, 1000, 5000)


def main(n_seeds: int) -> None:
    warnings.simplefilter("ignore", cg.ConvergenceWarning)
    tallies = {length: Counter[str]() for length in LENGTHS}
    for seed in range(n_seeds):
        rank = 3 + seed % 3
        data = cg.simulate(250, 300, n_patterns=rank, seed=seed)
        long = cg.factorize(data, rank, n_chains=2, model="cogaps", seed=1000)
        for length, tally in tallies.items():
            fit = cg.factorize(data, rank, model="cogaps", n_iterations=length, seed=seed)
            is_good = similarities(long, fit).min() > 0.95 and abs(fit.gene_sd.mean() / long.gene_sd.mean() - 1) < 0.25
            tally[f"{'good' if is_good else 'bad'}, {'passed' if fit.diagnostics.converged else 'warned'}"] += 1
    for length, tally in tallies.items():
        print(f"{length} iterations: {dict(sorted(tally.items()))}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 20)
