"""What a `Factorization` can be asked. Each method is a function of this package that takes the fit first."""

from cellgaps.patterns.association import associate
from cellgaps.patterns.enrichment import enrich, membership
from cellgaps.patterns.fitted import reconstruct, residuals
from cellgaps.patterns.markers import marker_scores, markers, top_genes
from cellgaps.patterns.projection import project, project_genes
from cellgaps.patterns.weights import rename, z_scores
from cellgaps.results.report import report


class Interpretation:
    rename = rename
    z_scores = z_scores
    markers = markers
    marker_scores = marker_scores
    top_genes = top_genes
    reconstruct = reconstruct
    residuals = residuals
    enrich = enrich
    membership = membership
    associate = associate
    project = project
    project_genes = project_genes
    report = report
