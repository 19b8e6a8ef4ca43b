"""Genes go by symbols in one file and by identifiers in another. This finds the naming that two lists share."""

import re
from collections.abc import Collection

import pandas as pd

from cellgaps.data.names import Names, as_names, some
from cellgaps.errors import InputError

_IDENTIFIER = r"\d+|\D{2,}\S*\d{5}(?:\.\d+)?"
_SYMBOL_COLUMN = re.compile("symbol|name|^gene$", re.IGNORECASE)


def gene_symbols(var: pd.DataFrame) -> Names:
    """What to call genes in front of people: their symbols, where `var` has them beside identifiers."""
    names = as_names(var.index)
    if names.str.fullmatch(_IDENTIFIER).mean() > 0.5:
        for key in sorted(_text_columns(var), key=lambda key: not _SYMBOL_COLUMN.search(str(key))):
            symbols = as_names(var[key]).where(var[key].notna().to_numpy() & (as_names(var[key]) != ""), names)
            is_a_word = symbols.str.fullmatch(r"\S{1,20}") & ~symbols.str.fullmatch(_IDENTIFIER)
            if is_a_word.mean() > (0.25 if _SYMBOL_COLUMN.search(str(key)) else 0.5):
                return symbols
    return names


def _text_columns(var: pd.DataFrame) -> list[str]:
    return [key for key in var.columns if var[key].dtype.kind == "O" and 4 * var[key].nunique() > len(var)]


def namings(var: pd.DataFrame, gene_key: str | None = None) -> dict[str, Names]:
    """The ways in which `var` names its genes, each under a phrase for messages: its index, and its text columns."""
    if gene_key is not None:
        if gene_key not in var.columns:
            raise InputError(f"gene_key={gene_key!r} is no column of var ({some(var.columns, 30)})")
        return {f"var[{gene_key!r}]": as_names(var[gene_key])}
    return {"var_names": as_names(var.index)} | {f"var[{key!r}]": as_names(var[key]) for key in _text_columns(var)}


def n_shared(names: Names, others: Collection[str]) -> int:
    return len(set(names).intersection(others))


def mismatch_advice(names: Names, others: Collection[str]) -> str:
    """Why two lists of genes may have next to nothing in common."""
    examples = f"One side has {some(names)}, and the other {some(sorted(others))}."
    if n_shared(names.str.upper(), {name.upper() for name in others}) > 2 * n_shared(names, others):
        return f"{examples} They differ in case, as the genes of mice and humans do."
    return f"{examples} Put the other kind of name in a column of var."
