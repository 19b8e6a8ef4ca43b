"""The files that make up a 10x folder: a Matrix Market file, and the names of its genes and cells."""

from pathlib import Path

from cellgaps.io.files import suffix_of

_ENDINGS = (".tsv", ".tsv.gz", ".txt", ".txt.gz", ".csv", ".csv.gz")
GENES = ("features", "genes")
CELLS = ("barcodes", "cells")


def matrices_in(folder: Path) -> list[Path]:
    """One for each sample: a file beside its own gzipped copy counts once."""
    found = sorted(path for path in folder.iterdir() if suffix_of(path) == ".mtx" and not path.name.startswith("."))
    return [path for path in found if path.with_name(f"{path.name}.gz") not in found]


def prefixes(matrix: Path) -> list[str]:
    """How the names of its companions may begin: `GSM1_` for `GSM1_matrix.mtx.gz`, and `out_` for `out.mtx`."""
    stem = matrix.name[: matrix.name.lower().rindex(".mtx")]
    before = [stem[: -len("matrix")]] if stem.lower().endswith("matrix") else []
    sample, _, _ = stem.rpartition("_")
    return [*before, f"{stem}_", f"{stem}.", f"{stem}-", *([f"{sample}_"] if sample else [])]


def companion(matrix: Path, words: tuple[str, ...], beginnings: list[str]) -> Path | None:
    """A gzipped matrix prefers gzipped companions, and a plain one plain ones."""
    endings = sorted(_ENDINGS, key=lambda ending: ending.endswith(".gz") != (matrix.suffix.lower() == ".gz"))
    names = (f"{start}{word}{ending}" for start in beginnings for ending in endings for word in words)
    return next((path for path in map(matrix.with_name, names) if path.is_file()), None)


def is_part_of(source: Path, path: Path) -> bool:
    """Whether reading `source`, or the folder that it lies in, uses `path` with it, or would if `path` existed."""
    if suffix_of(source) != ".mtx" or source.resolve().parent != path.resolve().parent:
        return False
    starts = [*prefixes(source), ""]
    names = {f"{start}{word}{ending}" for start in starts for word in (*GENES, *CELLS) for ending in _ENDINGS}
    return path.name in names or path.name.removesuffix(".gz") == source.name.removesuffix(".gz")
