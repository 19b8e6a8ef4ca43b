"""Names for the patterns, from their genes and gene sets."""

from collections import Counter

import polars as pl

from cellgaps.io.side import labels
from cellgaps.patterns.enrichment import enrich
from cellgaps.patterns.fit import Fit
from cellgaps.patterns.markers import Q_VALUE, Ranking
from cellgaps.patterns.naming import gene_symbols, namings


def suggest_names(fit: Fit, gene_sets: labels.GeneSets | None = None, *, gene_key: str | None = None) -> dict[str, str]:
    """A distinct name for each pattern, as a dict that `rename` takes. Read the markers before you publish a name.

    A pattern is named after its first three genes. Its best gene set follows in brackets, if that has a q-value of 0.05
    and holds three of the first ten genes. A set that holds half of them, and is no other pattern's best, stands alone.
    """
    return names_from(fit, None if gene_sets is None else enrich(fit, gene_sets, gene_key=gene_key))


def names_from(fit: Fit, enriched: pl.DataFrame | None) -> dict[str, str]:
    rows = [] if enriched is None else enriched.to_dicts()
    best = {row["pattern"]: row for row in reversed(rows) if row["q_value"] <= Q_VALUE}
    uses, spellings = Counter(row["gene_set"] for row in best.values()), namings(fit.annotations.var).values()
    symbols, names = gene_symbols(fit.annotations.var), dict[str, str]()
    for pattern, order in zip(fit.pattern_names, Ranking(fit).orders, strict=True):
        name = ", ".join(symbols[order[:3]]) or "empty"
        if row := best.get(pattern):
            n_members = max(spelling[order[:10]].isin(row["genes"]).sum() for spelling in spellings)
            if n_members >= 5 and uses[row["gene_set"]] == 1:
                name = row["gene_set"]
            elif n_members >= 3:
                name = f"{name} ({row['gene_set']})"
        names[pattern] = name if name not in names.values() else f"{name} ({len(names) + 1})"
    return names
