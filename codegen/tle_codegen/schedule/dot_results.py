"""Lets each asynchronous dot run until its result is needed.

The result of a ``tle.async_dot`` is still being computed, and only another such dot may take it. Any other user gets it
through ``tle.dot_result``.
"""

from __future__ import annotations

from collections.abc import Iterable

from tle_codegen import ir


def take_dot_results(function: ir.Function) -> ir.Function:
    """Before::

        tt.func @f(%a: tensor<8x8xf32>, %p: tensor<8x8x!tt.ptr<f32>>) {
          %b = tle.alloc {shared = True} : !tle.buffer<8x8xf32, L1>
          %dot = tle.async_dot %a, %b {transposed = (False, False)} : tensor<8x8xf32>
          %x = tt.load %p : tensor<8x8xf32>
          %sum = arith.addf %dot, %x : tensor<8x8xf32>
          tt.return
        }

    After::

        tt.func @f(%a: tensor<8x8xf32>, %p: tensor<8x8x!tt.ptr<f32>>) {
          %b = tle.alloc {shared = True} : !tle.buffer<8x8xf32, L1>
          %dot = tle.async_dot %a, %b {transposed = (False, False)} : tensor<8x8xf32>
          %x = tt.load %p : tensor<8x8xf32>
          %done = tle.dot_result %dot : tensor<8x8xf32>
          %sum = arith.addf %done, %x : tensor<8x8xf32>
          tt.return
        }
    """
    return _ResultTaker(function).run(function)


def dot_behind(value: ir.Value) -> ir.Operation | None:
    """The dot that last made a value, through the loop that accumulates it."""
    if loop := value.defined_by("scf.for"):
        value = ir.Loop.of(loop).yielded[loop.results.index(value)]
    return value.defined_by("tle.async_dot")


class _ResultTaker(ir.Rewriter):
    def __init__(self, function: ir.Function) -> None:
        super().__init__()
        self.users = function.users()

    def rewrite_ops(self, ops: Iterable[ir.Operation]) -> None:
        running: list[ir.Value] = []
        for op in ops:
            used = {operand for inner in op.walk() for operand in inner.operands} if running else set()
            for value in [value for value in running if value in used]:
                running.remove(value)
                if not self._is_accumulated(value, op) and not self._is_carried(value, op):
                    self.location = op.location
                    self.bind([value], [self.value("tle.dot_result", [self[value]], value.type)])
            super().rewrite_ops([op])
            if op.name == "tle.async_dot":
                running.append(op.result)
            elif op.name == "scf.for":
                pairs = zip(op.results, ir.Loop.of(op).yielded)
                terminator = op.regions[0].terminator
                running += [result for result, value in pairs if self._is_carried(value, terminator)]

    def _is_only_use(self, value: ir.Value, op: ir.Operation) -> bool:
        block = value.op.parent if value.op else value.owner
        return self.users.get(value) == [op] and op.operands.count(value) == 1 and op.parent is block

    def _is_accumulated(self, value: ir.Value, op: ir.Operation) -> bool:
        return op.name == "tle.async_dot" and op.operands[2:] == [value] and self._is_only_use(value, op)

    def _is_carried(self, value: ir.Value, op: ir.Operation) -> bool:
        """Whether a loop hands a dot's result straight to the next iteration's dot."""
        loop = next(op.ancestors(), None)
        if not (loop and loop.name == "scf.for" and op.name == "scf.yield"):
            return False
        if not (value.defined_by("tle.async_dot") and self._is_only_use(value, op)):
            return False
        if any(inner.name == "tle.async_dot" and not ir.is_buffer(inner.operands[0]) for inner in loop.walk()):
            return False  # the next iteration would overwrite registers that are still being read
        buffers = [operand for operand in value.op.operands if operand.defined_by("tle.alloc")] if value.op else []
        if any(inner.name == "tle.async_copy" and set(buffers) & set(inner.operands) for inner in loop.walk()):
            return False  # the next iteration's copy waits for the dot anyway, and ptxas would serialise every dot
        carried = ir.Loop.of(loop).carried[op.operands.index(value)]
        return any(self._is_accumulated(carried, user) for user in self.users.get(carried, ()))
