"""The last resort for a kernel with matrix products: one vector core runs all of it, and has the cube multiply.

The vendor compiler divides a kernel between the cores op by op, which fails for some control flow. Here the cube core
knows none of it. It serves requests that it finds in the workspace, until it is asked to stop. Nothing overlaps.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tle_codegen import ir
from tle_codegen.ascend.lowering.events import signal
from tle_codegen.ascend.lowering.workspace import padded, tile_at, workspace_pointer
from tle_codegen.linalg.text import row_major
from tle_codegen.passes.threads.variables import VariableBuilder

_STOP = 0
_EVENT = 0
#: The requests of even and of odd rounds, so that the second vector core may read one while the next is written.
_MAILBOXES = 2
_MAILBOX_BYTES = 512


def run_on_single_core(function: ir.Function) -> ir.Function:
    """Takes sequential code with products of rank 2, and makes code with variables."""
    return _SingleCore(function).build(function)


class _SingleCore(ir.Rewriter, VariableBuilder):
    def __init__(self, function: ir.Function) -> None:
        super().__init__()
        self.dots = [op for op in function.walk() if op.name == "tt.dot"]
        self.room = max(padded(math.prod(part.shape) * part.element.bytes) for op in self.dots for part in op.operands)
        self.round: ir.Value

    def build(self, function: ir.Function) -> ir.Function:
        self.location = function.location
        with self.inside(ir.Block(arg.type for arg in function.args)) as body:
            self.bind(function.args, body.args)
            ir.inherit(function.args, body.args)
            self._scope("cube", lambda: self._serve(self._multiply))
            self._scope("vector", lambda: self._vector_cores(function))
            self.op("tt.return")
        return ir.Function(function.name, body, function.location)

    def _scope(self, core: str, build: Callable[[], None]) -> None:
        self.op("tle.scope", [], [], [self.region((), build)], core_mode=core)

    def _vector_cores(self, function: ir.Function) -> None:
        """The cube waits for both, so the second one answers every round too."""

        def kernel() -> None:
            self.round = self.declare(self.constant(0))
            self.inline(function.body, self.mapped(function.args))
            self._request(_STOP)

        self.if_(
            self.compare("eq", self.value("tle.sub_vec_id", [], ir.I32), 0), kernel, lambda: self._serve(self._echo)
        )

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name != "tt.dot":
            return super().rewrite(op)
        left, right, addend = self.mapped(op.operands)
        for position, operand in enumerate((left, right)):
            self.op("tt.store", [self._tile(position, operand), operand])
        self._request(self.dots.index(op) + 1)
        product = self.value("tt.load", [self._tile(2, addend)], addend.type)
        return [self.binary("addf" if addend.element.is_float else "addi", product, addend)]

    def _request(self, number: int) -> None:
        round = self.read(self.round)
        self.assign([self.round], [self.binary("addi", round, 1)])
        self.op("tt.store", [self._mailbox(round), self.constant(number)])
        self._meet_cube()

    def _meet_cube(self) -> None:
        self.op("ascend.drain", core="vector")
        signal(self, "vector", True, self.constant(_EVENT))
        signal(self, "vector", False, self.constant(_EVENT))

    def _serve(self, answer: Callable[[ir.Value], ir.Value]) -> None:
        """``answer`` handles a round, and gives its request."""
        with self.inside(ir.Block([ir.I32])) as test:
            self.op("scf.condition", [self.compare("ne", answer(test.args[0]), _STOP), *test.args])
        advance = self.region([ir.I32], lambda round: [self.binary("addi", round, 1)])
        self.op("scf.while", [self.constant(0)], [ir.I32], [test, advance])

    def _echo(self, round: ir.Value) -> ir.Value:
        self._meet_cube()
        return self.value("tt.load", [self._mailbox(round)], ir.I32)

    def _multiply(self, round: ir.Value) -> ir.Value:
        signal(self, "cube", False, self.constant(_EVENT))
        request = self.value("tt.load", [self._mailbox(round)], ir.I32)
        for number, dot in enumerate(self.dots, 1):
            with self.inside(ir.Block()) as then:
                self.location = dot.location
                operands = [
                    self.value("tt.load", [self._tile(position, operand)], operand.type)
                    for position, operand in enumerate(dot.operands[:2])
                ]
                product = self.value(
                    "tt.dot", [*operands, self.constant(0, dot.result.type)], dot.result.type, **dot.attrs
                )
                self.op("tt.store", [self._tile(2, product), product])
                self.op("scf.yield")
            self.op("scf.if", [self.compare("eq", request, number)], [], [then, self.region((), lambda: ())])
        signal(self, "cube", True, self.constant(_EVENT))
        return request

    def _pointer(self, offset: int, element: ir.ElementType) -> ir.Value:
        return workspace_pointer(self, "relay", _MAILBOXES * _MAILBOX_BYTES + 3 * self.room, offset, element)

    def _mailbox(self, round: ir.Value) -> ir.Value:
        first = self._pointer(3 * self.room, ir.I32)
        offset = self.binary("muli", self.binary("remsi", round, _MAILBOXES), _MAILBOX_BYTES // ir.I32.bytes)
        return self.value("tt.addptr", [first, offset], first.type)

    def _tile(self, position: int, like: ir.Value) -> ir.Value:
        return tile_at(self, self._pointer(position * self.room, like.element), like.shape, row_major(like.shape))
