"""The passes that take a kernel from TLE IR to what stock Triton compiles."""

from __future__ import annotations

from tle_codegen import ir, passes
from tle_codegen.errors import CompileError, Note
from tle_codegen.gpu import hopper
from tle_codegen.gpu.formats import fit_types
from tle_codegen.gpu.general import lower_general
from tle_codegen.gpu.plan import Plan
from tle_codegen.target import AliasAssumptions, Options


def lower(function: ir.Function, plan: Plan) -> ir.Function:
    function = passes.form_threads(fit_types(function, plan.architecture), plan.aliasing)
    if not hopper.can_specialise(function, plan):
        function = passes.interleave_threads(function)
    function = hopper.use_shared_memory(passes.resolve_buffers(function), plan)
    return hopper.partition(lower_general(function, plan), plan)


def untuned(plan: Plan, options: Options, error: CompileError) -> Plan:
    """A fresh plan for a kernel that failed on the tuned path, as when Triton's scratch did not fit beside it."""
    reason = f"the tuned path failed: {error.message}"
    fresh = Plan(plan.architecture, dict(options), aliasing=AliasAssumptions.of(options), may_tune=False)
    fresh.declined = dict.fromkeys((buffer.location for buffer in plan.buffers), reason)
    fresh.remarks.append(Note(reason, error.location))
    return fresh


def without_stages(function: ir.Function, plan: Plan) -> ir.Function:
    """A lowered function whose loops Triton will not pipeline, which takes less shared memory."""
    plan.options["num_stages"] = 1
    plan.remarks.append(Note("loops are not pipelined, as their stages do not fit in shared memory", function.location))
    function = ir.Rewriter().run(function)
    for op in function.walk():
        if op.name == "scf.for":
            op.attrs.update(pipeline=None, num_stages=None)
    return function
