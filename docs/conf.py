"""Sphinx configuration. Build the site with `sphinx-build docs site`."""

import sparkfs

project = "sparkfs"
release = sparkfs.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc"]
html_theme = "furo"
templates_path = ["templates"]
exclude_patterns = ["templates"]
default_role = "literal"
myst_heading_anchors = 3
autodoc_typehints = "none"  # the docstrings give the types
numpydoc_show_class_members = False
autosummary_filename_map = {
    "sparkfs.profile": "sparkfs.profile-function"
}  # for case-insensitive file systems
