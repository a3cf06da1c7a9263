"""Sphinx's settings for `make docs`."""

import importlib.metadata

project = "multiled"
release = importlib.metadata.version(project)
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
suppress_warnings = ["misc.highlighting_failure"]  # CSV has no colours
default_role = "literal"
html_show_copyright = False
# Wide enough for a figure at its own size, and for 100 characters of code without scrolling.
html_theme_options = {"page_width": "1180px", "body_max_width": "none", "code_font_size": "0.8em"}

# The docstrings give the types, with shapes and units.
autodoc_typehints = "none"
napoleon_use_ivar = True
autodoc_default_options = {
    "members": True,
    "member-order": "bysource",
    "special-members": "__call__",
    # What is inherited from these classes, and from their bases, belongs to other manuals.
    "inherited-members": "Module,Dataset,Generic,tuple,BaseException,LightningDataModule,"
    "DataHooks,HyperparametersMixin,object",
}
