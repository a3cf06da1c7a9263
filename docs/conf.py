"""Sphinx's settings for `make docs`."""

import importlib.metadata

project = "multiled"
release = importlib.metadata.version(project)
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
suppress_warnings = ["misc.highlighting_failure"]  # CSV has no colours
default_role = "literal"
html_show_copyright = False
html_theme_options = {"page_width": "1180px"}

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
