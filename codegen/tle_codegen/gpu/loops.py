"""Gives loops that carry tensors the forms that Triton's layout passes handle."""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir

#: Triton computes none of these again for the sake of another layout.
_LAYOUT_ANCHORS = ("tt.dot", "tt.dot_scaled")


def transposing_loops_to_whiles(function: ir.Function) -> ir.Function:
    """Triton never finishes choosing the layout of a tensor that a ``for`` hands back to itself transposed."""
    transposes = [op.result for op in function.walk() if op.name == "tt.trans"]
    if not transposes:
        return function
    edges = {
        value: [made for made in dependents if made.shape and not made.defined_by(*_LAYOUT_ANCHORS)]
        for value, dependents in ir.flow.dependents(function).items()
    }
    onward = {value: ir.flow.reachable([value], edges) for value in transposes}

    def returns_transposed(carried: ir.Value) -> bool:
        return any(carried in onward[value] for value in ir.flow.reachable([carried], edges) & onward.keys())

    loops = (op for op in function.walk() if op.name == "scf.for")
    return _Counter({op for op in loops if any(map(returns_transposed, ir.Loop.of(op).carried))}).run(function)


class _Counter(ir.Rewriter):
    def __init__(self, loops: set[ir.Operation]) -> None:
        super().__init__()
        self.loops = loops

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op not in self.loops:
            return super().rewrite(op)
        loop = ir.Loop.of(op)
        types = [value.type for value in loop.body.args]

        def trip(index: ir.Value, *carried: ir.Value) -> list[ir.Value]:
            yielded = self.inline(loop.body, [index, *carried])
            return [self.binary("addi", index, self[loop.step]), *yielded]

        with self.inside(ir.Block(types)) as test:
            self.op("scf.condition", [self.compare("slt", test.args[0], self[loop.upper]), *test.args])
        initial = self.mapped([loop.lower, *loop.inits])
        return self.op("scf.while", initial, types, [test, self.region(types, trip)]).results[1:]


def rotate_whiles(function: ir.Function) -> ir.Function:
    """Triton 3.6 and 3.7 take a carried tensor to be the result at the same position, and crash if it is not.

    So the test runs ahead of the loop and at the end of its body, and the loop carries the results, then the outcome.
    """
    return _Rotator().run(function)


class _Rotator(ir.Rewriter):
    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name != "scf.while" or not any(operand.shape for operand in op.operands):
            return super().rewrite(op)
        test, body = op.regions
        types = [result.type for result in op.results]

        def tested(values: Sequence[ir.Value]) -> list[ir.Value]:
            goes_on, *passed = self.inline(test, values)
            return [*passed, goes_on]

        initial = tested(self.mapped(op.operands))
        with self.inside(ir.Block([*types, ir.I1])) as gate:
            self.op("scf.condition", [gate.args[-1], *gate.args[:-1]])
        rotated = self.region(types, lambda *values: tested(self.inline(body, values)))
        return self.op("scf.while", initial, types, [gate, rotated]).results
