"""Builds the manual. Every tutorial, example and Python block in it is run, and must pass."""

import sys
from pathlib import Path

from pygments.lexers.special import TextLexer
from sphinx.highlighting import lexers

import tle

sys.path.insert(0, str(Path(__file__).parent / "_extensions"))

project = "TLE"
release = tle.__version__
copyright = "The TLE authors"

extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "sphinx_gallery.gen_gallery",
    "checked_code",
    "ratio_plots",
]
exclude_patterns = ["_build", "tutorials"]
myst_heading_anchors = 3
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autodoc_use_type_comments = False
napoleon_use_ivar = True

sphinx_gallery_conf = {
    "examples_dirs": "tutorials",
    "gallery_dirs": "gallery",
    "filename_pattern": r"\.py$",
    "within_subsection_order": "FileNameSortKey",
    "abort_on_example_error": True,
    "run_stale_examples": True,
    "download_all_examples": False,
    "write_computation_times": False,
    "min_reported_time": 3600,
    "show_signature": False,
    "capture_repr": (),
    "line_numbers": True,  # remarks and errors name lines
}

lexers["mlir"] = TextLexer()  # Pygments has none for the dialect reference

html_theme = "furo"
html_title = "TLE"
html_static_path = ["_static"]
html_css_files = ["manual.css"]
