"""Turns pointers into buffers into offsets, and accesses through them into ops on those buffers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial, reduce
from typing import NamedTuple

from tle_codegen import ir
from tle_codegen.analysis.backward_slices import is_defined_inside
from tle_codegen.analysis.integers import IntegerAnalysis
from tle_codegen.analysis.origins import buffer_origins
from tle_codegen.analysis.pointers import ElementBuilder
from tle_codegen.analysis.pointers.sources import DERIVING, pointer_sources
from tle_codegen.analysis.pointers.strides import StrideAnalysis
from tle_codegen.errors import CompileError
from tle_codegen.passes import simplify
from tle_codegen.passes.buffer_values import expand_buffer_ops
from tle_codegen.passes.one_to_n_rewriter import OneToNRewriter

# Pointers to a buffer's elements, given an index for each axis. None is left after the front end.
ir.declare("tle.local_ptr", "buffer indices*", pure=True)
ir.declare("tle.remote_ptr", "pointers rank", pure=True)

_ACCESSES = {"tt.load", "tt.store", *ir.ops.ATOMICS}


def resolve_local_pointers(function: ir.Function, is_exact: bool = False, guards_peers: bool = False) -> ir.Function:
    """An access that covers a view of its buffer becomes a read or a write of that view.

    With ``is_exact``, an index that is outside its axis or overflows never comes to lie inside the buffer. With
    ``guards_peers``, no offset is so large that it names another program.

    Before::

        tt.func @f(%i: i32, %v: f32) {
          %b = tle.alloc : !tle.buffer<4x8xf32, UB>
          %p = tle.local_ptr %b, %i, %i : !tt.ptr<f32>
          tt.store %p, %v
          tt.return
        }

    After::

        tt.func @f(%i: i32, %v: f32) {
          %b = tle.alloc {addressed = True} : !tle.buffer<4x8xf32, UB>
          %eight = arith.constant {value = 8} : i32
          %row = arith.muli %i, %eight : i32
          %offset = arith.addi %row, %i : i32
          %on = arith.constant {value = 1} : i1
          tle.buffer_store %b, %offset, %on, %v
          tt.return
        }
    """
    if not function.contains("tle.local_ptr", "tle.remote_ptr"):
        return function
    local = _buffers_behind(function)
    function = expand_buffer_ops(function, lambda op: any(operand in local for operand in op.operands))
    return simplify(_Resolver(function, is_exact, guards_peers).run(function))


def _buffers_behind(function: ir.Function) -> dict[ir.Value, list[ir.Value]]:
    """For each pointer into buffers, those that it may point into."""
    found = {}
    for pointer, sources in pointer_sources(function).items():
        makers = [source.defined_by("tle.local_ptr") for source in sources]
        if any(makers) and not all(makers):
            op = pointer.owner if isinstance(pointer.owner, ir.Operation) else pointer.owner.parent
            raise CompileError("this may point into a buffer or into global memory", op.location if op else None)
        if any(makers):
            found[pointer] = list(dict.fromkeys(maker.operands[0] for maker in makers if maker))
    return found


class _Box(NamedTuple):
    """A view, and the order in which the axes of an access's tensor run along it."""

    view: ir.Value
    order: list[int]
    #: Whether it is sure to lie inside its buffer.
    fits: bool


