"""A map of the cells from their weights alone, for a fit whose data came without an embedding."""

import numpy as np

from cellgaps.patterns.evidence import pattern_shares
from cellgaps.patterns.fit import Fit

MAX_MAPPED = 3000
"""t-SNE places this many cells. Each of the others goes beside the most alike of them."""


def embedding_of(fit: Fit) -> np.ndarray:
    """Cells x 2: t-SNE of the square roots of the cells' shares, in which a small share counts too."""
    from sklearn.manifold import TSNE
    from sklearn.neighbors import NearestNeighbors

    random, points = np.random.default_rng(0), np.sqrt(pattern_shares(fit))
    if fit.n_patterns < 3 or len(points) < 5 or not np.ptp(points, axis=0).any():
        return np.column_stack([fit.cell_mean[:, 0], fit.cell_mean[:, -1]])
    mapped = np.sort(random.permutation(len(points))[:MAX_MAPPED])
    places = TSNE(perplexity=min(30, (len(mapped) - 1) / 3), max_iter=500, random_state=0).fit_transform(points[mapped])
    if len(mapped) == len(points):
        return np.asarray(places)
    nearest = NearestNeighbors(n_neighbors=1).fit(points[mapped]).kneighbors(points, return_distance=False)[:, 0]
    return np.asarray(places[nearest] + random.normal(0, places.std() / 50, (len(points), 2)))
