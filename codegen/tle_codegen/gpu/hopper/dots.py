"""Chooses the dots that become ``tle.async_dot``, which is ``wgmma`` here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tle_codegen import ir
from tle_codegen.analysis.backward_slices import backward_slice
from tle_codegen.analysis.footprints import window_of_view
from tle_codegen.analysis.integers import alignment_of
from tle_codegen.analysis.snapshots import Snapshots
from tle_codegen.gpu.context import GpuContext
from tle_codegen.gpu.dots import limits_imprecise_sums
from tle_codegen.gpu.hopper.layouts import TILE_ROWS, WARPGROUP, Tiling, threads_at
from tle_codegen.gpu.hopper.storage import PERIOD, Storage
from tle_codegen.gpu.movement import padded
from tle_codegen.passes.dead_code import remove_dead_code

#: One instruction goes this far along the depth.
STEP_BYTES = 32
#: How PTX names the operands that it can multiply, with the accumulator that they need.
OPERAND_TYPES: dict[ir.ElementType, tuple[str, ir.ScalarType]] = {
    ir.F16: ("f16", ir.F32),
    ir.BF16: ("bf16", ir.F32),
    ir.F32: ("tf32", ir.F32),
    ir.F8E4M3FN: ("e4m3", ir.F32),
    ir.F8E5M2: ("e5m2", ir.F32),
    ir.I8: ("s8", ir.I32),
}


class Operand(NamedTuple):
    buffer: ir.Value
    transposed: bool


class Product(NamedTuple):
    """A dot that ``wgmma`` can compute. Without ``left``, that operand is a tensor."""

    dot: ir.Operation
    left: Operand | None
    right: Operand


class DotSelector:
    def __init__(self, function: ir.Function, threads: int) -> None:
        self.threads = threads
        self.snapshots = Snapshots(function)

    def select(self, dot: ir.Operation, at: ir.Operation) -> Product | str:
        """How to compute a dot just before ``at``, or the reason why not."""
        left, right, _ = dot.operands
        if obstacle := self._obstacle(dot):
            return obstacle
        rows, columns = dot.result.shape
        width = Tiling.of(rows, threads_at(dot, self.threads)).width(columns)
        found = self._in_place(right, at, depth_axis=0, tile=width)
        if isinstance(found, str):
            return f"the right operand of its dot {found}"
        in_place = self._in_place(left, at, depth_axis=1, tile=TILE_ROWS)
        return Product(dot, None if isinstance(in_place, str) else in_place, found)

    def _obstacle(self, dot: ir.Operation) -> str | None:
        (left, right, total), threads = dot.operands, threads_at(dot, self.threads)
        if threads % WARPGROUP:
            return "wgmma needs `num_warps` to be a multiple of 4"
        if any(OPERAND_TYPES.get(side.element, ("", None))[1] != total.element for side in (left, right)):
            return f"wgmma does not multiply {left.element} into {total.element}"
        if left.element == ir.F32 and dot.attrs["precision"] != "tf32":
            return f"wgmma has no precision {dot.attrs['precision']!r}"
        if limits_imprecise_sums(dot) and dot.attrs["max_imprecise"] < left.shape[-1]:
            return "wgmma adds 8-bit floats with less precision than `max_num_imprecise_acc` allows"
        if len(total.shape) != 2 or total.shape[0] % TILE_ROWS or total.shape[1] % 16:
            return f"wgmma needs a result of {TILE_ROWS}m x 16n, not {list(total.shape)}"
        if left.shape[1] * left.element.bytes % STEP_BYTES:
            return f"wgmma needs a depth that is a multiple of {STEP_BYTES // left.element.bytes}"
        tiling, columns = Tiling.of(total.shape[0], threads), total.shape[1]
        if not tiling.fits(total.shape) or (tiling.column_groups > 1 and columns != padded(columns)):
            return f"{threads // WARPGROUP} warpgroups cannot share a result of {list(total.shape)}"
        return None

    def _in_place(self, tensor: ir.Value, at: ir.Operation, depth_axis: int, tile: int) -> Operand | str:
        tensor, transposed = ir.ops.untransposed(tensor), ir.ops.is_transposed(tensor)
        if not tensor.defined_by("tle.to_tensor"):
            return "is not the value of a buffer"
        if not (buffer := self.snapshots.buffer_behind(tensor, at)):
            return "is not in shared memory, or may be overwritten between `to_tensor` and the dot"
        storage, (rows, columns) = Storage.of(buffer), window_of_view(buffer)[-2:]
        depth_is_adjacent = transposed == (depth_axis == 0)
        if not depth_is_adjacent and tensor.element.bits != 16:
            return f"is {tensor.element}, which wgmma reads only with the depth along a buffer's rows"
        reach = padded(columns.size) if depth_is_adjacent else tile
        needed = min(reach, storage.panel_columns)
        if depth_is_adjacent and isinstance(columns.offset, int):
            needed = STEP_BYTES // storage.element_bytes
        is_aligned = alignment_of(rows.offset) >= PERIOD and alignment_of(columns.offset) >= needed
        if not (storage.swizzle and is_aligned and rows.stride == columns.stride == 1):
            return "is a view that wgmma cannot address"
        return Operand(buffer, transposed)


def select_dots(function: ir.Function, context: GpuContext) -> ir.Function:
    return select_dots_for(function, context.threads)


def select_dots_for(function: ir.Function, threads: int) -> ir.Function:
    return _DotRewriter(function, threads).run(function)


class _DotRewriter(ir.Rewriter):
    def __init__(self, function: ir.Function, threads: int) -> None:
        super().__init__()
        self.threads = threads
        self.selector = DotSelector(function, threads)
        self.users = function.users()

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        """What a dot replaces stays behind, unused."""
        candidates = [(op, op.operands[2])] if op.name == "tt.dot" and not self._sum_of(op) else []
        if op.name == "arith.addf":
            dots = ((term.defined_by("tt.dot"), other) for term, other in (op.operands[::-1], op.operands))
            candidates = [(dot, other) for dot, other in dots if dot and self._sum_of(dot) is op]
        for dot, total in candidates:
            if isinstance(product := self.selector.select(dot, op), Product):
                return [self._emit(product, total)]
        return super().rewrite(op)

    def _sum_of(self, dot: ir.Operation) -> ir.Operation | None:
        """The addition in ``total + dot(left, right)``, which the dot can do itself."""
        user, *others = self.users.get(dot.result, [dot])
        if others or user.name != "arith.addf" or user.parent is not dot.parent or ir.constant_of(dot.operands[2]) != 0:
            return None
        if dot.attrs["max_imprecise"]:
            return None  # the addition is more precise than the dot's own, and Triton keeps it too
        is_last = dot.result is user.operands[1] or not user.operands[1].defined_by("tt.dot")
        is_alone = user.operands[0] is not user.operands[1]
        return user if is_last and is_alone and isinstance(self.selector.select(dot, user), Product) else None

    def _emit(self, product: Product, total: ir.Value) -> ir.Value:
        dot, left, right = product
        self.location = dot.location
        operands = [self[left.buffer] if left else self._left_operand(dot), self[right.buffer]]
        totals = [self[total]] if ir.constant_of(total) != 0 else []
        transposed = bool(left and left.transposed), right.transposed
        adds_after = bool(totals) and limits_imprecise_sums(dot)
        new = self.op("tle.async_dot", operands + totals * (not adds_after), [dot.result.type], transposed=transposed)
        new.hints = dict(dot.hints)
        return self.binary("addf", self[total], new.result) if adds_after else new.result

    def _left_operand(self, dot: ir.Operation) -> ir.Value:
        """Registers serve where they have the accumulator's layout. Otherwise the tensor gets a buffer."""
        tensor = self[dot.operands[0]]
        assert isinstance(tensor.element, ir.ScalarType)
        if tensor.element.bits == 16 and Tiling.of(tensor.shape[0], threads_at(dot, self.threads)).column_groups == 1:
            return tensor
        buffer = self.value("tle.alloc", [], ir.BufferType(tensor.shape, tensor.element, ir.Space.L0A), shared=True)
        buffer.name = tensor.name or "a dot's left operand"
        self.op("tle.write", [tensor, buffer])
        return buffer


