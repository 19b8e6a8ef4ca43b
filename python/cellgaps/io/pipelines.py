"""What the common pipelines write. To support another one, add a row here."""

import re
from typing import NamedTuple

from cellgaps.io.options import Orientation


class MarketLayout(NamedTuple):
    """A Matrix Market file with its lists of names. Each name is a pattern, and any file may end in .gz.

    The lists' names begin with what the pattern of the `matrix` captures. Where that is None, they begin as
    the matrix's name does. The lists' lengths tell which way the matrix lies, and `cells` decides for a square one.
    """

    program: str
    matrix: str | None
    cell_list: str
    gene_list: str
    cells: Orientation | None
    has_headers: bool = False
    symbol_list: str | None = None


_TEXT = r"\.(tsv|txt|csv)"
_KB_KINDS = "mature|nascent|ambiguous|cell|nucleus|total"

MARKET_LAYOUTS = (
    MarketLayout("Cell Ranger, STARsolo, BD Rhapsody", None, r"barcodes\.tsv", r"(features|genes)\.tsv", "columns"),
    MarketLayout("Parse", "(.*)(?:count_matrix|DGE)", r"cell_metadata\.csv", r"(all_)?genes\.csv", "rows", True),
    MarketLayout("alevin, alevin-fry", "(.*quants_mat)", r"_rows\.txt", r"_cols\.txt", "rows"),
    MarketLayout(
        "kallisto|bustools",
        rf"(.*?)(?:\.(?:{_KB_KINDS}))?",
        r"\.barcodes\.txt",
        r"\.genes\.txt",
        "rows",
        symbol_list=r"\.genes\.names\.txt",
    ),
    MarketLayout("kallisto", r"(.*)matrix\.abundance\.gene(?:\.tpm)?", r"matrix\.cells", r"genes\.txt", "rows"),
    MarketLayout("kallisto", r"(.*)matrix\.abundance(?:\.tpm)?", r"matrix\.cells", r"transcripts\.txt", "rows"),
    MarketLayout("Single Cell Expression Atlas", "(.*)", r"\.mtx_cols", r"\.mtx_rows", "columns"),
    MarketLayout(
        "scripts of one's own",
        None,
        rf"(barcodes|cells|(cell|obs)_?names){_TEXT}",
        rf"(features|genes|(gene|var)_?names){_TEXT}",
        None,
    ),
)


class TableLayout(NamedTuple):
    """A text table, known by its `headers`. The matrix is in the columns that match `values`; the others are notes."""

    program: str
    headers: tuple[str, ...]
    values: str


TABLE_LAYOUTS = (
    TableLayout("featureCounts", ("Geneid", "Length"), r".*\.(bam|sam|cram)"),
    TableLayout("BD Rhapsody", ("Cell_Index",), "DBEC_Adjusted_Molecules"),
    TableLayout("BD Rhapsody", ("Cell_Index",), "RSEC_Adjusted_Molecules"),
    TableLayout("salmon", ("EffectiveLength", "TPM"), "NumReads"),
    TableLayout("kallisto", ("eff_length", "tpm"), "est_counts"),
    TableLayout("RSEM", ("effective_length", "TPM"), "expected_count"),
)


def value_columns(headers: list[str]) -> range | None:
    """Where the matrix lies, if the `headers` are those of a known pipeline."""
    present = set(map(str.lower, headers))
    for layout in TABLE_LAYOUTS:
        if all(header.lower() in present for header in layout.headers):
            found = [at for at, header in enumerate(headers) if re.fullmatch(layout.values, header, re.IGNORECASE)]
            if found:
                return range(found[0], found[-1] + 1)
    return None


# CosMx numbers the cells anew in each field of view, and gives the number 0 to what lies outside all cells.
COSMX_FIELD, COSMX_CELL = "fov", "cell_id"

# In its USA mode, alevin-fry lists each gene three times, with these endings.
ALEVIN_LAYERS = {"spliced": "", "unspliced": "-U", "ambiguous": "-A"}

# HTSeq and STAR list these among the genes, for the reads that belong to none.
STAR_FIRST_TALLY = "N_unmapped"
TALLY = re.compile(
    r"(__)?(no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique)"
    r"|N_(unmapped|multimapping|noFeature|ambiguous)"
)

# Tables mix these with the genes: the antibodies of BD Rhapsody, and the controls of CosMx and MERSCOPE.
OTHER_FEATURES = {
    "Antibody Capture": re.compile(r".*\|pAbO"),
    "Negative Control Probe": re.compile(r"(NegPrb|Negative)\d+"),
    "Negative Control Codeword": re.compile(r"(SystemControl|FalseCode|Blank-)\d+"),
}

# The names that pipelines give to every sample's files and folders, and so do not tell samples apart.
USUAL_NAME = re.compile(
    r"(^|[_.-])((sample_)?(filtered|raw)_(feature|gene)_bc_matri(x|ces)(_h5)?|(count_)?matrix|DGE|quants_mat)$"
    r"|^(outs|count|Solo\.out|Gene(Full)?|filtered|raw|alevin|af_quant|(counts|DGE)_(un)?filtered|cells_x_genes)$"
)
