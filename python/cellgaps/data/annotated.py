"""AnnData objects: choosing one of their matrices, and copying the rest."""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import anndata
import numpy as np
import pandas as pd
import scipy.sparse as sp

from cellgaps.data.names import Names, are_real, as_names, made_unique, numbered, some
from cellgaps.data.sparse import Matrix, to_csr
from cellgaps.errors import InputError
from cellgaps.memory import require_unless_slight

ALIGNED = ("obsm", "varm", "obsp", "varp")
_LOST_NAMES = "_index"  # in files from SeuratDisk, anndata takes the names for a column


def annotate(matrix: "Matrix | None", obs: pd.DataFrame, var: pd.DataFrame, **others: Any) -> anndata.AnnData:
    """An AnnData with its own `obs` and `var`, under unique names."""
    return anndata.AnnData(matrix, obs=_uniquely_named(obs, "cell"), var=_uniquely_named(var, "gene"), **others)


def named(names: "Names | None", count: int = 0) -> pd.DataFrame:
    """An `obs` or `var` with no columns."""
    return pd.DataFrame(index=numbered(count) if names is None else names)


def layers_of(data: anndata.AnnData) -> list[str]:
    return [name for name in data.layers if name is not None]  # anndata 0.13 lists X under None


def choices(data: anndata.AnnData) -> Iterator[str]:
    """What `layer` may be."""
    yield from layers_of(data)
    if data.raw is not None:
        yield ".raw" if "raw" in data.layers else "raw"


def is_raw(data: anndata.AnnData, layer: str | None) -> bool:
    return layer in ("raw", ".raw") and layer not in data.layers and data.raw is not None


def matrix_of(data: anndata.AnnData, layer: str | None) -> Matrix:
    return to_csr(stored_matrix(data, layer))


def stored_matrix(data: anndata.AnnData, layer: str | None) -> Any:
    """The matrix that `layer` names, as `data` has it: in memory, on disk or in Dask."""
    if is_raw(data, layer):
        return data.raw.X
    if layer is not None:
        if layer not in layers_of(data):
            raise InputError(f"there is no layer {layer!r}; the layers are: {some(choices(data), 20)}")
        return data.layers[layer]
    matrix = data.X if not data.isbacked or "X" in data.file else None
    if matrix is None and "cellgaps" in data.uns:
        raise InputError("it is a saved factorization, which has no X: `load` and `cellgaps report` open it")
    if matrix is None:
        raise InputError(f"there is no X; choose a layer from: {some(choices(data), 20)}")
    return matrix


def is_on_disk(matrix: Any) -> bool:
    return hasattr(matrix, "to_memory") or type(matrix).__module__.startswith(("h5py.", "zarr."))


def with_plain_tables(data: anndata.AnnData) -> anndata.AnnData:
    """`data` itself, unless `read_lazy` left its obs and var on disk. Its matrices stay where they are."""
    if isinstance(data.obs, pd.DataFrame) and isinstance(data.var, pd.DataFrame):
        return data

    def loaded(value: Any) -> Any:
        return value.to_memory() if hasattr(value, "to_memory") else value

    parts = {part: {key: loaded(value) for key, value in getattr(data, part).items()} for part in ALIGNED}
    layers = {name: data.layers[name] for name in layers_of(data)}
    plain = anndata.AnnData(data.X, loaded(data.obs), loaded(data.var), uns=data.uns, layers=layers, **parts)
    if data.raw is not None:
        plain.raw = anndata.AnnData(data.raw.X, plain.obs[[]], loaded(data.raw.var))
    return plain


