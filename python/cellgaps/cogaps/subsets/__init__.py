"""Fits in subsets of the cells or the genes, and their consensus."""
