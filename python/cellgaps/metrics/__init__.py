"""Scores for the output of any imputer, and the analyses that feed them."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
