"""The weights of a fit as columns of obs and var, where scanpy finds them by the patterns' names."""

import logging
from collections.abc import Iterator
from typing import Any

import anndata
import numpy as np

log = logging.getLogger("cellgaps")


def add_columns(data: anndata.AnnData, key: str) -> None:
    """Copies the weights that are stored under `key`. A column that holds something else is left alone."""
    for table, column, weights in _columns(data, key):
        if column in table:
            log.warning("the column %r is in use, so the weights are not written to it", column)
        else:
            table[column] = weights.copy()


def drop_columns(data: anndata.AnnData, key: str) -> None:
    """Takes out what `add_columns` wrote, which would be stale once the fit is renamed or replaced."""
    for table, column, weights in _columns(data, key):
        if (
            column in table
            and table[column].dtype.kind == "f"
            and np.array_equal(table[column], weights, equal_nan=True)
        ):
            del table[column]


def _columns(data: anndata.AnnData, key: str) -> Iterator[tuple[Any, str, np.ndarray]]:
    record = data.uns.get(key)
    if isinstance(record, dict) and key in data.obsm and key in data.varm:
        for table, weights in (data.obs, data.obsm[key]), (data.var, data.varm[key]):
            for name, values in zip(record.get("pattern_names", ()), np.asarray(weights).T, strict=False):
                yield table, f"{key}_{name}".replace("/", "|"), values  # A file cannot hold a slash in a key.
