"""What the header of a column says about it."""

import re

from cellgaps.io.options import Orientation

LITERAL_CORNERS: dict[str, Orientation] = {"gene\\cell": "columns", "cell\\gene": "rows"}
"""A table with such a corner holds one column of names and the matrix, whatever the names may seem to say."""

_OF_GENES = r"(ensembl|ens|entrez|ncbi|hgnc|mgi|external)?(gene|feature|transcript|probe|probeset|bioproduct)"
_GENE = re.compile(
    rf"{_OF_GENES}s?(id|name|symbol|shortname)?s?|(ensembl|entrez|ncbi|hgnc|mgi)(id)?|(hgnc|mgi|hugo)?symbol|varnames"
)
_CELL = re.compile(r"(cell|barcode|cellbarcode|spot)s?(id|name|index)?s?|obsnames|bcwells")
_ANY_NAME = re.compile(r"|id|names?|index|rownames?|idref|unnamed0|indexlevel0|trackingid|sample(id|name)?")
_LOCUS = re.compile(r"chr|chrom|chromosome|strand|(gene|transcript)?biotype")
_CELL_NOTE = re.compile(
    r"label|celltype|(assigned|seurat)?clusters?|leiden|louvain|batch|fov|origident"
    r"|n(count|feature)(rna|sct)|n(counts|genes|umi)(bycounts)?|totalcounts|(percent|pctcounts)(mt|mito)"
    r"|[a-z]+snnres\d+|(umap|tsne)[123]|(s|g2m)score|(center|centroid)[xyz]|[xyz](centroid|coord)"
)
_OTHER_NOTE = re.compile(r"start|end|description|(gene|transcript|effective)?(length|width|type)")


def names_genes(header: str) -> bool:
    return _GENE.fullmatch(_bare(header)) is not None


def names_cells(header: str) -> bool:
    return _CELL.fullmatch(_bare(header)) is not None


def names_rows(header: str) -> bool:
    """Whether it stands above the names of the rows, as "gene", "Cell ID" and an empty corner do."""
    return any(words.fullmatch(_bare(header)) for words in (_GENE, _CELL, _ANY_NAME)) or header in LITERAL_CORNERS


def is_label(header: str) -> bool:
    """Whether its column is no part of the matrix, even if it holds numbers, as Entrez IDs and lengths do."""
    return names_rows(header) or is_annotation(header)


def is_annotation(header: str) -> bool:
    return any(words.fullmatch(_bare(header)) for words in (_LOCUS, _CELL_NOTE, _OTHER_NOTE))


def annotates_cells(header: str) -> bool:
    return _CELL_NOTE.fullmatch(_bare(header)) is not None


def orientation_by_headers(headers: list[str]) -> Orientation | None:
    """Where the headers of the columns beside the matrix put the cells. The first that says anything decides."""
    for header in headers:
        if names_cells(header):
            return "rows"
        if names_genes(header) or _LOCUS.fullmatch(_bare(header)):
            return "columns"
    return None


def _bare(header: str) -> str:
    return re.sub(r"[\s_.:#-]", "", header.lower()) or header
