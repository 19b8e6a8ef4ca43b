"""SingleCellExperiment, and whatever else is built on Bioconductor's SummarizedExperiment."""

import logging

import anndata

from cellgaps.data.annotated import annotate
from cellgaps.data.names import numbered, some
from cellgaps.errors import InputError
from cellgaps.io.formats.r_values import RValue

log = logging.getLogger("cellgaps")


def is_experiment(saved: RValue) -> bool:
    return bool(saved["colData"] and saved["elementMetadata"])


def read_experiment(saved: RValue, assay: str | None, layer: str | None) -> anndata.AnnData:
    """X is the counts, or else the first assay. The other assays become layers."""
    holder = saved["assays"]
    # Until 2019, the assays lay in an environment.
    assays = (holder["data"] or holder[".xData"].items().get("data", RValue())).items()
    main = assay or next((name for name in (layer, "counts", *assays) if name in assays), "counts")
    if main not in assays:
        raise InputError(f"there is no assay {main!r}; the assays are: {some(assays, 20)}")
    log.info("taking the assay %r", main)
    matrix = assays[main].transposed()
    layers = {name: each.transposed() for name, each in assays.items() if name != main and each.is_matrix()}
    ranges = saved["rowRanges"]
    genes = (ranges["partitioning"]["NAMES"] or ranges["ranges"]["NAMES"] or saved["NAMES"]).names()
    cells = saved["colData"]["rownames"].names()
    obs = saved["colData"].table(numbered(matrix.shape[0]) if cells is None else cells)
    var = (ranges or saved)["elementMetadata"].table(numbered(matrix.shape[1]) if genes is None else genes)
    reductions = saved["int_colData"].items().get("reducedDims") or saved["reducedDims"]
    embeddings = {f"X_{name.lower()}": each.dense() for name, each in reductions.items().items()}
    obsm = {name: values for name, values in embeddings.items() if values is not None}
    return annotate(matrix, obs, var, layers=layers | ({main: matrix} if layer == main else {}), obsm=obsm)
