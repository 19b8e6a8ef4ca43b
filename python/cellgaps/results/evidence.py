"""Where an AnnData holds a fit's evidence on markers, and its flags of genes and cells without counts."""

from typing import Any

import anndata
import numpy as np

from cellgaps.patterns.evidence import MarkerEvidence
from cellgaps.patterns.fit import Fit
from cellgaps.results.count_terms import widened

_BY_PATTERN = ("score", "log2_fold", "z")


def add_evidence(fit: Fit, data: anndata.AnnData, key: str, rows: np.ndarray) -> None:
    """The fit's genes are at these `rows` of var, and the others get NaN. An earlier fit's evidence is removed."""
    pop_evidence(data, key)
    if fit.cell_totals is not None:
        data.obs[f"{key}_total"] = fit.cell_totals.copy()
    if evidence := fit.marker_evidence:
        data.var[f"{key}_expression"] = widened(evidence.expression, data, rows)
        for name in _BY_PATTERN:
            data.varm[f"{key}_marker_{name}"] = widened(getattr(evidence, name), data, rows)


def pop_evidence(data: anndata.AnnData, key: str) -> dict[str, Any]:
    """Takes out what `add_evidence` put in, as fields of a fit. Format version 1 has none of it."""
    fields: dict[str, Any] = {}
    if f"{key}_total" in data.obs:
        fields["cell_totals"] = data.obs.pop(f"{key}_total").to_numpy()
    if f"{key}_marker_score" in data.varm:
        matrices = {name: data.varm.pop(f"{key}_marker_{name}") for name in _BY_PATTERN}
        fields["marker_evidence"] = MarkerEvidence(data.var.pop(f"{key}_expression").to_numpy(), **matrices)
    return fields