def annotations_of(data: anndata.AnnData, layer: str | None) -> anndata.AnnData:
    """`data` itself, unless its names repeat or its genes are not those of `layer`."""
    if is_raw(data, layer):
        shared = {"obsm": dict(data.obsm), "obsp": dict(data.obsp), "varm": dict(data.raw.varm)}
        return annotate(None, data.obs, data.raw.var, uns=dict(data.uns), **_renamable(shared))
    tables = (data.obs, data.var)
    if all(
        each.index.is_unique and each.index.inferred_type == "string" and _LOST_NAMES not in each for each in tables
    ):
        return data
    shared = {part: dict(getattr(data, part)) for part in ALIGNED}
    layers = {name: data.layers[name] for name in layers_of(data)}
    renamed = annotate(None, data.obs, data.var, uns=dict(data.uns), layers=layers, **_renamable(shared))
    return _with_raw(renamed, data, lambda matrix: matrix)


def fresh_copy(
    data: anndata.AnnData, matrix: "Matrix | None", *, layers: bool, share: bool = False, load: bool = True
) -> anndata.AnnData:
    """`matrix` with copies of the annotations of `data`, and if asked its layers and `.raw`.

    With `share`, no matrix or embedding is copied. Without `load`, those that are on disk stay there.
    """

    def kept(other: Any) -> Any:
        if not is_on_disk(other):
            return other if share else _copied(other)
        return other if not load else other.to_memory() if hasattr(other, "to_memory") else other[...]

    parts = {part: dict(getattr(data, part)) if share else _copied(getattr(data, part)) for part in ALIGNED}
    parts["uns"] = _copied(data.uns)
    if not layers:
        return annotate(matrix, data.obs, data.var, **parts)
    parts["layers"] = {name: kept(data.layers[name]) for name in layers_of(data)}
    return _with_raw(annotate(matrix, data.obs, data.var, **parts), data, kept)


def of_genes(data: anndata.AnnData, chosen: np.ndarray) -> anndata.AnnData:
    """The annotations for a mask of genes. Those of the cells are shared, where AnnData's own slicing copies them."""
    genes = anndata.AnnData(var=data.var, varm=dict(data.varm), varp=dict(data.varp))[:, chosen].copy()
    parts = {"obsm": dict(data.obsm), "obsp": dict(data.obsp), "varm": dict(genes.varm), "varp": dict(genes.varp)}
    return anndata.AnnData(obs=data.obs, var=genes.var, uns=data.uns, **parts)


def _with_raw(target: anndata.AnnData, source: anndata.AnnData, kept: Callable[[Any], Any]) -> anndata.AnnData:
    if source.raw is not None:
        matrix = kept(source.raw.X)
        target.raw = annotate(matrix, target.obs[[]], source.raw.var, **_renamable({"varm": dict(source.raw.varm)}))
    return target


def _uniquely_named(table: pd.DataFrame, what: str) -> pd.DataFrame:
    if _LOST_NAMES in table and not are_real(table.index):
        texts = (name.decode() if isinstance(name, bytes) else name for name in table[_LOST_NAMES])
        table = table.drop(columns=_LOST_NAMES).set_axis(as_names(texts))
    names = table.index if table.index.inferred_type == "string" else as_names(table.index)
    require_unless_slight(table.memory_usage(index=False).sum(), f"copying the table of {what}s")
    table = pd.DataFrame(table, copy=True)
    table.index = made_unique(names, what)
    return table


def _renamable(parts: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """AnnData refuses a frame in `obsm` or `varm` whose index is not its own."""

    def renamed(value: Any, part: str) -> Any:
        is_frame = isinstance(value, pd.DataFrame)
        return _uniquely_named(value, "cell" if part == "obsm" else "gene") if is_frame else value

    return {part: {key: renamed(value, part) for key, value in items.items()} for part, items in parts.items()}


def _copied(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _copied(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | sp.csr_matrix | sp.csr_array):  # Embeddings and graphs grow with the cells.
        require_unless_slight(value.size * (value.dtype.itemsize + 4 * sp.issparse(value)), "copying the annotations")
    if isinstance(value, np.ndarray):
        return np.array(value)  # not of the class of a view, which would write through to its parent
    try:
        return value.copy() if hasattr(value, "shape") else copy.deepcopy(value)
    except Exception:  # `uns` may hold anything, such as an open file
        return value
