"""Sphinx settings. The build also runs every ```python block, one process a page."""

import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sphinx.util import logging

project = "manyfit"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
html_theme = "furo"
html_title = "manyfit"
exclude_patterns = ["_build"]
default_role = "literal"
autodoc_typehints = "none"
autodoc_member_order = "groupwise"
napoleon_use_ivar = True
napoleon_use_rtype = False

TRAILING = re.compile(r"`+[^`]*`+|\b[a-z]\w*_\b")
REFERENCE = re.compile(r":ref:`([^`<]*?) ?(?:<[^`]*>)?`")
EXAMPLE = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def failure(page: Path) -> str | None:
    code = "\n".join(EXAMPLE.findall(page.read_text(encoding="utf-8")))
    if not code:
        return None
    with tempfile.TemporaryDirectory() as folder:
        result = subprocess.run(
            [sys.executable, "-c", code], cwd=folder, capture_output=True, text=True,
            env=os.environ | {"MPLBACKEND": "Agg", "OMP_NUM_THREADS": "1"},
        )  # fmt: skip
    return f"An example in {page.name} failed:\n{result.stderr}" if result.returncode else None


def run_examples(app, error):
    if error is None and not os.environ.get("SKIP_EXAMPLES"):
        folder = Path(app.srcdir)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            failures = list(
                filter(None, pool.map(failure, [folder.parent / "README.md", *folder.glob("*.md")]))
            )
        for message in failures:
            logging.getLogger(__name__).error(message)
            app.statuscode = 1


def escape_underscores(app, what, name, obj, options, lines):
    """reStructuredText would read a bare coef_ as a link."""
    lines[:] = [line if ">>>" in line else TRAILING.sub(escaped, line) for line in lines]


def unlink(app, what, name, obj, options, lines):
    """Inherited docstrings refer to sections of scikit-learn's manual."""
    lines[:] = [REFERENCE.sub(r"\1", line) for line in lines]


def escaped(match):
    return match[0] if match[0].startswith("`") else match[0][:-1] + r"\_"


def is_plumbing(app, what, name, obj, skip, options):
    return bool(re.fullmatch(r"get_metadata_routing|set_\w+_request|set_output", name)) or None


def setup(app):
    app.connect("autodoc-process-docstring", escape_underscores, priority=600)
    app.connect("autodoc-process-docstring", unlink)
    app.connect("autodoc-skip-member", is_plumbing)
    app.connect("build-finished", run_examples)
