"""Gives each hint its effect on a GPU, or warns why it has none."""

from __future__ import annotations

from collections.abc import Callable

from tle_codegen import ir
from tle_codegen.compat.gpu_worker import Output
from tle_codegen.errors import CompileError
from tle_codegen.gpu.hints.advice import Advisor
from tle_codegen.gpu.hints.matrix_cores import MatrixCoreAdvisor
from tle_codegen.gpu.hints.staging import StagingAdvisor
from tle_codegen.gpu.plan import Plan

_ADVISORS: dict[str, type[Advisor]] = {"cuda": StagingAdvisor, "hip": MatrixCoreAdvisor}


def apply_hints(function: ir.Function, plain: Output, plan: Plan, compile: Callable[[ir.Function], Output]) -> Output:
    """``plain`` is what the lowered function compiles to without its hints. That is kept if they fail."""
    kind = _ADVISORS[plan.architecture.backend]
    if not any(op.hints.get(name) for op in function.walk() for name in kind.hints):
        return plain
    advisor = kind(function, plain, plan)
    advised, output, failure = advisor.run(function), plain, None
    try:
        output = compile(advised) if advisor.changed else plain
    except CompileError as error:
        failure = error.message
    advisor.judge(output, failure)
    advisor.report()
    return output if advisor.effects else plain
