"""The passes that take a kernel from TLE IR to what stock Triton compiles."""

from __future__ import annotations

from tle_codegen import ir
from tle_codegen.gpu.plan import Plan


def lower(function: ir.Function, plan: Plan) -> ir.Function:
    return function
