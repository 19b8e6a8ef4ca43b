"""Makes any AnnData fit to be stored: a long run must not be lost to one odd entry."""

import io
import logging
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import anndata
import h5py
import numpy as np
import pandas as pd
import polars as pl
import scipy.sparse as sp

from cellgaps.data.annotated import is_raw, layers_of
from cellgaps.data.names import as_names, made_unique, some
from cellgaps.errors import InputError
from cellgaps.io.ledger import MARK

log = logging.getLogger("cellgaps")

_DEEPEST = 32
_RESERVED = ("", ".", "..", "_index", ".zarray", ".zattrs", ".zgroup", ".zmetadata", "zarr.json")


def receiver_of_key(data: object, key_added: str | None, layer: str | None) -> anndata.AnnData | None:
    """The AnnData that a result is to be written into under `key_added`, checked before any long work."""
    if key_added is None:
        return None
    if not isinstance(data, anndata.AnnData):
        raise InputError(f"key_added needs an AnnData to write into, not a {type(data).__name__}")
    if not isinstance(key_added, str) or not key_added or "/" in key_added:
        raise InputError(f"key_added must be a name without '/', not {key_added!r}")
    if data.is_view and data.isbacked:
        raise InputError(
            "key_added cannot write into a view of a backed AnnData: use view.to_memory(), or no key_added"
        )
    if is_raw(data, layer) and not data.raw.var_names.equals(data.var_names):
        raise InputError("key_added cannot store a result for .raw, whose genes differ: use data.raw.to_adata()")
    return data


def storable(data: anndata.AnnData) -> anndata.AnnData:
    """An AnnData that shares the matrices of `data`, and whose every annotation both formats can hold."""
    changed: list[str] = []

    def parts(owner: Any, *names: str) -> dict[str, Any]:
        return {name: _value(getattr(owner, name), name, changed) for name in names}

    result = anndata.AnnData(
        _matrix(data.X),
        layers={_key(name): _layer(data.layers[name], f"layers/{name}", changed) for name in layers_of(data)},
        **parts(data, "obs", "var", "obsm", "varm", "obsp", "varp", "uns"),
    )
    result.uns.pop(MARK, None)
    if data.raw is not None:
        result.raw = anndata.AnnData(_matrix(data.raw.X), obs=result.obs[[]], **parts(data.raw, "var", "varm"))
    if changed:
        log.warning("saved as text, since AnnData files cannot hold them as they are: %s", some(changed, 10))
    return result


def _layer(layer: Any, place: str, changed: list[str]) -> Any:
    return _value(layer, place, changed) if isinstance(layer, np.ndarray) else _matrix(layer)


def _matrix(matrix: Any) -> Any:
    if hasattr(matrix, "tocsr"):
        return sp.csc_matrix(matrix) if matrix.format == "csc" else sp.csr_matrix(matrix)
    return np.asarray(matrix, _portable(matrix.dtype)) if isinstance(matrix, np.ndarray) else matrix


def _portable(kind: np.dtype[Any]) -> np.dtype[Any]:
    """Zarr has no extended precision."""
    return np.dtype({"g": "f8", "G": "c16"}.get(kind.char, kind))


def _key(key: object) -> str:
    """A slash would be a step into a group, and so would a backslash in Zarr. Some names are the formats' own."""
    text = _text(key).replace("/", "|").replace("\\", "|")
    return f"_{text}_" if text in _RESERVED else text


def _keys(keys: Any) -> list[str]:
    return list(made_unique(as_names(map(_key, keys)), "annotation"))


def _text(value: object) -> str:
    text = str(value).replace("\0", "")
    return text if text.isascii() else text.encode(errors="replace").decode()


