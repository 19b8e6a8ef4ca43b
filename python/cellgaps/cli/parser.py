"""A parser in which a repeated flag adds to a list or is refused, and never silently replaces its first use."""

import argparse
from typing import Any


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.register("action", None, _Store)


class _Store(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        if self.nargs in ("+", "*") and self.dest in _used(namespace):
            setattr(namespace, self.dest, getattr(namespace, self.dest) + values)
        else:
            _set_once(self, namespace, values)


class Switch(argparse.BooleanOptionalAction):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        _set_once(self, namespace, not str(option_string).startswith("--no-"))


def _set_once(action: argparse.Action, namespace: argparse.Namespace, value: Any) -> None:
    if action.dest in _used(namespace) and (first := getattr(namespace, action.dest)) != value:
        raise argparse.ArgumentError(action, f"it is given twice, as {first} and as {value}, but takes one value")
    _used(namespace).add(action.dest)
    setattr(namespace, action.dest, value)


def _used(namespace: argparse.Namespace) -> set[str]:
    used: set[str] = vars(namespace).setdefault("used_flags", set())
    return used
