"""Tells from the evidence whether the cells of a table are its rows or its columns."""

import re
from typing import Literal, TypeAlias

from cellgaps.data.names import Names
from cellgaps.errors import InputError
from cellgaps.io.options import Orientation

Kind: TypeAlias = Literal["cell", "gene"]

_GENE_ID = re.compile(
    r"(?<![A-Z])(ENS[A-Z]{0,6}[GT]\d{11}|FB(gn|tr)\d{7}|WBGene\d{8}|AT[1-5CM]G\d{5}|Y[A-P][LR]\d{3}[WC]|[NX][MR]_\d{6})"
    r"|^((Hs|Mm)\.\d+|\d+(_[a-z])?_at|(LOC_)?Os\d\dg\d+|Zm\d{5}[a-z]+\d{6}|Solyc\d\dg\d+|PF3D7_\d+|(LOC|CG)\d{4,})\b"
)
# These are barcodes, Parse's wells, the accessions of samples and runs, and files of alignments.
_CELL_ID = re.compile(
    r"(?<![A-Za-z])[ACGTN]{8,}(?![A-Za-z])|^\d\d_\d\d_\d\d(_|$)|(?<![A-Z])(GSM|[SED]R[RXS])\d{5}|\.(bam|sam|cram)$"
)
# Each group is a family of gene symbols. Cells may be named after one family (CD4, CD8), but not after several.
_FAMILIES = (
    r"RP[LS]P?\d{1,2}[AXYL]?\d? MRP[LS]\d+ MT-[A-Z]+\d? ACT[ABG]\d? GAPDH B2M MALAT1 NEAT1 XIST E[EI]F\d\w*"
    r" TMSB\d+X? (ZNF|ZFP)\d+ SLC\d+A\d+ TMEM\d+[A-Z]? FAM\d+[A-Z]\d* C\d+ORF\d+ LINC\d{5} CCDC\d+ \w{7,8}RIK"
    r" GM\d{4,5} A[CLP]\d{6}\.\d+ RP\d+-\d+[A-Z]\d+\.\d+ NDUF[A-Z]+\d+ COX\d\w* ATP\d\w+ PSM[A-G]\d+ HSP[A-H\d]\w+"
    r" CD\d+[A-Z]?\d? HLA-\w+ H2-\w+ IL\d+[A-Z]*\d? CX?C[LR]\d+ S100[AB]\d* GZM[A-M] IFI\w+ IG[HKL][ACGMV]\w*"
    r" COL\d+A\d KRT\d+ SOX\d+ HOX[A-D]\d+ FOX[A-S]\d WNT\d+[AB]? FGFR?\d+ KCN[A-Z]\d+ MY[HL]\d+ CYP\d+[A-Z]\d+"
    r" MS4A\d+[A-Z]? NKG7 GNLY LYZ\d? FCGR\d[AB]? PTPR[A-Z] EPCAM PECAM1 VIM MKI67 TOP2A APO[A-E]\d? HB[ABG]\d? GFAP"
    r" TUB[AB]\d\w* KLR[A-K]\d"
)
_GENE_SYMBOL = re.compile("|".join(f"(?P<family{n}>{family})" for n, family in enumerate(_FAMILIES.split())))
_FEWEST_FAMILIES = 3
_NAMES_TO_SEARCH = 3000
# These are made-up names and the wells of plates, which say less than a header does.
_MADE_UP: dict[Kind, re.Pattern[str]] = {
    "gene": re.compile(r"(?i:^(gene|feature)[ _.-]?\d+$)|^[gG]n?[_-]?\d+$"),
    "cell": re.compile(r"(?i:(?<![a-z])(cell|sample|spot)[ _.-]?\d)|^[cC][_-]?\d+$|[_.-][A-P](0?[1-9]|1\d|2[0-4])$"),
}
_MOST_BULK_SAMPLES, _FEWEST_BULK_GENES = 12, 1000


def orientation_by_names(rows: Names, columns: Names, stated: Orientation | None = None) -> Orientation | None:
    """Real names outweigh what the headers have `stated`, because a corner may describe either side."""
    return (
        _orientation(kind_of(rows), kind_of(columns))
        or stated
        or _orientation(_kind_of_most(rows, _MADE_UP), _kind_of_most(columns, _MADE_UP))
    )


def orientation_by_shape(shape: tuple[int, int], n_entries: int) -> Orientation:
    """The last resort. A few well-filled columns beside a great many rows are bulk samples, and all else is refused."""
    n_rows, n_columns = shape
    if n_columns <= _MOST_BULK_SAMPLES and n_rows >= _FEWEST_BULK_GENES and 2 * n_entries > n_rows * n_columns:
        return "columns"
    raise InputError(
        f"nothing in it tells whether the cells are its {n_rows:,} rows or its {n_columns:,} columns. Read it with"
        " cg.read(path, cells='rows') or cells='columns' (--cells on the command line)."
    )


def kind_of(names: Names) -> Kind | None:
    """Whether the names are plainly those of cells or of genes."""
    if kind := _kind_of_most(names, {"gene": _GENE_ID, "cell": _CELL_ID}):
        return kind
    families = set()
    for name in names[:: len(names) // _NAMES_TO_SEARCH + 1]:
        if match := _GENE_SYMBOL.fullmatch(str(name).upper()):
            families.add(match.lastgroup)
            if len(families) == _FEWEST_FAMILIES:
                return "gene"
    return None


def _kind_of_most(names: Names, patterns: dict[Kind, re.Pattern[str]]) -> Kind | None:
    sample = [str(name) for name in names[:: len(names) // 200 + 1]]
    fitting = (
        kind for kind, pattern in patterns.items() if 2 * sum(map(bool, map(pattern.search, sample))) > len(sample)
    )
    return next(fitting, None)


def _orientation(down: Kind | None, across: Kind | None) -> Orientation | None:
    if down == across:
        return None
    return "rows" if down == "cell" or across == "gene" else "columns"
