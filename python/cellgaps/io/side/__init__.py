"""Small inputs that go with a matrix: labels, lists of genes and tables of numbers."""
