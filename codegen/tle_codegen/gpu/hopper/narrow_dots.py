"""Lets ``wgmma`` multiply tiles of fewer than 64 rows, by computing the transpose of each product.

The tensors that are computed from such products are transposed too, so that they keep the accumulator's layout.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.analysis.snapshots import Snapshots
from tle_codegen.gpu.context import GpuContext
from tle_codegen.gpu.hopper.dots import DotSelector, Product
from tle_codegen.gpu.hopper.layouts import TILE_ROWS
from tle_codegen.passes import simplify

_FOLLOWING = ir.ops.ELEMENTWISE | {"tt.broadcast"}


def transpose_narrow_dots(function: ir.Function, context: GpuContext) -> ir.Function:
    """All are transposed or none, as a buffer that Triton's own dot reads may go to registers anyway."""
    dots = [op for op in function.walk() if op.name == "tt.dot" and _is_narrow(op.result.shape)]
    if not dots:
        return function
    transposed = simplify(_Transposer(function, dots).run(function))
    selector, locations = DotSelector(transposed, context.threads), {dot.location for dot in dots}
    products = [selector.select(op, op) for op in transposed.walk() if op.name == "tt.dot" and op.location in locations]
    are_wgmma = all(isinstance(product, Product) for product in products)
    return transposed if are_wgmma and any(isinstance(each, Product) and each.left for each in products) else function


def _is_narrow(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 and shape[0] < TILE_ROWS and shape[0] % 16 == 0 and shape[1] % TILE_ROWS == 0


def _connected(function: ir.Function, starts: Sequence[ir.Value]) -> set[ir.Value]:
    """Integers follow only what they are computed from, since they are also the addresses and masks of copies."""
    edges: dict[ir.Value, list[ir.Value]] = defaultdict(list)
    for op in function.walk():
        for source, destination in ir.flow.region_edges(op):
            edges[source].append(destination)
            edges[destination].append(source)
        for operand in op.operands if op.name in _FOLLOWING else ():
            edges[operand].append(op.result)
            edges[op.result] += [operand] * (operand.element.is_float and len(operand.shape) == 2)
    return ir.flow.reachable(starts, edges)


class _Transposer(ir.Rewriter):
    """What stands for a value of ``turned`` is its transpose."""

    def __init__(self, function: ir.Function, dots: Sequence[ir.Operation]) -> None:
        super().__init__()
        self.dots, self.snapshots = set(dots), Snapshots(function)
        self.turned = _connected(function, [value for dot in dots for value in (dot.result, dot.named.accumulator)])

    def _value(self, old: ir.Value, turned: bool) -> ir.Value:
        new = self[old]
        if len(old.shape) != 2 or turned == (old in self.turned):
            return new
        earlier = new.defined_by("tt.trans")
        return earlier.operands[0] if earlier and earlier.attrs["order"] == (1, 0) else self.trans(new, (1, 0))

    def _turn_types(self, old: Sequence[ir.Value], new: Sequence[ir.Value]) -> None:
        for source, value in zip(old, new):
            if source in self.turned:
                value.type, value.facts = ir.TensorType(source.shape[::-1], source.element), {}

    def rewrite_region(self, old: ir.Block) -> ir.Block:
        with self.inside(ir.Block(arg.type for arg in old.args)) as new:
            ir.inherit(old.args, new.args)
            self._turn_types(old.args, new.args)
            self.bind(old.args, new.args)
            self.rewrite_ops(old.ops)
        return new

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        is_turned = not self.turned.isdisjoint(op.results)
        owner = next(op.ancestors(), None) if op.name in ir.ops.TERMINATORS else op
        if op in self.dots:
            operands = [self._value(op.named.right, True), self._in_buffer(op), self[op.named.accumulator]]
        elif owner and owner.name in ir.ops.CONTROL_FLOW:
            operands = self.mapped(op.operands)
        elif is_turned and op.name in (*_FOLLOWING, "tt.splat", "tt.expand_dims"):
            operands = [self._value(operand, True) for operand in op.operands]
        elif op.name == "tt.reduce" and op.operands[0] in self.turned:
            new = self.clone(op, [self._value(operand, True) for operand in op.operands])
            new.attrs["axis"] = 1 - op.attrs["axis"]
            return new.results
        else:
            results = self.clone(op, [self._value(operand, False) for operand in op.operands]).results
            return [self.trans(new, (1, 0)) if old in self.turned else new for old, new in zip(op.results, results)]
        new = self.clone(op, operands)
        self._turn_types(op.results, new.results)
        if op.name == "tt.expand_dims":
            new.attrs["axis"] = 1 - op.attrs["axis"]
        return new.results

    def _in_buffer(self, dot: ir.Operation) -> ir.Value:
        """The transpose of a dot's left operand, as the value of a buffer. Only 16-bit types may lie either way."""
        left = dot.named.left
        if self.snapshots.buffer_behind(ir.ops.untransposed(left), dot):
            return self._value(left, True)
        is_turned = left in self.turned and left.element.bits == 16
        written = self._value(left, is_turned)
        assert isinstance(left.element, ir.ScalarType)
        buffer = self.value("tle.alloc", [], ir.BufferType(written.shape, left.element, ir.Space.L0B), shared=True)
        buffer.name = left.name or "a dot's left operand"
        self.op("tle.write", [written, buffer])
        return self.to_tensor(buffer) if is_turned else self.trans(self.to_tensor(buffer), (1, 0))
