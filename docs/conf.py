"""Sphinx's settings, for `make docs`."""

from mptkit import __version__

project, release, author = "mptkit", __version__, "The mptkit maintainers"
copyright = "2027 The mptkit maintainers"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
myst_heading_anchors = 3
default_role = "literal"
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autodoc_default_options = {"members": True, "undoc-members": True, "inherited-members": "tuple, ValueError"}
napoleon_custom_sections = ["Data", "Usual restrictions", "Reconstructed", "Source"]
