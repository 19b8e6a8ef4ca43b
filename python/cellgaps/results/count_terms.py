"""Where an AnnData holds the count model's terms for each cell and each gene."""

from typing import Any

import anndata
import numpy as np

from cellgaps.patterns.fit import Fit

_PLACES = {
    "cell_sizes": ("obs", "size"),
    "batch_codes": ("obs", "batch_code"),
    "gene_influence": ("var", "influence"),
    "gene_dispersion": ("var", "dispersion"),
    "batch_effects": ("varm", "batch_effects"),
}


def add_count_terms(fit: Fit, data: anndata.AnnData, key: str, rows: np.ndarray) -> None:
    """The fit's genes are at these `rows` of var, and the others get NaN. An earlier fit's terms are removed."""
    pop_count_terms(data, key)
    for name, (slot, suffix) in _PLACES.items():
        if (values := getattr(fit, name)) is not None:
            getattr(data, slot)[f"{key}_{suffix}"] = values.copy() if slot == "obs" else widened(values, data, rows)


def pop_count_terms(data: anndata.AnnData, key: str) -> dict[str, Any]:
    """Takes out what `add_count_terms` put in, as fields of a fit."""
    if f"{key}_batch_effects" not in data.varm:  # Columns of these names are then the user's own.
        return {}
    places = {name: (getattr(data, slot), f"{key}_{suffix}") for name, (slot, suffix) in _PLACES.items()}
    return {name: np.asarray(table.pop(column)) for name, (table, column) in places.items()}


def widened(values: np.ndarray, data: anndata.AnnData, rows: np.ndarray) -> np.ndarray:
    """Values of the genes at `rows` of var, with NaN for the others."""
    whole = np.full((data.n_vars, *values.shape[1:]), np.nan, np.float32)
    whole[rows] = values
    return whole
