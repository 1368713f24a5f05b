"""Rewrites a group of ops so that it computes one part of an axis."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from tle_codegen import ir
from tle_codegen.analysis.axes import OpAxis, parallel_axes
from tle_codegen.analysis.shared_axes import SharedAxis
from tle_codegen.analysis.slice_ranges import Span
from tle_codegen.errors import InternalError
from tle_codegen.passes.slices import facts_of_part

#: How many producers of an index tensor are made again for a part, which keeps the recursion shallow.
_MAX_DEPTH = 150


class PartRewriter(ir.Rewriter):
    """Emits part ``index`` of ``count`` equal parts of an axis, where ``outer`` stands. Run ``simplify`` afterwards.

    ``index`` is a number, or an ``i32`` of the new function. With ``step``, the parts have that length instead, and the
    last is shorter if its index is a number. Values from outside the group are ``outer``'s, and are sliced where the
    part needs less than all. A buffer that the group allocates shrinks, and any other is viewed. Each part repeats what
    is not on the axis, syncs and writes to buffers included, but only the first repeats a write to global memory or a
    print. The caller must know that no part touches global memory that another writes.
    """

    def __init__(self, outer: ir.Rewriter, axis: SharedAxis, count: int, index: int | ir.Value, step: int = 0) -> None:
        super().__init__()
        self._size = axis.size
        if axis.blockers or (self._size % count and not step):
            place = (axis.blockers or axis.group.ops)[0].location
            raise InternalError(f"an axis of {axis.size} elements cannot be split into {count} parts", place)
        self.outer, self.axis, self.count, self.index = outer, axis, count, index
        self._step = step or self._size // count
        self._length = min(self._step, self._size - index * self._step) if isinstance(index, int) else self._step
        #: The parts of values, by the axis along which they are cut. A caller may put those of inputs here.
        self.parts: dict[tuple[ir.Value, int], ir.Value] = {}
        self._slices: dict[tuple[ir.Value, int], ir.Value] = {}
        self._blocks: dict[ir.Block | None, ir.Block] = {}

    def __getitem__(self, old: ir.Value) -> ir.Value:
        """The new value for one that is not cut."""
        return self.mapping.get(old) or self.outer[old]

    def emit(self, ops: Iterable[ir.Operation] | None = None) -> None:
        """Emits the group, or some of its ops in their order."""
        self.block, self._slices = self.outer.block, {}
        self.rewrite_ops(self.axis.group.ops if ops is None else ops)

    def result(self, old: ir.Value) -> ir.Value:
        """This part of a value that has the axis, and all of any other."""
        return self.part(old, self.axis.dims.get(old))

    def offsets(self, old: ir.Value, dim: int | None = None) -> list[ir.Value]:
        """Where this part starts in the whole value."""
        dim = self.axis.dims[old] if dim is None else dim
        return [self._start(size) if other == dim else self.constant(0) for other, size in enumerate(old.shape)]

    def part(self, old: ir.Value, dim: int | None, depth: int = 0) -> ir.Value:
        """This part of a value along one of its axes, or the whole value for ``None``."""
        if dim is None:
            return self[old]
        if (old, dim) in self.parts:
            return self.parts[old, dim]
        if (old, dim) not in self._slices:
            with self._beside(old):
                self._slices[old, dim] = self._slice(old, dim, depth)
        return self._slices[old, dim]

    @contextmanager
    def _beside(self, old: ir.Value) -> Iterator[None]:
        """Emits in the block that defines a value, and so outside the loops that only use it."""
        block = old.owner if isinstance(old.owner, ir.Block) else old.owner.parent
        with self.inside(self._blocks.get(block, self.outer.block)):
            self.location = old.op.location if old.op else self.location
            yield

    def _slice(self, old: ir.Value, dim: int, depth: int) -> ir.Value:
        if old.op and old in self.axis.group.indices and depth < _MAX_DEPTH:
            position = len(old.op.operands) + old.op.results.index(old)
            if axis := next((axis for axis in parallel_axes(old.op) if axis[position] == dim), None):
                values = old.op.operands + old.op.results
                if all(
                    value.shape[cut] * self._step % self._size == 0
                    for value, cut in zip(values, axis)
                    if cut is not None
                ):
                    return self._cut(old.op, axis, depth + 1)[old.op.results.index(old)]
        whole, sizes, offsets = self[old], self._type(old, dim).shape, self.offsets(old, dim)
        if not ir.is_buffer(old):
            return self._described(old, dim, self.extract_slice(whole, offsets, sizes))
        if not (view := whole.defined_by("tle.subview")):
            return self.subview(whole, offsets, sizes)
        starts, strides = list(view.named.offsets), view.attrs["strides"]
        moved = dim - len(sizes)
        starts[moved] = self.binary("addi", starts[moved], self.binary("muli", offsets[dim], strides[dim]))
        return self.subview(view.operands[0], starts, sizes, strides)

    def _start(self, size: int) -> ir.Value:
        step = size * self._step // self._size
        return (
            self.constant(self.index * step) if isinstance(self.index, int) else self.binary("muli", self.index, step)
        )

    def _extent(self, size: int) -> int:
        return size * self._length // self._size

    def _type(self, old: ir.Value, dim: int) -> ir.TensorType | ir.BufferType:
        shape = (*old.shape[:dim], self._extent(old.shape[dim]), *old.shape[dim + 1 :])
        if isinstance(old.type, ir.BufferType):
            return ir.BufferType(shape, old.type.element, old.type.space)
        return ir.TensorType(shape, old.element)

    def _types(self, values: Iterable[ir.Value]) -> list[ir.Type]:
        return [self._type(old, self.axis.dims[old]) if old in self.axis.dims else old.type for old in values]

    def _described(self, old: ir.Value, dim: int, new: ir.Value) -> ir.Value:
        """Gives a part the name of the whole, and the facts that still hold."""
        step = old.shape[dim] * self._step // self._size
        window = tuple(Span(step if other == dim else 0, size) for other, size in enumerate(new.shape))
        new.name, new.facts = old.name, facts_of_part(old, window)
        return new

    def _define(self, values: Iterable[ir.Value], new_values: Iterable[ir.Value]) -> None:
        for old, new in zip(values, new_values, strict=True):
            if (dim := self.axis.dims.get(old)) is not None:
                self.parts[old, dim] = self._described(old, dim, new)
            else:
                self.mapping[old] = new
                ir.inherit([old], [new])

    def rewrite_ops(self, ops: Iterable[ir.Operation]) -> None:
        for op in ops:
            self.location = op.location
            is_given = bool(op.results) and self.axis.group.is_given(op.results[0])
            is_view = op.name == "tle.subview" and ir.root_of(op.result) not in self.axis.group.defined
            if op.name in ir.ops.CONTROL_FLOW:
                self._rewrite_control_flow(op)
            elif op in self.axis.cuts and not (is_given or is_view):
                if not self.axis.also_whole.isdisjoint(op.results):
                    self.bind(op.results, self.rewrite(op))
                self._define(op.results, self._cut(op, self.axis.cuts[op]))
            elif op.name == "tt.print" or ir.ops.pointers_written(op):
                self._in_first_part(op)
            else:
                self.bind(op.results, self.rewrite(op))

    def _in_first_part(self, op: ir.Operation) -> None:
        def emit() -> None:
            self.clone(op)

        if isinstance(self.index, ir.Value):
            self.if_(self.compare("eq", self.index, 0), emit)
        elif self.index == 0:
            emit()

    def _cut(self, op: ir.Operation, axis: OpAxis, depth: int = 0) -> Sequence[ir.Value]:
        operands = [self.part(old, dim, depth) for old, dim in zip(op.operands, axis)]
        results = [(old, dim) for old, dim in zip(op.results, axis[len(operands) :]) if dim is not None]
        types = [self._type(old, dim) for old, dim in results]
        if op.name == "tt.make_range":
            return [self._described(op.result, 0, self._range(op.attrs["start"], op.result.shape[0]))]
        if op.attrs.get("bounded") and (dim := axis[0]) is not None:
            size = op.operands[0].shape[dim]
            left = self.binary("subi", operands[2 + dim], self._start(size))
            operands[2 + dim] = self.clamp(left, 0, self._extent(size))
        new = self.op(op.name, operands, types, [self.rewrite_region(region) for region in op.regions], **op.attrs)
        new.hints = dict(op.hints)
        return [self._described(old, dim, value) for (old, dim), value in zip(results, new.results)]

    def _range(self, start: int, size: int) -> ir.Value:
        length = self._extent(size)
        if isinstance(self.index, int):
            start += self.index * size * self._step // self._size
            return self.arange(start, start + length)
        return self.binary("addi", self.splat(self._start(size), [length]), self.arange(start, start + length))

    def _rewrite_control_flow(self, op: ir.Operation) -> None:
        operands = self._handed_on(op)
        regions = []
        for old in op.regions:
            with self.inside(ir.Block(self._types(old.args))) as self._blocks[old]:
                self._define(old.args, self.block.args)
                self.rewrite_ops(old.ops[:-1])
                self.location = old.terminator.location
                self.op(old.terminator.name, self._handed_on(old.terminator))
            regions.append(self._blocks.pop(old))
        new = self.op(op.name, operands, self._types(op.results), regions, **op.attrs)
        new.hints = dict(op.hints)
        self._define(op.results, new.results)

    def _handed_on(self, op: ir.Operation) -> list[ir.Value]:
        destinations = ir.flow.successor_inputs(op)
        return [self.part(old, self.axis.dims.get(to) if to else None) for old, to in zip(op.operands, destinations)]
