"""Imputation by low-rank tensor completion (scLRTC)."""
