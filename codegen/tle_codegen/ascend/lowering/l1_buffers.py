"""Keeps a buffer of operands in L1 while loops and branches fill it, in whole or in parts.

A buffer whose every read sees one copy needs no such care: each of its copies gets storage of its own, which can be
multi-buffered. Any other would become a tensor that a vector core has to put together and send to the cube.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from tle_codegen import ir
from tle_codegen.analysis.dependence import may_synchronise
from tle_codegen.analysis.footprints import window_of_view
from tle_codegen.analysis.integers import IntegerAnalysis, alignment_of
from tle_codegen.analysis.reaching_writes import Writes
from tle_codegen.analysis.slice_ranges import Span
from tle_codegen.analysis.snapshots import Snapshots
from tle_codegen.analysis.units import CUBE, FOR_CUBE, placed_on
from tle_codegen.ascend.chips import BLOCK_BYTES, FRACTAL_ROWS
from tle_codegen.ascend.context import AscendContext
from tle_codegen.ascend.lowering.dots import READ_OPERAND, CubeAccesses, is_zero
from tle_codegen.ascend.lowering.multi_buffering import MULTI_BUFFER, innermost_loop
from tle_codegen.errors import Note
from tle_codegen.ir.ops import is_transposed, untransposed
from tle_codegen.passes.buffer_values import buffers_to_values
from tle_codegen.passes.simplify import simplify

T = TypeVar("T")


def holds_operands(value: ir.Value) -> bool:
    return isinstance(value.type, ir.BufferType) and value.type.space in (ir.Space.L1, ir.Space.L0A, ir.Space.L0B)


class _Plan(NamedTuple):
    #: Whether L1 holds the transpose, as it does of column-major tiles.
    transposed: bool
    #: The block that allocates the buffer: the body of a loop, if no trip needs what an earlier one left.
    home: ir.Block


def keep_in_l1(function: ir.Function, context: AscendContext) -> ir.Function:
    """Marks the allocations that stay, and their copies. Each dot then reads its operands by ``READ_OPERAND``."""
    if not (direct := _with_direct_copies(function)):
        return function
    planner, plans = _Planner(direct, context), {}
    for root, reads in planner.reads.items():
        if not planner.writes.of[root] or all(map(planner.writes.has_one_source, reads)):
            continue
        obstacle = next(planner.obstacles(root, transposed=False), None)
        if obstacle and any(planner.obstacles(root, transposed=True)):
            remark = f"the buffer `{root.name}` is put together in UB, because {obstacle.message}"
            context.remarks.append(Note(remark, obstacle.location))
            continue
        plans[root] = _Plan(obstacle is not None, planner.writes.innermost_home(root))
        loop = innermost_loop(plans[root].home.terminator)
        for copy in planner.writes.of[root]:
            if copy.hints.get(MULTI_BUFFER, 1) > 1 and innermost_loop(copy) is not loop:
                remark = f"the buffer `{root.name}` has one copy, because a trip may read what an earlier one wrote"
                context.remarks.append(Note(remark, copy.location))
    return _InPlace(plans).run(direct) if plans else function


def _with_direct_copies(function: ir.Function) -> ir.Function | None:
    """The kernel without the buffers and tensors that only hand an operand on, if any other operand buffer is left."""
    writes = Writes(function)
    passing, lasting = set(), False
    for root, reads in writes.reads.items():
        if holds_operands(root):
            if all(read.name in ("tle.to_tensor", "tle.copy") and writes.has_one_source(read) for read in reads):
                passing.add(root.op)
            else:
                lasting = True
    if not lasting:
        return None
    function = simplify(buffers_to_values(function, lambda alloc: alloc not in passing, writes.fresh))
    return simplify(_LoadsAsCopies().run(function))


class _LoadsAsCopies(ir.Rewriter):
    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        load = op.named.tensor.defined_by("tt.load") if op.name == "tle.write" and not op.named.mask else None
        if not (load and holds_operands(op.named.buffer) and _reads_the_same_at(load, op)):
            return super().rewrite(op)
        pointers, mask, other = (
            value and self[value] for value in (load.named.pointers, load.named.mask, load.named.other)
        )
        padding = mask and (other or self.constant(0, load.result.type))
        self.copy(ir.Copy(pointers, self[op.named.buffer], (), mask, padding)).hints = dict(load.hints)
        return []


def _reads_the_same_at(load: ir.Operation, later: ir.Operation) -> bool:
    if load.parent is None or load.parent is not later.parent:
        return False
    ops = load.parent.ops
    between = (inner for op in ops[ops.index(load) : ops.index(later)] for inner in op.walk())
    return not any(ir.ops.pointers_written(op) or op.declaration.synchronises or may_synchronise(op) for op in between)


def dots_of(tensor: ir.Value, users: dict[ir.Value, list[ir.Operation]]) -> list[ir.Operation] | None:
    """The dots that multiply a matrix or its transpose, if nothing else uses it."""
    turned = [tensor, *(user.result for user in users.get(tensor, ()) if user.name == "tt.trans")]
    uses = [
        (user, value)
        for value in turned
        for user in users.get(value, ())
        if not (user.name == "tt.trans" and value is tensor)
    ]
    is_operand = all(user.name == "tt.dot" and value is not user.operands[2] for user, value in uses)
    return [user for user, _ in uses] if is_operand and len(tensor.shape) == 2 else None


class _Planner:
    def __init__(self, function: ir.Function, context: AscendContext) -> None:
        self.users, self.snapshots = function.users(), Snapshots(function)
        self.writes, self.for_cube = Writes(function), CubeAccesses(function, context)
        #: The reads of each buffer that is only multiplied.
        self.reads = {
            root: ops
            for root, ops in self.writes.reads.items()
            if holds_operands(root) and all(op.name == "tle.to_tensor" and dots_of(op.result, self.users) for op in ops)
        }

    def obstacles(self, root: ir.Value, transposed: bool) -> Iterator[Note]:
        for read in self.reads[root]:
            rows, _ = _matrix_window(read.operands[0], transposed)
            if not _has_whole_strips(read.operands[0], transposed) or rows.size < root.shape[-2 + transposed]:
                yield Note("the cube can multiply only whole blocks of its columns", read.location)
            if not all(self.snapshots.still_holds(read, dot) for dot in dots_of(read.result, self.users) or ()):
                yield Note("it changes before this value is multiplied", read.location)
        for write in self.writes.of[root]:
            if reason := self._why_not_loaded(write, transposed):
                yield Note(reason, write.location)

    def _why_not_loaded(self, write: ir.Operation, transposed: bool) -> str | None:
        if write.name == "tle.write" and is_zero(write.named.tensor) and write.named.buffer.defined_by("tle.alloc"):
            return None if self.writes.is_total(write) else "a vector core writes it here"
        if write.name != "tle.copy" or ir.is_buffer(write.operands[0]):
            return "a vector core writes it here"
        copy = ir.Copy.of(write)
        if len(copy.dst.shape) > 2 or not self.for_cube.takes(write, transposed):
            return "the cube cannot make this copy"
        rows, _ = _matrix_window(copy.dst, transposed)
        is_whole = copy.dst is ir.root_of(copy.dst)
        if rows.size < FRACTAL_ROWS and not is_whole and placed_on(write) != CUBE:
            return "a vector core copies single rows faster"
        if not _has_whole_strips(copy.dst, transposed):
            return "the cube can load only whole blocks of its columns"
        if self.writes.is_masked(write) and copy.other:
            can_pad = is_whole and is_zero(copy.other) and self.writes.is_total(write)
            return None if can_pad else "the cube can pad only a whole buffer, and only with zeros"
        if self.writes.finds_blank(write) or not self._cuts_a_strip(write, transposed):
            return None
        return "this copy may end inside a block of columns, whose other elements it must keep"

    def _cuts_a_strip(self, write: ir.Operation, transposed: bool) -> bool:
        """The cube fills the rest of such a strip with zeros."""
        copy, access = ir.Copy.of(write), self.for_cube.analysis.access(write)
        assert access
        axis = 0 if transposed else len(copy.dst.shape) - 1
        width, is_cut = _strip_width(copy.dst), any(axis in condition.bounds for condition in access.conditions)
        if is_cut and copy.mask and IntegerAnalysis(width, may_overflow=False).of(copy.mask, axis).step != 0:
            return True
        extent = copy.extents[axis] if copy.extents else None
        is_whole = extent is None or (ir.constant_of(extent) or 0) >= copy.dst.shape[axis]
        return extent is not None and not is_whole and alignment_of(extent) < width


def _strip_width(buffer: ir.Value) -> int:
    return max(BLOCK_BYTES // buffer.element.bytes, FRACTAL_ROWS)


def _matrix_window(view: ir.Value, transposed: bool) -> tuple[Span, Span]:
    """The rows and the columns of a view, as L1 holds them."""
    rows, columns = window_of_view(view)[-2:]
    return (columns, rows) if transposed else (rows, columns)


def _has_whole_strips(view: ir.Value, transposed: bool) -> bool:
    """L1 holds a matrix in strips of columns, each row by row. A buffer may be a stack of such matrices."""
    root, width = ir.root_of(view), _strip_width(view)
    _, columns = _matrix_window(view, transposed)
    ends_with_buffer = isinstance(columns.offset, int) and columns.offset + columns.size == root.shape[-1 - transposed]
    return (
        len(root.shape) <= 3
        and all(span.stride == 1 for span in window_of_view(view))
        and alignment_of(columns.offset) >= width
        and (columns.size % width == 0 or ends_with_buffer)
    )


def _turned(items: Sequence[T], transposed: bool) -> tuple[T, ...]:
    return (*items[:-2], items[-1], items[-2]) if transposed else tuple(items)


class _InPlace(ir.Rewriter):
    """Makes each view where it is used, as a matrix, because an allocation may move or be transposed."""

    def __init__(self, plans: dict[ir.Value, _Plan]) -> None:
        super().__init__()
        self.plans = plans

    def rewrite_ops(self, ops: Iterable[ir.Operation]) -> None:
        ops = list(ops)
        for root, plan in self.plans.items():
            if ops and ops[0].parent is plan.home:
                self._allocate(root, plan)
        super().rewrite_ops(ops)

    def _allocate(self, root: ir.Value, plan: _Plan) -> None:
        assert root.op and isinstance(root.type, ir.BufferType)
        self.location = root.op.location
        alloc = self.clone(root.op)
        alloc.attrs[FOR_CUBE] = True
        alloc.result.type = ir.BufferType(_turned(root.shape, plan.transposed), root.type.element, ir.Space.L1)
        self.bind([root], alloc.results)

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name == "tle.alloc" and op.result in self.plans:
            return [self[op.result]]
        if op.name == "tt.dot":
            return self.clone(op, [*map(self._operand, op.operands[:2]), self[op.operands[2]]]).results
        if op.name == "tle.write" and op.named.buffer in self.plans:
            buffer = self[op.named.buffer]
            return self.op("tle.write", [self.constant(0, ir.TensorType(buffer.shape, buffer.element)), buffer]).results
        if op.name == "tle.copy" and ir.root_of(op.operands[1]) in self.plans:
            self._copy(op)
            return []
        if (op.name == "tle.subview" and ir.root_of(op.result) in self.plans) or (
            op.name in ("tle.to_tensor", "tt.trans") and self._buffer_behind(op.result)
        ):
            return op.results
        return super().rewrite(op)

    def _buffer_behind(self, operand: ir.Value) -> ir.Value | None:
        read = untransposed(operand).defined_by("tle.to_tensor")
        return read.operands[0] if read and ir.root_of(read.operands[0]) in self.plans else None

    def _operand(self, operand: ir.Value) -> ir.Value:
        if not (buffer := self._buffer_behind(operand)):
            return self[operand]
        view = self._matrix(buffer)
        tensor = self.value(READ_OPERAND, [view], ir.TensorType(view.shape, view.element))
        is_turned = self.plans[ir.root_of(buffer)].transposed != is_transposed(operand)
        return self.trans(tensor, (1, 0)) if is_turned else tensor

    def _matrix(self, buffer: ir.Value) -> ir.Value:
        root, view = ir.root_of(buffer), buffer.defined_by("tle.subview")
        if view is None:
            return self[root]
        transposed = self.plans[root].transposed
        offsets = _turned(self.mapped(view.operands[1:]), transposed)
        return self.subview(self[root], offsets, [span.size for span in _matrix_window(buffer, transposed)])

    def _copy(self, op: ir.Operation) -> None:
        copy = ir.Copy.of(op)
        transposed = self.plans[ir.root_of(copy.dst)].transposed

        def as_matrix(tile: ir.Value) -> ir.Value:
            matrix = self[tile] if len(tile.shape) == 2 else self.expand_dims(self[tile], 0)
            return self.trans(matrix, (1, 0)) if transposed else matrix

        extents = _turned([self.constant(1), *self.mapped(copy.extents)][-2:], transposed) if copy.extents else ()
        mask, other = (tile and as_matrix(tile) for tile in (copy.mask, copy.other))
        new = self.copy(ir.Copy(as_matrix(copy.src), self._matrix(copy.dst), extents, mask, other))
        new.attrs, new.hints = op.attrs | {FOR_CUBE: True}, dict(op.hints)
