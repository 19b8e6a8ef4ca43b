"""What the header of a column says about it."""

import re

_OF_GENES = r"(ensembl|ens|entrez|ncbi|hgnc|mgi|external)?(gene|feature|transcript|probe|probeset)"
_GENE = re.compile(rf"{_OF_GENES}s?(id|name|symbol|shortname)?s?|(ensembl|entrez|ncbi|hgnc|mgi)(id)?|(hgnc|mgi)?symbol")
_CELL = re.compile(r"(cell|barcode|cellbarcode|spot)s?(id|name)?s?|obsnames")
_ANY_NAME = re.compile(r"|id|names?|index|rownames?|varnames|idref|unnamed0|indexlevel0|trackingid|sample(id|name)?")
_ANNOTATION = re.compile(
    r"chr|chrom|chromosome|start|end|strand|description|(gene|transcript|effective)?(length|width|type|biotype)"
    r"|label|celltype|(assigned|seurat)?clusters?|leiden|louvain|batch"
)


def names_genes(header: str) -> bool:
    return _GENE.fullmatch(_bare(header)) is not None


def names_cells(header: str) -> bool:
    return _CELL.fullmatch(_bare(header)) is not None


def names_rows(header: str) -> bool:
    """Whether it stands above the names of the rows, as "gene", "Cell ID" and an empty corner do."""
    return names_genes(header) or names_cells(header) or _ANY_NAME.fullmatch(_bare(header)) is not None


def is_label(header: str) -> bool:
    """Whether its column is no part of the matrix, even if it holds numbers, as Entrez IDs and lengths do."""
    return names_rows(header) or is_annotation(header)


def is_annotation(header: str) -> bool:
    return _ANNOTATION.fullmatch(_bare(header)) is not None


def _bare(header: str) -> str:
    return re.sub(r"[\s_.:#-]", "", header.lower()) or header
