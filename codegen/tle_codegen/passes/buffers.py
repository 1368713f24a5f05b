"""Resolves every buffer to a window on a known allocation.

A buffer is really some integers: which allocation, and an offset and a stride for each dimension. Control flow
carries those instead. Where an op's buffer may be one of several allocations, the op is emitted once for each.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

from tle_codegen import ir
from tle_codegen.analysis.origins import buffer_origins, view_strides
from tle_codegen.errors import CompileError
from tle_codegen.passes.one_to_n_rewriter import OneToNRewriter
from tle_codegen.passes.simplify import simplify


def resolve_buffers(function: ir.Function) -> ir.Function:
    """Before::

        tt.func @f(%v: tensor<2xf32>) {
          %whole = tle.alloc : !tle.buffer<8xf32, UB>
          %two = arith.constant {value = 2} : i32
          %half = tle.subview %whole, %two {strides = (1,)} : !tle.buffer<4xf32, UB>
          %quarter = tle.subview %half, %two {strides = (1,)} : !tle.buffer<2xf32, UB>
          tle.write %v, %quarter
          tt.return
        }

    After::

        tt.func @f(%v: tensor<2xf32>) {
          %whole = tle.alloc : !tle.buffer<8xf32, UB>
          %four = arith.constant {value = 4} : i32
          %quarter = tle.subview %whole, %four {strides = (1,)} : !tle.buffer<2xf32, UB>
          tle.write %v, %quarter
          tt.return
        }
    """
    if not function.contains("tle.alloc"):
        return function
    return simplify(_Resolver(function).run(function))


class _Reference(NamedTuple):
    """A buffer at run time. Offsets and strides are padded on the left to the highest rank in the function."""

    instance: ir.Value
    offsets: Sequence[ir.Value]
    strides: Sequence[ir.Value]


class _Resolver(OneToNRewriter):
    def __init__(self, function: ir.Function) -> None:
        super().__init__()
        self.origins = buffer_origins(function)
        self.allocs = [op for op in function.walk() if op.name == "tle.alloc"]
        self.rank = max(len(alloc.result.shape) for alloc in self.allocs)
        #: For each old alloc, the new buffers that stand for it, by instance number.
        self.instances: dict[ir.Operation, dict[int, ir.Value]] = {}
        self.instance_count = 0
        self.escaping = {
            origin.alloc
            for op in function.walk()
            for _, destination in ir.flow.region_edges(op)
            for origin in self.origins.get(destination, ())
            if op in origin.alloc.ancestors()
        }

    def run(self, function: ir.Function) -> ir.Function:
        with self.inside(ir.Block(arg.type for arg in function.args)) as body:
            self.bind(function.args, body.args)
            ir.inherit(function.args, body.args)
            for alloc in self.allocs:
                if alloc in self.escaping:
                    self._allocate(alloc, 1 + len(self._earlier_holders(alloc)))
            self.rewrite_ops(function.body.ops)
        return ir.Function(function.name, body, function.location)

    def _earlier_holders(self, alloc: ir.Operation) -> list[ir.Value]:
        """The loop-carried buffers that may still hold what this alloc made in an earlier iteration."""
        carried = [arg for op in (alloc, *alloc.ancestors()) if op.parent for arg in op.parent.args]
        return [arg for arg in carried if any(origin.alloc is alloc for origin in self.origins.get(arg, ()))]

    def _allocate(self, alloc: ir.Operation, count: int) -> None:
        self.location = alloc.location
        self.instances[alloc] = {self.instance_count + index: self.clone(alloc).result for index in range(count)}
        self.instance_count += count

    def part_types(self, old: ir.Value) -> Sequence[ir.Type] | None:
        return [ir.I32] * (1 + 2 * self.rank) if ir.is_buffer(old) else None

    def _reference(self, buffer: ir.Value) -> _Reference:
        instance, *rest = self.parts[buffer]
        return _Reference(instance, rest[: self.rank], rest[self.rank :])

    def _define(self, buffer: ir.Value, reference: _Reference) -> None:
        self.parts[buffer] = [reference.instance, *reference.offsets, *reference.strides]

    def rewrite_ops(self, ops: Iterable[ir.Operation]) -> None:
        for op in ops:
            self.location = op.location
            if op.name == "tle.alloc":
                self._define(op.result, self._fresh(op))
            elif op.name == "tle.subview":
                self._define(op.result, self._view(op))
            elif op.name == "ub.poison" and ir.is_buffer(op.result):
                self._define(op.result, self._whole(self.constant(0)))
            elif op.name in ir.ops.CONTROL_FLOW | ir.ops.TERMINATORS:
                self.rewrite_control_flow(op)
            else:
                self.bind(op.results, self._dispatch(op, {}))

    def _whole(self, instance: ir.Value) -> _Reference:
        return _Reference(instance, [self.constant(0)] * self.rank, [self.constant(1)] * self.rank)

    def _fresh(self, alloc: ir.Operation) -> _Reference:
        """The first instance that no earlier iteration still holds."""
        if alloc not in self.escaping:
            self._allocate(alloc, 1)
        held = [self._reference(holder).instance for holder in self._earlier_holders(alloc)]
        *others, last = self.instances[alloc]
        chosen = self.constant(last)
        for number in others:
            is_free = self._all(self.compare("ne", instance, number) for instance in held)
            chosen = self.select(is_free, self.constant(number), chosen)
        return self._whole(chosen)

    def _view(self, view: ir.Operation) -> _Reference:
        source, *starts = view.operands
        instance, offsets, strides = self._reference(source)
        offsets, strides = list(offsets), list(strides)
        dropped = (1,) * (len(starts) - len(view.result.shape))
        sizes, steps = dropped + view.result.shape, dropped + view_strides(view)
        for axis in range(-len(starts), 0):
            last = source.shape[axis] - (sizes[axis] - 1) * steps[axis] - 1
            start = self.clamp(self[starts[axis]], 0, last) if last else self.constant(0)
            offsets[axis] = self.binary("addi", offsets[axis], self.binary("muli", start, strides[axis]))
            strides[axis] = self.binary("muli", strides[axis], steps[axis])
        return _Reference(instance, offsets, strides)

    def _all(self, conditions: Iterable[ir.Value]) -> ir.Value:
        return reduce(lambda left, right: self.binary("andi", left, right), conditions)

    def _dispatch(self, op: ir.Operation, chosen: dict[ir.Value, ir.Value]) -> Sequence[ir.Value]:
        """Emits ``op`` for each combination of allocations that its buffers may be in."""
        buffer = next((value for value in op.operands if ir.is_buffer(value) and value not in chosen), None)
        if buffer is None:
            return self.clone(op, [chosen.get(value) or self[value] for value in op.operands]).results
        cases = [
            (number, root, origin.strides)
            for origin in self.origins[buffer]
            for number, root in self.instances[origin.alloc].items()
        ]
        if op.name == "tle.pipe" and len(cases) > 1:
            raise CompileError("a pipe's fields must be fixed buffers, not ones chosen at run time", op.location)
        reference = self._reference(buffer)

        def emit(index: int) -> Sequence[ir.Value]:
            number, root, strides = cases[index]

            def use() -> Sequence[ir.Value]:
                offsets = reference.offsets[-len(root.shape) :]
                view = root if buffer.shape == root.shape else self.subview(root, offsets, buffer.shape, strides)
                view.name = view.name or buffer.name
                return self._dispatch(op, chosen | {buffer: view})

            if index == len(cases) - 1:
                return use()
            actual = [reference.instance, *reference.strides[-len(strides) :]]
            matches = self._all(self.compare("eq", value, wanted) for value, wanted in zip(actual, [number, *strides]))
            return self.if_(matches, use, lambda: emit(index + 1))

        return emit(0)