def mark_rescales(function: ir.Function) -> ir.Function:
    """An online softmax scales the rows of an accumulator, and often by 1. That becomes ``hopper.rescale``."""
    return remove_dead_code(_RescaleMarker(function).run(function))


class _RescaleMarker(ir.Rewriter):
    def __init__(self, function: ir.Function) -> None:
        super().__init__()
        self.accumulators = {op.operands[2] for op in function.walk() if op.name == "tle.async_dot" and op.operands[2:]}
        loops = [ir.Loop.of(op) for op in function.walk() if op.name == "scf.for"]
        self.accumulators |= {
            new for loop in loops for old, new in zip(loop.carried, loop.yielded) if old in self.accumulators
        }

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name == "arith.mulf" and op.result in self.accumulators:
            for tensor, factor in (op.operands, op.operands[::-1]):
                if (broadcast := factor.defined_by("tt.broadcast")) and broadcast.operands[0].shape == (
                    tensor.shape[0],
                    1,
                ):
                    return [self.value("hopper.rescale", self.mapped([tensor, broadcast.operands[0]]), tensor.type)]
        return super().rewrite(op)


def settle_sums(function: ir.Function) -> ir.Function:
    """LLVM and ptxas would put off adding a dot's result to a loop's sum, and hold it during the next dot."""
    return _SumSettler().run(function)


class _SumSettler(ir.Rewriter):
    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        results, body = super().rewrite(op), op.parent
        if (
            op.name != "arith.addf"
            or len(op.result.shape) != 2
            or not body
            or op.result not in body.terminator.operands
        ):
            return results
        later = body.ops[body.ops.index(op) + 1 :]
        inputs = backward_slice(op.operands, lambda value: value.defined_by(*ir.ops.ELEMENTWISE))
        products = [value for value in inputs if value.defined_by("tle.dot_result") and value.shape == op.result.shape]
        if products and op.result.element == ir.F32 and any(inner.name == "tle.async_dot" for inner in later):
            return [self.value("hopper.settle", results, op.result.type)]
        return results
