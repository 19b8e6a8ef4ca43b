"""How often `choose_n_patterns` finds a planted number of programmes.

python -m benches.accuracy.planted_ranks [SEEDS]
"""

import sys
import warnings

import cellgaps as cg

RANKS = (3, 5, 9)


def main(n_seeds: int) -> None:
    warnings.simplefilter("ignore", cg.ConvergenceWarning)
    for rank in RANKS:
        candidates = sorted({1, *range(max(rank - 2, 1), rank + 3), 20})
        chosen = [
            cg.choose_n_patterns(cg.simulate(500, 500, n_patterns=rank, seed=seed), candidates, seed=seed).best
            for seed in range(n_seeds)
        ]
        print(f"planted {rank}, candidates {candidates}: chose {chosen}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 5)
