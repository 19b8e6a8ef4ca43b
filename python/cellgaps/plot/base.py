"""What every plot shares: the figure, its style and its colours."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ParamSpec

from cellgaps.extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Arguments = ParamSpec("Arguments")

STYLE = {
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "font.size": 9,
    "legend.frameon": False,
}


def plot(draw: "Callable[Arguments, Figure]") -> "Callable[Arguments, Figure]":
    """Decorates a plotting function: it draws in the common style, and a name such as `$x$` stays plain text.

    Mathtext is off, so give a logarithmic axis a plain formatter, such as "{x:g}".
    """

    @functools.wraps(draw)
    def styled(*args: Arguments.args, **kwargs: Arguments.kwargs) -> "Figure":
        with require("matplotlib", "plotting").rc_context(STYLE):
            figure = draw(*args, **kwargs)
            for axes in figure.axes:  # tick labels are made on first use: make them while the style holds
                axes.get_xticklabels()
                axes.get_yticklabels()
        return figure

    return styled


def panels(
    count: int = 1, *, columns: int = 4, size: tuple[float, float] = (3.2, 3.0), **shared: Any
) -> tuple["Figure", list["Axes"]]:
    """A figure with `count` panels of `size` inches each. pyplot does not know of it, so it needs no closing."""
    from cellgaps.plot.figure import NotebookFigure

    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = NotebookFigure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for unused in axes[count:]:
        unused.remove()
    return figure, axes[:count]


def colors(count: int) -> list[Any]:
    """Distinct colours for `count` categories."""
    from matplotlib import colormaps

    if count <= 20:
        return [colormaps["tab20"](2 * i % 20 + i // 10) for i in range(count)]
    return [colormaps["turbo"](i / (count - 1)) for i in range(count)]
