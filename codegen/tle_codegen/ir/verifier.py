"""The rules that every TLE function obeys. A failure is a fault of the compiler, not of the kernel."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

from tle_codegen.errors import CompileError
from tle_codegen.ir import ops
from tle_codegen.ir.core import Block, Function, Operation, Value
from tle_codegen.ir.types import I1, I32, BufferType, PointerType, TensorType, pointee_of, shaped

Rule = Callable[[Operation], bool]
_RULES: dict[str, list[tuple[str, Rule]]] = {}


def verify(function: Function) -> Function:
    """Raises a :class:`CompileError` at the first malformed operation. Ops without rules are a target's own."""
    _verify_block(function.body, set())
    return function


def _verify_block(block: Block, visible: set[Value]) -> None:
    visible.update(block.args)
    for op in block.ops:
        _require(op, all(operand in visible for operand in op.operands), "uses a value that is not defined here")
        _require(op, (op.name in ops.TERMINATORS) == (op is block.terminator), "must end its block, or must not")
        for region in op.regions:
            _require(op, bool(region.ops), "has an empty region")
            _verify_block(region, visible)
        for complaint, rule in _RULES.get(op.name, ()):
            _require(op, rule(op), complaint)
        visible.update(op.results)
    visible.difference_update(block.args, *(op.results for op in block.ops))


def _require(op: Operation, condition: bool, complaint: str) -> None:
    if not condition:
        operands, results = (", ".join(str(value.type) for value in values) for values in (op.operands, op.results))
        raise CompileError(f"invalid IR: {op.name} ({operands}) -> ({results}) {complaint}", op.location)


def _rule(names: Iterable[str], complaint: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        for name in names:
            _RULES.setdefault(name, []).append((complaint, rule))
        return rule

    return register


@_rule(ops.ARITHMETIC | ops.BUFFER_ARITHMETIC, "mixes types")
def _one_type(op: Operation) -> bool:
    return len({(value.shape, value.element) for value in op.operands + op.results}) == 1


@_rule(ops.ELEMENTWISE - {"arith.select"} | ops.ATOMICS | {"tt.load", "tt.store", "tle.write"}, "mixes shapes")
def _one_shape(op: Operation) -> bool:
    return len({value.shape for value in op.operands + op.results}) == 1


@_rule(["arith.select"], "needs a boolean and two values of the result's type")
def _select(op: Operation) -> bool:
    condition, if_true, if_false = op.operands
    return condition.type in (I1, shaped(op.result.shape, I1)) and if_true.type == if_false.type == op.result.type


@_rule(["tt.load", "tt.store"], "moves values of another type than its pointers'")
def _access(op: Operation) -> bool:
    data = op.results[0] if op.results else op.operands[1]
    return isinstance(op.operands[0].element, PointerType) and pointee_of(op.operands[0].type) == data.element


@_rule(["tt.reshape", "tt.expand_dims", "tt.trans"], "changes the number of elements")
def _same_count(op: Operation) -> bool:
    return math.prod(op.operands[0].shape) == math.prod(op.result.shape)


@_rule(["tt.broadcast"], "can only widen dimensions of size 1")
def _broadcast(op: Operation) -> bool:
    source, result = op.operands[0].shape, op.result.shape
    return len(source) == len(result) and all(old in (1, new) for old, new in zip(source, result))


@_rule(["tt.dot"], "has operands whose shapes do not multiply")
def _dot(op: Operation) -> bool:
    left, right, accumulator = (operand.shape for operand in op.operands)
    return left[-1] == right[-2] and accumulator == (*left[:-1], right[-1]) == op.result.shape


@_rule(["tle.copy"], "needs a buffer, and pointers or a buffer of the same shape and element type")
def _copy(op: Operation) -> bool:
    copy = ops.Copy.of(op)
    sides = copy.src, copy.dst
    elements = {side.element if ops.is_buffer(side) else pointee_of(side.type) for side in sides}
    shapes = {value.shape for value in (*sides, copy.mask, copy.other) if value is not None}
    extents_are_i32 = all(extent.type == I32 for extent in copy.extents)
    return any(map(ops.is_buffer, sides)) and len(elements) == len(shapes) == 1 and extents_are_i32


@_rule(["tle.write"], "needs a tensor and a buffer of one element type")
def _write(op: Operation) -> bool:
    tensor, buffer = (operand.type for operand in op.operands)
    return isinstance(tensor, TensorType) and isinstance(buffer, BufferType) and tensor.element == buffer.element


@_rule(ops.SLICES | {"tle.subview"}, "needs one i32 offset for each dimension, and must fit its source")
def _window(op: Operation) -> bool:
    inserts = op.name == "tle.insert_slice"
    whole, part = op.operands[0], op.operands[1] if inserts else op.result
    offsets = op.operands[2 if inserts else 1 :]
    spans = [(size - 1) * stride + 1 for size, stride in zip(part.shape, op.attrs.get("strides", ()))]
    fits = all(span <= size for span, size in zip(reversed(spans), reversed(whole.shape)))
    return fits and [offset.type for offset in offsets] == [I32] * len(whole.shape) and part.element == whole.element


@_rule(ops.CONTROL_FLOW, "hands a value on under another type")
def _flows(op: Operation) -> bool:
    return all(source.type == destination.type for source, destination in ops.flows(op))


@_rule(["scf.if", "scf.for", "tle.scope"], "yields the wrong number of values")
def _yields(op: Operation) -> bool:
    return all(len(region.terminator.operands) == len(op.results) for region in op.regions)
