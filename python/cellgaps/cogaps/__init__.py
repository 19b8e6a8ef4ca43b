"""Bayesian non-negative matrix factorization (CoGAPS)."""
