from .cell_weights import pattern_embedding as pattern_embedding
from .cell_weights import pattern_weights as pattern_weights
from .fits import pattern_choice as pattern_choice
from .fits import trace as trace
from .gene_weights import enrichment as enrichment
from .gene_weights import marker_heatmap as marker_heatmap
from .gene_weights import residuals as residuals
from .gene_weights import z_scores as z_scores
