"""Simulated counts with a known truth, after Splatter (Zappia, Phipson and Oshlack 2017)."""
