"""The expression matrix with its names and its scale, and joins by name."""
