"""Gives each hint its effect on a GPU, or warns why it has none."""

from __future__ import annotations

from collections.abc import Callable

from tle_codegen import ir
from tle_codegen.compat.gpu_worker import Output
from tle_codegen.errors import CompileError, InternalError, fall_back
from tle_codegen.gpu.context import GpuContext
from tle_codegen.gpu.hints.advice import Advisor
from tle_codegen.gpu.hints.matrix_cores import MatrixCoreAdvisor
from tle_codegen.gpu.hints.staging import StagingAdvisor

_ADVISORS: dict[str, type[Advisor]] = {"cuda": StagingAdvisor, "hip": MatrixCoreAdvisor}


def apply_hints(
    function: ir.Function, plain: Output, context: GpuContext, compile: Callable[[ir.Function], Output]
) -> Output:
    """``plain`` is what the lowered function compiles to without its hints. That is kept if they fail."""
    kind = _ADVISORS[context.architecture.stock.backend]
    if not any(op.hints.get(name) for op in function.walk() for name in kind.hints):
        return plain
    advisor = kind(function, plain, context)
    advised, output, failure = advisor.run(function), plain, None
    try:
        output = compile(advised) if advisor.changed else plain
    except InternalError:
        raise
    except CompileError as error:
        failure = error.message
        fall_back(f"the kernel is compiled without its hints: {failure}", error.location)
    advisor.judge(output, failure)
    advisor.report()
    return output if advisor.effects else plain
