"""The combiner of a reduction or a scan."""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir


def sole_step(op: ir.Operation) -> str:
    """The name of the op that is all there is to an op's combiner; else an empty string."""
    (combiner,) = op.regions
    step, *rest = combiner.ops
    if len(rest) != 1 or set(step.operands) != set(combiner.args) or step.results != combiner.terminator.operands:
        return ""
    return step.name


def combine(rewriter: ir.Rewriter, combiner: ir.Block, args: Sequence[ir.Value]) -> list[ir.Value]:
    """What a combiner of elementwise ops and constants gives for each element of ``args``, which have one shape."""
    shape, values = args[0].shape, dict(zip(combiner.args, args))

    def spread(value: ir.Value) -> ir.Value:
        return values.get(value) or rewriter.splat(rewriter[value], shape)

    for op in combiner.ops[:-1]:
        if op.operands:
            type = ir.shaped(shape, op.result.element)
            values[op.result] = rewriter.value(op.name, map(spread, op.operands), type, **op.attrs)
        else:
            values[op.result] = rewriter.splat(rewriter.clone(op).result, shape)
    return [spread(result) for result in combiner.terminator.operands]
