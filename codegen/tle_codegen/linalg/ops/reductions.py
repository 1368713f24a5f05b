"""Reductions and matrix products."""

from __future__ import annotations

import math

from tle_codegen import ir
from tle_codegen.linalg.emitter import Emitter
from tle_codegen.linalg.ops.shapes import extracted, reshaped, sliced
from tle_codegen.linalg.ops.table import lowers
from tle_codegen.linalg.profile import Profile
from tle_codegen.linalg.text import Ref, join, tensor_text, typed

_IDENTITIES = {
    **dict.fromkeys(["addf", "addi", "ori", "xori", "maxui"], 0),
    **dict.fromkeys(["mulf", "muli"], 1),
    **dict.fromkeys(["andi", "minui"], -1),
    **dict.fromkeys(["maximumf", "maxnumf"], -math.inf),
    **dict.fromkeys(["minimumf", "minnumf"], math.inf),
}


def sole_step(reduction: ir.Operation) -> str:
    """The name of the ``arith`` op that is all that a reduction or a scan combines with, or an empty string."""
    (combiner,) = reduction.regions
    step, *rest = combiner.ops
    is_sole = len(rest) == 1 and set(step.operands) == set(combiner.args) and step.results == rest[0].operands
    return step.name.removeprefix("arith.") if is_sole else ""


def identity_of(reduction: ir.Operation, profile: Profile) -> int | float | None:
    """The neutral element of a combiner that is one well-known op."""
    name, smallest = sole_step(reduction), -(1 << (reduction.operands[0].element.bits - 1))
    if name in ("maxnumf", "minnumf") and profile.max_ignores_nan:
        return math.nan
    if _IDENTITIES.get(name) in (-math.inf, math.inf) and reduction.operands[0].element.bits == 8:
        return None  # Most 8-bit floats have no infinity.
    return {**_IDENTITIES, "maxsi": smallest, "minsi": ~smallest}.get(name)


@lowers("tt.reduce")
def reduce(emitter: Emitter, op: ir.Operation) -> list[Ref]:
    axis, shape, (combiner,) = op.attrs["axis"], op.operands[0].shape, op.regions
    kept = shape[:axis] + shape[axis + 1 :]
    identity, element = identity_of(op, emitter.profile), op.operands[0].element
    if shape[axis] == 1:
        results = [reshaped(emitter, emitter[tensor], shape, kept, tensor.element) for tensor in op.operands]
    else:
        if identity is not None and isinstance(element, ir.ScalarType):
            inputs = emitter.refs(op.operands)
            inits = [emitter.filled(emitter.constant(identity, element), tensor_text(kept, element))]
        else:
            parts = [_split_first(emitter, tensor, axis) for tensor in op.operands]
            inits, inputs = [first for first, _ in parts], [rest for _, rest in parts]
        results = [emitter.fresh(init.type) for init in inits]
        args = [emitter.fresh(arg.type) for arg in combiner.args]
        emitter.bind(combiner.args, args)
        # Linalg passes the new elements first, and Triton what has been combined so far.
        arguments = join(f"{arg}: {arg.type}" for arg in args[len(inits) :] + args[: len(inits)])
        header = f"linalg.reduce ins({typed(inputs)}) outs({typed(inits)}) dimensions = [{axis}] ({arguments})"
        with emitter.region(header, results):
            emitter.body(combiner, "linalg.yield")
        emitter.line("}")
    return (
        results if kept else [extracted(emitter, op, ref, [], value.element) for ref, value in zip(results, op.results)]
    )


def _split_first(emitter: Emitter, tensor: ir.Value, axis: int) -> tuple[Ref, Ref]:
    """The first elements along the axis, with that axis dropped, and the rest."""
    before, size, after = tensor.shape[:axis], tensor.shape[axis], tensor.shape[axis + 1 :]
    first = sliced(emitter, tensor, [0] * len(tensor.shape), (*before, 1, *after))
    rest = sliced(
        emitter, tensor, [int(each == axis) for each in range(len(tensor.shape))], (*before, size - 1, *after)
    )
    return reshaped(emitter, first, (*before, 1, *after), before + after, tensor.element), rest


@lowers("tt.dot")
def dot(emitter: Emitter, op: ir.Operation) -> Ref:
    left, right, accumulator = emitter.refs(op.operands)
    name = "linalg.matmul" if len(op.result.shape) == 2 else "linalg.batch_matmul"
    text = f"{name} ins({typed([left, right])}) outs({typed([accumulator])}) -> {accumulator.type}"
    return emitter.value(text, accumulator.type)
