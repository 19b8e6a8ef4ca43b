"""The result classes, how they are stored, and the report."""
