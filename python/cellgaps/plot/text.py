"""Names from the data, made fit to draw."""

import textwrap
from collections.abc import Iterable

MAX_LENGTH = 40


def short(name: object) -> str:
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    return text if len(text) <= MAX_LENGTH else text[: MAX_LENGTH - 3] + "..."


def panel_title(name: object) -> str:
    return textwrap.fill(short(name), MAX_LENGTH // 2, break_on_hyphens=False)


def all_short(names: Iterable[object]) -> list[str]:
    return list(map(short, names))


def width_of(labels: Iterable[str]) -> float:
    """In inches, of the longest."""
    return 0.075 * max(map(len, labels), default=0)
