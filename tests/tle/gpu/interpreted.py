"""A pytest plugin that runs what the GPU passes make in the checker, without a GPU.

With ``-p gpu.interpreted``, the target "cpu" lowers each kernel for sm_80, and the checker computes its numbers. With
``--interpret cuda:90`` as well, the lowering stops once the kernel is scheduled, and the checker also looks for
every wait, barrier or fence that is missing.
"""

import pytest

from tle.ops import _attend, _devices, _plans
from tle_codegen import ir
from tle_codegen.check import run_function
from tle_codegen.errors import attempt, collect_warnings
from tle_codegen.gpu import Architecture
from tle_codegen.gpu.addressed import addressed_buffers
from tle_codegen.gpu.context import WITHOUT_TMA, GpuContext
from tle_codegen.gpu.descriptors import leaves_descriptors_to_triton
from tle_codegen.gpu.hopper.arena import Arena
from tle_codegen.gpu.hopper.placement import report_buffers
from tle_codegen.gpu.lowering import PASSES
from tle_codegen.machine import Feature
from tle_codegen.passes import expand_descriptors
from tle_codegen.passes.meshes import Mesh
from tle_codegen.pipeline import run_passes
from tle_codegen.schedule.persistence import persistent_launch
from tle_codegen.target import AliasAssumptions, Artifact, get_target


def context_for(name, **options):
    return GpuContext(architecture=Architecture.parse(name), options=options, aliasing=AliasAssumptions.of(options))


def lowered(function, context=None):
    return run_passes(PASSES, function, context or context_for("cuda:80"))


def scheduled(function, context):
    """The function once it has all its waits and barriers, on whichever path it takes."""
    names = [step.name for step in PASSES]
    shared, general = names.index("place_waits") + 1, names.index("transposing_loops_to_whiles")
    if leaves_descriptors_to_triton(function, context):
        function = expand_descriptors(function)
    function = run_passes(PASSES[:shared], function, context)
    if context.uses_shared_memory or addressed_buffers(function):
        return function
    return run_passes(PASSES[shared:general], function, context, ir.Level.RESOLVED)


def interpret_on_cpu(patch, name="cuda:80", change=lambda function: function):
    """``change`` is applied to each function before it runs."""
    is_scheduled = Architecture.parse(name).has(Feature.ASYNC_DOT)

    def lower(function, context):
        return (scheduled if is_scheduled or addressed_buffers(function) or Mesh.of(function) else lowered)(
            function, context
        )

    def compile(source, options):
        context = context_for(name, **options)
        with attempt():
            function = lower(source.function, context)
        if is_scheduled and context.uses_shared_memory:
            context.buffers += report_buffers(function, Arena.of(function))
        return Artifact(
            aliasing=context.aliasing, buffers=context.buffers, remarks=context.remarks, metadata=dict(options)
        )

    def load(artifact, source, **options):
        with collect_warnings():
            function = change(lower(source.function, context := context_for(name, **artifact.metadata, **options)))

        def run(grid, args):
            launched, extended = persistent_launch(grid, args, resident=2) if context.is_persistent else (grid, args)
            for _, formula, allowed in context.requirements:
                if formula.evaluate({at: int(extended[at]) for at in formula.arguments()}) not in allowed:
                    return load(artifact, source, **{WITHOUT_TMA: True})(grid, args)
            return run_function(function, launched, extended, diagnose=is_scheduled, is_scheduled=is_scheduled)

        return run

    cpu, gpu = get_target("cpu"), get_target(name)
    patch.setattr(cpu, "fingerprint", lambda: f"{__name__} {name}")
    patch.setattr(cpu, "compile", compile)
    patch.setattr(cpu, "load", load)
    if is_scheduled:
        patch.setattr(cpu, "specializes_alignment", gpu.specializes_alignment)
        patch.setattr(cpu, "default_imprecise_depth", gpu.default_imprecise_depth)
        patch.setattr(_attend, "plan_on", lambda device, problem: _plans.plan_for(name, 16, problem))
    patch.setattr(_devices, "target_for", lambda device: name)


def pytest_addoption(parser):
    parser.addoption("--interpret", default="cuda:80", help="the GPU for which the target 'cpu' lowers")


def pytest_configure(config):
    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    interpret_on_cpu(patch, config.getoption("--interpret"))


def pytest_collection_modifyitems(config, items):
    """What that GPU refuses, or falls back for, "cpu" now does too."""
    for item in items:
        for mark in list(item.iter_markers()):
            if mark.name in ("refused", "falls_back") and config.getoption("--interpret").startswith(mark.args):
                item.add_marker(getattr(pytest.mark, mark.name)("cpu", **mark.kwargs))
