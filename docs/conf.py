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


def whole_sentence(app, what, name, thing, options, lines):
    """Napoleon would take whatever stands before a property's first colon for its type."""
    if what in ("property", "attribute") and lines:
        lines[0] = lines[0].replace(": ", " – ")


def no_constructor(app, what, name, thing, options, signature, returned):
    """Users make no results themselves."""
    private = signature and "_" in signature and what == "class" and thing.__name__ != "Scenario"
    return ("", None) if private else None


def setup(app):
    app.connect("autodoc-process-docstring", whole_sentence, priority=100)
    app.connect("autodoc-process-signature", no_constructor)