def _value(value: Any, place: str, changed: list[str], depth: int = 0) -> Any:
    if isinstance(value, pl.DataFrame):
        value = pd.DataFrame(value.to_dict(as_series=False))
    if isinstance(value, pd.Series):
        value = value.to_frame()
    if isinstance(value, pd.DataFrame):
        return _frame(value, place, changed)
    if isinstance(value, tuple | set | frozenset | range | pd.Index | pl.Series):
        value = list(value)
    if isinstance(value, PurePath):
        value = str(value)
    if sp.issparse(value) or (isinstance(value, np.ndarray) and value.dtype.kind in "biufc" and value.ndim):
        return _matrix(value)
    if not isinstance(value, Mapping) and _is_writable(value):
        return value
    if isinstance(value, list):
        value = dict(enumerate(value))
    if isinstance(value, Mapping) and depth < _DEEPEST:
        items = zip(_keys(value), value.values(), strict=True)
        return {key: _value(item, f"{place}/{key}", changed, depth + 1) for key, item in items}
    changed.append(place)
    return np.vectorize(_text, [object])(value) if isinstance(value, np.ndarray) and value.ndim else _text(value)


def _frame(frame: pd.DataFrame, place: str, changed: list[str]) -> pd.DataFrame:
    keys = _keys(frame.columns)
    name = None if frame.index.name is None else _key(frame.index.name)
    labels = frame.index if frame.index.dtype.kind in "iuf" else as_names(map(_text, frame.index))
    index = labels.rename(None if name in keys else name)
    columns = (_column(column, f"{place}/{key}", changed) for key, (_, column) in zip(keys, frame.items(), strict=True))
    storable = pd.DataFrame(dict(zip(keys, columns, strict=True)), index=pd.RangeIndex(len(frame)), copy=False)
    storable.index = index
    return storable


def _column(column: "pd.Series[Any]", place: str, changed: list[str]) -> "pd.Series[Any]":
    """Text goes out as plain or categorical strings, which every version of anndata reads."""
    column = pd.Series(column.array, dtype=column.dtype, copy=False)
    if isinstance(column.dtype, pd.SparseDtype):
        column = pd.Series(column.to_numpy())
    if isinstance(column.dtype, pd.CategoricalDtype):
        categories = column.cat.categories
        if categories.dtype.kind in "biuf":
            return column
        names = made_unique(as_names(map(_text, categories)), "category")
        return pd.Series(pd.Categorical.from_codes(column.cat.codes, names, column.cat.ordered))
    if not isinstance(column.dtype, np.dtype) or column.dtype.kind == "O":
        column = _as_native_type(column)
    if column.dtype.kind in "biufc":
        return (
            column.astype(_portable(np.dtype(column.dtype.type)))
            if column.dtype in (np.longdouble, np.clongdouble)
            else column
        )
    missing = column.isna().to_numpy()
    if pd.api.types.infer_dtype(column.astype(object)) not in ("string", "empty"):
        changed.append(place)
    texts = np.array([None if gap else _text(value) for value, gap in zip(column, missing, strict=True)], object)
    codes, distinct = pd.factorize(texts, sort=True)
    if len(distinct) == len(texts):
        return pd.Series(texts, dtype=object)
    return pd.Series(pd.Categorical.from_codes(codes, as_names(distinct)))


def _as_native_type(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Numbers and truth values, perhaps with gaps, in the types that anndata stores."""
    values = column.astype(object).where(column.notna(), None)
    kind = pd.api.types.infer_dtype(values)
    if kind in ("floating", "mixed-integer-float", "decimal"):
        return values.astype(np.float64)
    if kind == "boolean":
        return values.astype("boolean")
    if kind == "integer" and values.dropna().min() >= -(2**63) and values.dropna().max() < 2**63:
        return values.astype("Int64")
    return values


def _is_writable(value: Any) -> bool:
    try:
        with h5py.File(io.BytesIO(), "w") as file:
            anndata.io.write_elem(file, "trial", value)
            anndata.io.read_elem(file["trial"])
    except Exception:  # anndata, h5py and NumPy each have their own ways to refuse
        return False
    return not (isinstance(value, list) and len({isinstance(item, str) for item in value}) > 1)
