"""Dropout imputation (scLRTC) and Bayesian NMF (CoGAPS) for single-cell RNA-seq."""

import lazy_loader

# The names are listed in __init__.pyi. They load on first use, so that `cellgaps --help` answers at once.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
