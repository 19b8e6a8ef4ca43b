"""From a factorization to biology: how many patterns, what marks them, and what they go with."""
