"""The parts of a self-contained web page. Text is escaped here, and nowhere else."""

import base64
import io
from html import escape
from typing import TYPE_CHECKING

import polars as pl

from cellgaps.extras import require

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2128; background: white; max-width: 68rem; margin: 2rem auto;
       padding: 0 1rem; overflow-wrap: break-word; }
h2 { margin-top: 2.2rem; border-bottom: 1px solid #d0d7de; }
nav a { margin-right: 1rem; display: inline-block; }
img { max-width: 100%; display: block; margin: 1rem 0; }
.table { overflow-x: auto; margin: 1rem 0; }
table { border-collapse: collapse; font-size: 13px; }
th, td { padding: 0.25rem 0.6rem; border-bottom: 1px solid #e6e9ed; text-align: left; vertical-align: top; }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
.note { color: #57606a; }
.good, .bad { padding: 0.7rem 1rem; border-left: 5px solid #1a7f37; background: #eefbf1; }
.bad { border-color: #bf5b04; background: #fff4e5; }
"""


def document(title: str, opening: list[str], sections: dict[str, list[str]]) -> str:
    """`opening` and the `sections` are lists of what this module's other functions return."""
    links = "".join(f'<a href="#part{at}">{escape(name)}</a>' for at, name in enumerate(sections))
    parts = [
        part for at, name in enumerate(sections) for part in (f'<h2 id="part{at}">{escape(name)}</h2>', *sections[name])
    ]
    return "\n".join(
        [
            '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{escape(title)}</title>\n<style>{_STYLE}</style>\n</head>\n<body>\n<h1>{escape(title)}</h1>",
            *opening,
            f"<nav>{links}</nav>",
            *parts,
            "</body>\n</html>\n",
        ]
    )


def heading(text: str) -> str:
    return f"<h3>{escape(text)}</h3>"


def paragraph(text: str, style: str = "note") -> str:
    return f'<p class="{style}">{escape(text)}</p>'


def table(frame: pl.DataFrame) -> str:
    """Columns without a single value are left out."""
    frame = frame.select(column for column in frame if column.null_count() < len(frame))
    styles = [' class="number"' if kind.is_numeric() else "" for kind in frame.dtypes]

    def row(tag: str, texts: list[str]) -> str:
        cells = (f"<{tag}{style}>{_breakable(text)}</{tag}>" for style, text in zip(styles, texts, strict=True))
        return f"<tr>{''.join(cells)}</tr>"

    head = row("th", [name.replace("_", " ") for name in frame.columns])
    body = "\n".join(row("td", list(map(_text, values))) for values in frame.iter_rows())
    return f'<div class="table"><table>\n<thead>{head}</thead>\n<tbody>{body}</tbody>\n</table></div>'


def picture(figure: "Figure", description: str) -> str:
    """As SVG whose text is left to the browser, which has fonts for every script."""
    drawing = io.BytesIO()
    with require("matplotlib", "a report").rc_context({"svg.fonttype": "none", "svg.hashsalt": "cellgaps"}):
        figure.savefig(drawing, format="svg", dpi=130, metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(drawing.getvalue()).decode()}"
    return f'<img alt="{escape(description)}" src="{source}">'


def _breakable(text: str) -> str:
    """Long names of gene sets may wrap at their underscores."""
    return escape(text).replace("_", "_<wbr>") if len(text) > 20 else escape(text)


def _text(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    if isinstance(value, list):
        return ", ".join(value)
    return "" if value is None else str(value)
