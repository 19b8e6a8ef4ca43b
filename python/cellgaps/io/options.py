"""The options of `read`, which every command shares. This module loads nothing heavy."""

from dataclasses import dataclass, fields
from typing import Literal, TypeAlias

from cellgaps.errors import InputError
from cellgaps.options import CHECKED_LATER, Options, choice, option

Orientation: TypeAlias = Literal["rows", "columns"]
DecimalMark: TypeAlias = Literal[".", ","]


@dataclass(frozen=True)
class ReadOptions(Options):
    cells: Orientation | None = option(
        None,
        choice(Orientation),
        "Whether the cells of a table or .mtx file are its rows or its columns. By default its names and"
        " headers must tell.",
    )
    assay: str | None = option(
        None, CHECKED_LATER, "Which assay of a Seurat object or SingleCellExperiment, or which modality of MuData."
    )
    genome: str | None = option(None, CHECKED_LATER, "Which genome to take from 10x data that has several, or 'all'.")
    feature_type: str | None = option(
        None,
        CHECKED_LATER,
        "Which features to take from a table or 10x data: by default 'Gene Expression', or else another type or 'all'.",
        metavar="TYPE",
    )
    sheet: str | None = option(None, CHECKED_LATER, "Which sheet to take from a workbook that has several.")
    decimal: DecimalMark | None = option(
        None,
        choice(DecimalMark),
        "The decimal mark, '.' or ',', of a text table whose marks might also group thousands.",
        metavar="MARK",
    )

    def allow(self, kind: str, *names: str) -> None:
        """Refuses every option that was given, apart from those `names` that apply to this `kind` of input."""
        for each in fields(self):
            if each.name not in names and (value := getattr(self, each.name)) is not None:
                raise InputError(f"{each.name}={value!r} does not apply to {kind}")
