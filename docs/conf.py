"""Sphinx builds the site from the pages here, and the reference from the docstrings and the parser."""

from cellgaps import __version__

project = "cellgaps"
release = __version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinxarg.ext"]

html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 3
smartquotes = False  # They would turn the two dashes of a flag into one.

default_role = "code"  # Docstrings mark code with single backticks, as Markdown does.
maximum_signature_line_length = 100
autodoc_typehints = "none"
autodoc_default_options = {"members": True, "undoc-members": True}
autodoc_class_signature = "separated"