class _Resolver(OneToNRewriter):
    """The parts of a pointer are its offset in its buffer, that buffer's number, and a peer's code."""

    def __init__(self, function: ir.Function, is_exact: bool, guards_peers: bool) -> None:
        super().__init__()
        self.is_exact, self.guards_peers = is_exact, guards_peers
        self.counting = ir.I64 if is_exact else ir.I32
        self.buffers = _buffers_behind(function)
        self.origins = buffer_origins(function)
        self.strides = StrideAnalysis(function)
        self.users = function.users()
        #: What each buffer's pointers count from. That is its allocation if they outlive the view.
        self.bases = {buffer: buffer for buffers in self.buffers.values() for buffer in buffers}
        for op in function.walk():
            for _, pointer in ir.flow.region_edges(op):
                for buffer in filter(partial(is_defined_inside, op=op), self.buffers.get(pointer, ())):
                    self.bases[buffer] = ir.root_of(buffer)
                    if is_defined_inside(self.bases[buffer], op):
                        message = "a pointer cannot leave the block in which its buffer is allocated or chosen"
                        raise CompileError(f"{message}; hand on the buffer itself", op.location)
        remote = (op.result for op in function.walk() if op.name == "tle.remote_ptr")
        edges = ir.flow.dependents(function)
        self.remote = ir.flow.reachable(remote, {pointer: edges[pointer] for pointer in self.buffers})
        self.numbers = {base: number for number, base in enumerate(dict.fromkeys(self.bases.values()))}
        self.addressed = {origin.alloc for base in self.numbers for origin in self.origins[base]}

    def part_types(self, old: ir.Value) -> Sequence[ir.Type] | None:
        return self._types(old) if old in self.buffers else None

    def _types(self, pointers: ir.Value) -> list[ir.Type]:
        return [ir.shaped(pointers.shape, type) for type in (self.counting, ir.I32, ir.I32)]

    def parts_of(self, old: ir.Value) -> Sequence[ir.Value]:
        """What is no pointer into a buffer, and joins one, is undefined."""
        return self.parts.get(old) or list(map(self.poison, self._types(old)))

    def rewrite_ops(self, ops: Iterable[ir.Operation]) -> None:
        for op in ops:
            self.location = op.location
            if op.name == "tle.local_ptr":
                self.parts[op.result] = self._point(op)
            elif op.name in ir.ops.CONTROL_FLOW or op.name in ir.ops.TERMINATORS:
                self.rewrite_control_flow(op)
            elif op.name == "tle.remote_ptr":
                self._point_to_peer(op)
            elif not any(operand in self.buffers for operand in op.operands):
                self.bind(op.results, self.rewrite(op))
                if op in self.addressed:
                    self.block.ops[-1].attrs["addressed"] = True
            elif op.name in _ACCESSES and isinstance(ir.pointee_of(op.operands[0].type), ir.ScalarType):
                self.bind(op.results, self._access(op))
            elif op.name == "tt.addptr":
                offsets, *others = self.parts[op.operands[0]]
                self.parts[op.result] = self.binary("addi", offsets, self._counted(op.operands[1])), *others
            elif op.name == "tt.bitcast":
                offsets, *others = self.parts[op.operands[0]]
                self.parts[op.result] = self._rescaled(offsets, op.operands[0], op.result), *others
            elif op.name in DERIVING:
                self._move(op)
            else:
                message = "a pointer into a buffer has no address: it can only be offset, chosen and accessed"
                raise CompileError(message, op.location)

    def _distances(self, buffer: ir.Value) -> tuple[int, ...]:
        first, *others = {origin.distances for origin in self.origins[buffer]}
        if others:
            raise CompileError("pointers need a buffer whose strides are known at compile time", self.location)
        return first

    def _offset(self, buffer: ir.Value, indices: Sequence[ir.Value]) -> ir.Value:
        counts = (self.int_cast(index, self.counting) for index in indices)
        terms = map(partial(self.binary, "muli"), counts, self._distances(buffer))
        return reduce(partial(self.binary, "addi"), terms)

    def _point(self, op: ir.Operation) -> list[ir.Value]:
        buffer, *indices = op.operands
        offsets, base = self._offset(buffer, self.mapped(indices)), self.bases[buffer]
        for index, size in zip(self.mapped(indices[1:]), buffer.shape[1:]) if self.is_exact else ():
            offsets = self._stray_unless(self.compare("ult", index, size), offsets)
        while buffer is not base and buffer.op:
            buffer, *starts = buffer.op.operands
            offsets = self.binary("addi", offsets, self.splat(self._offset(buffer, self.mapped(starts)), offsets.shape))
        type = ir.shaped(offsets.shape, ir.I32)
        return [offsets, self.constant(self.numbers[base], type), self.constant(0, type)]

    def _stray_unless(self, condition: ir.Value, offsets: ir.Value) -> ir.Value:
        return self.select(condition, offsets, self.constant(ir.ops.STRAY_OFFSET, offsets.type))

    def _within(self, offsets: ir.Value, limit: int) -> ir.Value:
        """The offsets in 32 bits, where those that are ``limit`` or more from zero are astray."""
        fits = self.binary("andi", self.compare("sgt", offsets, -limit), self.compare("slt", offsets, limit))
        return self.int_cast(self._stray_unless(fits, offsets), ir.I32)

    def _narrowed(self, offsets: ir.Value) -> ir.Value:
        is_exact = self.is_exact and offsets.element == ir.I64
        return self._within(offsets, 1 << 31) if is_exact else self.int_cast(offsets, ir.I32)

    def _point_to_peer(self, op: ir.Operation) -> None:
        pointers, rank = op.operands
        if pointers not in self.buffers:
            raise CompileError("`remote` takes a buffer, or pointers that `local_ptr` has made", op.location)
        # A rank that is out of range stays so, and does not wrap around.
        code = self.binary("muli", self.binary("addi", self.binary("minui", self[rank], 64), 1), ir.ops.PEER_UNIT)
        self.parts[op.result] = *self.parts[pointers][:2], self.splat(code, pointers.shape)

    def _counted(self, offsets: ir.Value) -> ir.Value:
        cast = offsets.defined_by("arith.extsi", "arith.extui")
        is_widened = cast and cast.operands[0].element == self.counting
        return self.int_cast(self[cast.operands[0] if cast and is_widened else offsets], self.counting)

    def _rescaled(self, offsets: ir.Value, source: ir.Value, result: ir.Value) -> ir.Value:
        """An offset counts what its pointer points to. One that is misaligned for that is put out of range."""
        old, new = (ir.pointee_of(pointer.type).bytes for pointer in (source, result))
        if new <= old:
            return self.binary("muli", offsets, old // new)
        is_aligned = self.compare("eq", self.binary("remsi", offsets, new // old), 0)
        return self._stray_unless(is_aligned, self.binary("divsi", offsets, new // old))

    def _move(self, op: ir.Operation) -> None:
        """An op that moves pointers moves each of their parts."""
        moved = []
        for part in range(3):
            operands = [
                self.parts_of(value)[part] if isinstance(value.element, ir.PointerType) else self[value]
                for value in op.operands
            ]
            types = [self._types(result)[part] for result in op.results]
            moved.append(self.op(op.name, operands, types, **op.attrs).results)
        self.parts.update(zip(op.results, zip(*moved)))

    def _access(self, op: ir.Operation) -> Sequence[ir.Value]:
        named, pointers = op.named, op.operands[0]
        mask = self[named.mask] if getattr(named, "mask", None) else self.constant(1, ir.shaped(pointers.shape, ir.I1))
        bases = list(dict.fromkeys(self.bases[buffer] for buffer in self.buffers[pointers]))
        if len(bases) == 1 and not (ir.ops.is_atomic(op) or pointers in self.remote):
            load = self._load_behind(op)
            box = self._box(pointers, bases[0]) if load or not named.mask else None
            if (
                box
                and load
                and box.view.shape == pointers.shape
                and box.order == sorted(box.order)
                and (box.fits or not named.mask)
            ):
                fill = load.operands[1:2] if named.mask else load.operands[1:]
                attrs = {**load.attrs, "bounded": False}
                copy = self.op("tle.copy", [self[load.operands[0]], box.view, *self.mapped(fill)], **attrs)
                copy.hints = {name: value for name, value in load.hints.items() if name == "multicast"}
                return []
            if box and not named.mask:
                return self._access_box(op, box)
        offsets, number, peer = self.parts[pointers]
        offsets = self._narrowed(offsets)
        if pointers in self.remote:
            offsets = self._within(offsets, ir.ops.PEER_UNIT // 2) if self.guards_peers else offsets
            offsets = self.binary("addi", offsets, peer)
        results: list[ir.Value] = []
        for base in bases:
            is_there = self.compare("eq", number, self.numbers[base])
            found = self._emit(op, [self[base], offsets, self.binary("andi", mask, is_there) if bases[1:] else mask])
            results = [self.select(is_there, *pair) for pair in zip(found, results)] if results else found
        results = [self.select(mask, results[0], self[named.other])] if getattr(named, "other", None) else results
        ir.inherit(op.results, results)
        return results

    def _load_behind(self, store: ir.Operation) -> ir.Operation | None:
        """The load from global memory with which a store makes a plain copy, which can be asynchronous."""
        load = store.named.value.defined_by("tt.load") if store.name == "tt.store" else None
        if not (load and store.parent and load.parent is store.parent and self.users[load.result] == [store]):
            return None
        between = store.parent.ops[store.parent.ops.index(load) : store.parent.ops.index(store)]
        is_alike = load.named.mask is store.named.mask or (load.named.other and not store.named.mask)
        is_global = load.operands[0] not in self.buffers
        return load if is_alike and is_global and not any(map(ir.ops.has_effects, between)) else None

    def _emit(self, op: ir.Operation, place: list[ir.Value]) -> list[ir.Value]:
        named, sem = op.named, op.attrs.get("sem", "acquire")
        attrs = {"remote": True} if op.operands[0] in self.remote else {}
        if not ir.ops.is_atomic(op):
            values = [] if op.results else [self[named.value]]
            name = op.name.replace("tt.", "tle.buffer_")
            return self.op(name, place + values, [result.type for result in op.results], **attrs).results
        if not hasattr(named, "value"):
            bits = ir.shaped(op.result.shape, ir.types.SCALARS[f"i{op.result.element.bits}"])
            old = self.value("tle.buffer_atomic", [*place, self.constant(0, bits)], bits, kind="or", sem=sem, **attrs)
            return [old if bits == op.result.type else self.value("tt.bitcast", [old], op.result.type)]
        is_swap = op.name == "tt.atomic_cas"
        values = self.mapped([named.value, named.expected] if is_swap else [named.value])
        kind = "cas" if is_swap else op.attrs.get("kind", "xchg")
        return [self.value("tle.buffer_atomic", place + values, values[0].type, kind=kind, sem=sem, **attrs)][
            : len(op.results)
        ]

    def _box(self, pointers: ir.Value, buffer: ir.Value) -> _Box | None:
        """The view that the pointers cover, if each of their axes steps evenly along one axis of the buffer."""
        maker, shape = pointers.defined_by("tle.local_ptr"), pointers.shape
        if not shape or ir.pointee_of(pointers.type) != buffer.element:
            return None
        if maker and maker.operands[0] is buffer:
            indices, strides = self.mapped(maker.operands[1:]), [self.strides[index] for index in maker.operands[1:]]
        elif self._distances(buffer) == (1,):
            indices, strides = [self.parts[pointers][0]], [self.strides[pointers]]
        else:
            return None
        sizes, steps, order = [], [], []
        for room, along in zip(buffer.shape, strides):
            moving = [axis for axis, step in enumerate(along) if step != 0]
            axis, step = (moving[0], along[moving[0]]) if moving else (None, 1)
            sizes.append(1 if axis is None else shape[axis])
            if len(moving) > 1 or not isinstance(step, int) or not (step > 0 and (sizes[-1] - 1) * step < room):
                return None
            steps.append(step)
            order += [] if axis is None else [axis]
        if sorted(order) != [axis for axis, size in enumerate(shape) if size > 1]:
            return None
        elements = ElementBuilder(self)
        starts = [self._narrowed(elements.element_at(index, [elements.zero] * len(shape))) for index in indices]
        ranges = (IntegerAnalysis().of(index).range for index in (maker.operands[1:] if maker else ()))
        fits = maker is not None and all(low >= 0 and high < room for (low, high), room in zip(ranges, buffer.shape))
        dropped = min(next((axis for axis, size in enumerate(sizes) if size > 1), len(sizes)), len(sizes) - 1)
        return _Box(self.subview(self[buffer], starts, sizes[dropped:], steps[dropped:]), order, fits)

    def _access_box(self, op: ir.Operation, box: _Box) -> list[ir.Value]:
        shape = op.operands[0].shape
        ranks = [sorted(box.order).index(axis) for axis in box.order]
        is_turned = ranks != sorted(ranks)
        if op.results:
            tensor = self.to_tensor(box.view)
            if is_turned:
                tensor = self.reshape(tensor, [shape[axis] for axis in box.order])
                tensor = self.trans(tensor, [ranks.index(axis) for axis in range(len(ranks))])
            return [self.reshape(tensor, shape)]
        tensor = self[op.named.value]
        if is_turned:
            tensor = self.trans(self.reshape(tensor, [size for size in shape if size > 1]), ranks)
        return self.op("tle.write", [self.reshape(tensor, box.view.shape), box.view]).results
