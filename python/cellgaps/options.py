"""Checks on the options that several functions share."""

import secrets
from collections.abc import Collection
from numbers import Integral, Real
from typing import TypeVar

import anndata

from cellgaps import _native
from cellgaps.data.annotated import is_raw
from cellgaps.errors import InputError

MAX_THREADS = 1024
MAX_SEED = 2**63 - 1

Choice = TypeVar("Choice", bound=str)


def whole_number(name: str, value: object, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}")
    return int(value)


def number(name: str, value: object, low: float, high: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        raise InputError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}")
    return float(value)


def one_of(name: str, value: Choice, choices: Collection[str]) -> Choice:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def resolve_seed(seed: int | None) -> int:
    """The given seed, or a fresh one for the result to record."""
    return secrets.randbelow(2**32) if seed is None else whole_number("seed", seed, 0, MAX_SEED)


def resolve_threads(threads: int | None) -> int:
    """The given thread count, or the number of cores that this process may use."""
    return _native.available_threads() if threads is None else whole_number("threads", threads, 1, MAX_THREADS)


def receiver_of_key(data: object, key_added: str | None, layer: str | None) -> anndata.AnnData | None:
    """The AnnData that a result is to be written into under `key_added`, checked before any long work."""
    if key_added is None:
        return None
    if not isinstance(data, anndata.AnnData):
        raise InputError(f"key_added needs an AnnData to write into, not a {type(data).__name__}")
    if not isinstance(key_added, str) or not key_added or "/" in key_added:
        raise InputError(f"key_added must be a name without '/', not {key_added!r}")
    if is_raw(data, layer) and not data.raw.var_names.equals(data.var_names):
        raise InputError("key_added cannot store a result for .raw, whose genes differ: use data.raw.to_adata()")
    return data
