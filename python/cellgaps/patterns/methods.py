"""What a `Factorization` can be asked. Each method is a function of this package that takes the fit first."""

from cellgaps.patterns import weights


class Interpretation:
    rename = weights.rename
    z_scores = weights.z_scores
