"""A pytest plugin that checks the numbers of the GPU's general path without a GPU.

With ``-p gpu.interpreted``, the target "cpu" lowers each kernel as for sm_80, and the checker interprets the result.
"""

import pytest

from tle_codegen import ir
from tle_codegen.check import run_function
from tle_codegen.gpu import Architecture
from tle_codegen.gpu.lowering import lower
from tle_codegen.gpu.plan import Plan
from tle_codegen.target import Artifact, get_target


def lowered(function):
    return ir.verify(lower(function, Plan(Architecture.parse("cuda:80"), {})))


def interpret_on_cpu(patch):
    def load(artifact, source):
        function = lowered(source.function)
        return lambda grid, arguments: run_function(function, grid, arguments, diagnose=False)

    cpu = get_target("cpu")
    patch.setattr(cpu, "fingerprint", lambda: __name__)
    patch.setattr(cpu, "compile", lambda source, options: Artifact())
    patch.setattr(cpu, "load", load)


def pytest_configure(config):
    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    interpret_on_cpu(patch)


def pytest_collection_modifyitems(items):
    """What sm_80 refuses, "cpu" now refuses too."""
    for item in items:
        for mark in [mark for mark in item.iter_markers("refused") if "cuda:80".startswith(mark.args)]:
            item.add_marker(pytest.mark.refused("cpu", **mark.kwargs))
