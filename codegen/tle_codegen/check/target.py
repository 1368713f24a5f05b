"""The target ``"check"``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tle_codegen import ir
from tle_codegen.check import ops
from tle_codegen.check.interpreter import Launch
from tle_codegen.check.plan import Plan
from tle_codegen.passes import expand_descriptors, form_threads
from tle_codegen.target import AliasAssumptions, Artifact, Grid, KernelSource, Launcher, Options, Target

#: ``all`` goes on after a finding, and ``zeros`` takes the elements that a load's mask turns off for zeros.
_MODES = {"all", "zeros"}


class CheckTarget(Target):
    checks_assertions = True
    checks_promises = True

    def __init__(self, name: str) -> None:
        self.name = name
        self.modes = set(name.partition(":")[2].split(",")) if ":" in name else set()

    def compile(self, source: KernelSource, options: Options) -> Artifact:
        aliasing = AliasAssumptions.of(options)
        ops.require_meanings(form_threads(expand_descriptors(source.function), aliasing))
        return Artifact(aliasing=aliasing)

    def load(self, artifact: Artifact, source: KernelSource) -> Launcher:
        plan = Plan(expand_descriptors(source.function), artifact.aliasing, diagnose=True)

        def launch(grid: Grid, arguments: Sequence[Any]) -> None:
            Launch(plan, grid, arguments, self.modes).run()

        return launch


def create_target(name: str) -> Target:
    target = CheckTarget(name)
    if not target.modes <= _MODES:
        raise ValueError(f"unknown target {name!r}; the checker is called 'check', 'check:all' or 'check:all,zeros'")
    return target


def run_function(
    function: ir.Function,
    grid: Sequence[int],
    arguments: Sequence[Any],
    diagnose: bool = True,
    is_scheduled: bool = False,
) -> None:
    """Runs any function of TLE IR, with one CPU tensor or number for each of its arguments.

    Without ``diagnose``, undefined values, races, false promises and overflow pass in silence, and run-time offsets are
    clamped as other targets clamp them. An access outside a tensor and a deadlock are errors either way. With
    ``is_scheduled``, the function must have its own waits, barriers and fences: see :mod:`~tle_codegen.check.warps`.
    """
    function = expand_descriptors(function)
    ops.require_meanings(form_threads(function, AliasAssumptions()))
    x, y, z = (*grid, 1, 1)[:3]
    Launch(Plan(function, AliasAssumptions(), diagnose, is_scheduled), (x, y, z), arguments).run()
