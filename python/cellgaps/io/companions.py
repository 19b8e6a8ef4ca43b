"""Finds the lists of cells and genes that go with a Matrix Market file."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from cellgaps.io.files import suffix_of
from cellgaps.io.pipelines import MARKET_LAYOUTS, MarketLayout


class Companions(NamedTuple):
    layout: MarketLayout
    cells: Path | None
    genes: Path | None
    symbols: Path | None
    are_its_own: bool
    """Whether their names tie them to this matrix. Bare names, as STARsolo gives them, may belong to another."""


def matrices_in(folder: Path) -> list[Path]:
    """One for each sample: a file beside its own gzipped copy counts once."""
    found = sorted(path for path in folder.iterdir() if suffix_of(path) == ".mtx" and not path.name.startswith("."))
    return [path for path in found if path.with_name(f"{path.name}.gz") not in found]


def companions(matrix: Path, beside: Iterable[Path]) -> Iterator[Companions]:
    """Each way in which files `beside` the matrix fit a layout, those with the matrix's own name first."""
    # A gzipped matrix prefers gzipped lists, and a plain one plain ones.
    files = sorted(beside, key=lambda path: (_is_gzipped(path) != _is_gzipped(matrix), path.name))
    own = [(layout, affixes) for layout in MARKET_LAYOUTS for affixes in _affixes(matrix, layout)]
    bare = [(layout, ("", "")) for layout in MARKET_LAYOUTS if layout.matrix is None]
    for position, (layout, affixes) in enumerate(own + bare):
        names = (layout.cell_list, layout.gene_list, layout.symbol_list)
        cells, genes, symbols = (_first(files, name, *affixes) if name else None for name in names)
        if cells or genes:
            yield Companions(layout, cells, genes, symbols, position < len(own))


def written_beside(matrix: Path) -> tuple[Path, Path]:
    """Where the barcodes and the features of a new matrix go. `matrix.mtx.gz` gets the names of a 10x folder."""
    start, _ = _affixes(matrix, MARKET_LAYOUTS[0])[0]
    ending = ".tsv.gz" if _is_gzipped(matrix) else ".tsv"
    return matrix.with_name(f"{start}barcodes{ending}"), matrix.with_name(f"{start}features{ending}")


def is_part_of(source: Path, path: Path) -> bool:
    """Whether reading `source` uses `path` with it, or would do so if `path` existed."""
    if suffix_of(source) != ".mtx" or source.resolve().parent != path.resolve().parent:
        return False
    return path.name.removesuffix(".gz") == source.name.removesuffix(".gz") or any(companions(source, [path]))


def _affixes(matrix: Path, layout: MarketLayout) -> list[tuple[str, str]]:
    """What may stand before and after a list's usual name: `GSM1_` for `GSM1_matrix.mtx`, and `out_` for `out.mtx`."""
    stem = matrix.name[: matrix.name.lower().rindex(".mtx")]
    if layout.matrix is not None:
        return [(match[1], "")] if (match := re.fullmatch(layout.matrix, stem, re.IGNORECASE | re.DOTALL)) else []
    around = re.fullmatch("(.*)matrix(.*)", stem, re.IGNORECASE)
    sample, _, _ = stem.rpartition("_")
    affixes = [(stem + mark, "") for mark in "_.-"] + [(f"{sample}_", "")] * bool(sample)
    if around:
        affixes.insert(len(affixes) if around[2] else 0, (around[1], around[2]))
    return affixes


def _first(files: list[Path], name: str, start: str, end: str) -> Path | None:
    word, dot, suffix = name.rpartition(r"\.")
    pattern = re.compile(rf"{re.escape(start)}{word}{re.escape(end)}{dot}{suffix}(\.gz)?", re.IGNORECASE)
    return next((path for path in files if pattern.fullmatch(path.name)), None)


def _is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"
