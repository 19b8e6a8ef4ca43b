"""Declares each option once, with its default, its check and its help. This module loads nothing heavy.

A declaration is a field of a frozen dataclass that derives from `Options`. The commands make their flags from the
fields, the public functions take their defaults and docstrings from them, and the Rust binding reads the instance.
"""

import inspect
import re
import secrets
import textwrap
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, NamedTuple, Self, TypeVar, get_args

from cellgaps import _native
from cellgaps.errors import InputError

MAX_THREADS = 1024
MIN_MEMORY = 10**8
MAX_SEED = 2**63 - 1

Value = TypeVar("Value")
Choice = TypeVar("Choice", bound=str)
Function = TypeVar("Function", bound=Callable[..., Any])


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


def true_or_false(name: str, value: object) -> bool:
    if type(value).__name__ != "bool":  # NumPy's truth values have this name too
        raise InputError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def n_bytes(name: str, value: object) -> int:
    """Takes a number of bytes, or text such as "2GB" or "1.5 GiB". As in SLURM, "2G" means 2 GiB."""
    match = re.fullmatch(r"(\d+\.?\d*) *(?:([kmgt])(i?b)?|b?)", str(value).strip().lower())
    if match:
        base = 1000 if match[3] == "b" else 1024
        amount = int(float(match[1]) * base ** ("kmgt".index(match[2]) + 1 if match[2] else 0))
        if amount >= MIN_MEMORY:
            return amount
    raise InputError(f"{name} must be a size of at least 100MB, such as '2GB' or a number of bytes, not {value!r}")


class Kind(NamedTuple):
    """What values an option takes. `check(name, value)` returns the value in its plain form, or raises InputError."""

    check: Callable[[str, Any], Any] = lambda _name, value: value
    flag: Mapping[str, Any] = {}
    """Keywords for argparse's `add_argument`."""


def whole(low: int, high: int) -> Kind:
    return Kind(lambda name, value: whole_number(name, value, low, high), {"type": int, "metavar": "N"})


def real(low: float, high: float) -> Kind:
    return Kind(lambda name, value: number(name, value, low, high), {"type": float, "metavar": "X"})


def choice(choices: Any) -> Kind:
    """`choices` is a `Literal` type or a collection of strings."""
    names = get_args(choices) or tuple(choices)
    return Kind(lambda name, value: one_of(name, value, names), {"choices": names})


SWITCH = Kind(true_or_false)
CHECKED_LATER = Kind()
"""For an option that can be judged only beside the data, such as a column of obs. Its flag passes on the text."""


def option(default: Value, kind: Kind, text: str, /, *, flags: tuple[str, ...] | None = None, **flag: Any) -> Value:
    """Declares a field of an `Options` class. None is a valid value only where it is the default.

    The flag is the field's name with dashes, unless `flags` gives its spellings; `flags=()` leaves the option out of
    the commands. Other keywords, such as `metavar`, go to argparse. A `help` there replaces `text` in `--help`.
    """
    return field(default=default, metadata={"kind": kind, "help": text, "flags": flags, "flag": {**kind.flag, **flag}})


@dataclass(frozen=True)
class Options:
    """Making an instance checks every declared field. A subclass's `__post_init__` adds the rules between fields."""

    def __post_init__(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            if each.metadata and not (value is None and each.default is None):
                object.__setattr__(self, each.name, each.metadata["kind"].check(each.name, value))

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Those of a call's `arguments`, such as its `locals()`, that this class declares."""
        return {each.name: arguments[each.name] for each in fields(cls) if each.name in arguments}

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        return cls(**cls.among(arguments))


def documented(*declarations: type[Options]) -> Callable[[Function], Function]:
    """Ends the "Args:" of a function's docstring with the help of each declared parameter that it does not describe.

    A function that takes `**options` is given all those of the first declaration.
    """
    declared = {each.name: each for kind in declarations for each in fields(kind) if each.metadata}

    def add_help(function: Function) -> Function:
        before, heading, rest = (inspect.getdoc(function) or "").partition("\nArgs:")
        described, gap, after = rest.partition("\n\n")
        names = [*inspect.signature(function).parameters]
        for name in dict.fromkeys(names + [each.name for each in fields(declarations[0]) if "options" in names]):
            if (each := declared.get(name)) and f"\n    {name}:" not in described:
                text = each.metadata["help"] + ("" if each.default is None else f" Default: {each.default!r}.")
                described += "\n" + textwrap.fill(f"    {name}: {text}", 116, subsequent_indent=" " * 8)
        function.__doc__ = before + (heading or "\n\nArgs:") + described + gap + after
        return function

    return add_help


@dataclass(frozen=True)
class RunOptions(Options):
    """How a job runs, as the caller asked. `Execution` puts these into effect."""

    checkpoint: Any = option(
        None,
        CHECKED_LATER,
        "A file that saves progress as the work goes on. The same call resumes from it, with or without the seed.",
        metavar="FILE",
    )
    executor: Any = option(
        None,
        CHECKED_LATER,
        "A `concurrent.futures` executor or a Dask client to do the work. The result is the same without it.",
        flags=(),
    )
    seed: int | None = option(
        None,
        whole(0, MAX_SEED),
        "The same seed gives identical results for any number of threads. Without one, it is drawn and recorded.",
    )
    threads: int | None = option(
        None,
        whole(1, MAX_THREADS),
        "By default, the cores that this process may use. With an executor or a cluster, the threads of each task.",
    )
    max_memory: int | None = option(
        None,
        Kind(n_bytes, {"metavar": "SIZE"}),
        "A bound on the memory of this process, such as '2GB'. By default, what the machine or the job allows. An"
        " .h5ad file or Zarr store that does not fit is read a block of cells at a time, with the same result.",
    )
    progress: bool | None = option(
        None, SWITCH, "Whether to draw a progress bar. By default, one shows in a terminal or a notebook.", flags=()
    )


def resolve_seed(seed: int | None) -> int:
    """The given seed, or a fresh one for the result to record."""
    return secrets.randbelow(2**32) if seed is None else whole_number("seed", seed, 0, MAX_SEED)


def resolve_threads(threads: int | None) -> int:
    """The given thread count, or the number of cores that this process may use."""
    return _native.available_threads() if threads is None else whole_number("threads", threads, 1, MAX_THREADS)
