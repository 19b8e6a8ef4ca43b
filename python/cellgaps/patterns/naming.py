"""Genes go by symbols in one file and by identifiers in another. This finds the naming that two lists share."""

from collections.abc import Collection

import pandas as pd

from cellgaps.data.names import Names, as_names, some
from cellgaps.errors import InputError


def namings(var: pd.DataFrame, gene_key: str | None = None) -> dict[str, Names]:
    """The ways in which `var` names its genes, each under a phrase for messages: its index, and its text columns."""
    if gene_key is not None:
        if gene_key not in var.columns:
            raise InputError(f"gene_key={gene_key!r} is no column of var ({some(var.columns, 30)})")
        return {f"var[{gene_key!r}]": as_names(var[gene_key])}
    texts = [key for key in var.columns if var[key].dtype.kind == "O" and 2 * var[key].nunique() > len(var)]
    return {"var_names": as_names(var.index)} | {f"var[{key!r}]": as_names(var[key]) for key in texts}


def n_shared(names: Names, others: Collection[str]) -> int:
    return len(set(names).intersection(others))


def mismatch_advice(names: Names, others: Collection[str]) -> str:
    """Why two lists of genes may have next to nothing in common."""
    examples = f"One side has {some(names)}, and the other {some(sorted(others))}."
    if n_shared(names.str.upper(), {name.upper() for name in others}) > 2 * n_shared(names, others):
        return f"{examples} They differ in case, as the genes of mice and humans do."
    return f"{examples} Put the other kind of name in a column of var."
