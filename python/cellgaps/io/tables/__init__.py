"""Text tables with a header."""
