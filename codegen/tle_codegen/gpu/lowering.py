"""The passes that take a kernel from TLE IR to what stock Triton compiles."""

from __future__ import annotations

from tle_codegen import ir, passes
from tle_codegen.errors import Note
from tle_codegen.gpu.general import lower_general
from tle_codegen.gpu.plan import Plan


def lower(function: ir.Function, plan: Plan) -> ir.Function:
    function = passes.resolve_buffers(passes.interleave_threads(passes.form_threads(function)))
    return lower_general(function, plan)


def without_stages(function: ir.Function, plan: Plan) -> ir.Function:
    """A lowered function whose loops Triton will not pipeline, which takes less shared memory."""
    plan.options["num_stages"] = 1
    plan.remarks.append(Note("loops are not pipelined, as their stages do not fit in shared memory", function.location))
    function = ir.Rewriter().run(function)
    for op in function.walk():
        if op.name == "scf.for":
            op.attrs.update(pipeline=None, num_stages=None)
    return function
