"""Pins what ``tle`` exports. ``public_names.txt`` may gain names and optional parameters, and must never lose any.

``python tests/tle/test_public_names.py`` prints the list as it would now be.
"""

import enum
import importlib
import inspect
import re
from pathlib import Path

import tle

MODULES = [
    "tle",
    "tle.dsa",
    "tle.dsa.ascend",
    "tle.dsa.ascend.libdevice",
    "tle.gpu",
    "tle.ops",
    "tle.amd",
    "tle.analysis",
    "tle.testing",
]


def is_ours(thing):
    return str(getattr(thing, "__module__", "")).partition(".")[0] in ("tle", "tle_codegen")


def signature(function):
    """Without annotations, and without the parameters that Triton's code generator fills in."""
    parameters = inspect.signature(function).parameters.values()
    kept = [each.replace(annotation=each.empty) for each in parameters if not each.name.startswith("_")]
    return re.sub(" at 0x[0-9a-f]+", "", str(inspect.Signature(kept)))


def describe(name, thing):
    function = getattr(thing, "fn", thing)
    if not (is_ours(function) and (inspect.isroutine(function) or inspect.isclass(thing))):
        yield name
    elif not inspect.isclass(thing):
        yield name + signature(function)
    else:
        is_built = not issubclass(thing, enum.Enum) and is_ours(thing.__init__)
        yield name + (signature(thing) if is_built and thing is not tle.CompiledKernel else "")
        bases = [base for base in thing.__mro__ if is_ours(base)]
        members = {member for base in bases for member in [*vars(base), *vars(base).get("__annotations__", ())]}
        for member in sorted(members | {*getattr(thing, "__members__", ())}):
            value = getattr(thing, member, None)
            if not member.startswith("_"):
                yield f"{name}.{member}" + (signature(value) if inspect.isroutine(value) and is_ours(value) else "")


def public_names():
    modules = list(map(importlib.import_module, MODULES))
    exports = (
        (f"{module.__name__}.{name}", getattr(module, name)) for module in modules for name in sorted(module.__all__)
    )
    return [line for name, thing in exports for line in describe(name, thing)]


def test_the_public_names_and_signatures_are_the_pinned_ones():
    assert public_names() == Path(__file__).with_name("public_names.txt").read_text().splitlines()


if __name__ == "__main__":
    print("\n".join(public_names()))
