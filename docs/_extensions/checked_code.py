"""Runs the manual's code, and gives each op of the API reference its example."""

import inspect
import io
import re
import runpy
import tempfile
import textwrap
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path

from sphinx.errors import ExtensionError

DOCS = Path(__file__).parents[1]
#: A page's ``python`` blocks form one script. A fragment that cannot run is fenced as ``py``.
_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def run_pages(app):
    for page in [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md")), *sorted(DOCS.glob("internals/*.md"))]:
        with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
            script = Path(folder, f"{page.stem}_page.py")
            script.write_text("\n".join(_BLOCK.findall(page.read_text(encoding="utf-8"))), encoding="utf-8")
            runpy.run_path(str(script))


@cache
def examples():
    """The functions in ``examples/``. One called ``add__sub`` is the example of both ``add`` and ``sub``."""
    scopes = [runpy.run_path(str(file)) for file in sorted(DOCS.glob("examples/*.py"))]
    functions = {name: value for scope in scopes for name, value in scope.items() if name.startswith("example_")}
    for function in functions.values():
        function()
    return {op: function for name, function in functions.items() for op in name.removeprefix("example_").split("__")}


def append_example(app, what, name, documented, options, lines):
    op = name.rpartition(".")[2]
    if what not in ("function", "class"):
        return
    if op in examples():
        body = textwrap.dedent(inspect.getsource(examples()[op]).partition("\n")[2])
        lines += ["", ".. code-block:: python", "", *textwrap.indent(body, "   ").splitlines(), ""]
    elif getattr(documented, "__triton_builtin__", False) and op[0].islower():
        raise ExtensionError(f"{name} has no example in docs/examples")


def hide_private_parameters(app, what, name, documented, options, signature, returns):
    return signature and re.sub(r"(, )?_(semantic|generator)=None", "", signature).replace("(, ", "("), returns


def setup(app):
    app.connect("builder-inited", run_pages)
    app.connect("autodoc-process-docstring", append_example, priority=900)
    app.connect("autodoc-process-signature", hide_private_parameters)
