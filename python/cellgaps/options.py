"""Checks on the options that several functions share."""

import secrets
from collections.abc import Collection
from numbers import Integral, Real
from typing import TypeVar

from cellgaps import _native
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
