"""The parts of the count model that surround its chain: batches, the choice of genes, and the final weights."""
