"""Applies the combiner of a reduction or a scan to whole tensors."""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir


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
