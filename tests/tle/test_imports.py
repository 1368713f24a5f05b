"""No modules import each other in a circle, not even for type checking or inside a function."""

import ast
import graphlib
from importlib.util import resolve_name
from pathlib import Path

import tle
import tle_codegen

#: The operators' kernels are written as a user's would be, with `import tle`.
KERNELS = "tle.ops._kernels."


def imports_of(file, module):
    """For `from a import b`, both `a.b` and `a`, as either may be the module."""
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from ([alias.name] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = module if file.stem == "__init__" else module.rpartition(".")[0]
            origin = resolve_name("." * node.level + (node.module or ""), package)
            yield from ([f"{origin}.{alias.name}", origin] for alias in node.names)


def test_there_is_no_import_circle():
    files = {
        ".".join(file.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__"): file
        for root in (Path(package.__file__).parent for package in (tle, tle_codegen))
        for file in root.rglob("*.py")
    }
    graph = {
        module: {next((name for name in names if name in files), None) for names in imports_of(file, module)}
        - {module, None, "tle" if module.startswith(KERNELS) else None}
        for module, file in files.items()
    }
    order = list(graphlib.TopologicalSorter(graph).static_order())  # A CycleError names the modules of a circle.
    assert order.index("tle_codegen.ir") < order.index("tle")
