"""Reads an expression matrix from a file."""

import os

import anndata


def read(path: str | os.PathLike[str]) -> anndata.AnnData:
    return anndata.read_h5ad(path)
