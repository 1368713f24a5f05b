"""Turns accesses through tensors of pointers into copies of strided boxes, of rows, or of single elements."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

from tle_codegen import ir
from tle_codegen.analysis.pointers import Access, ElementBuilder, Irregular, PointerAnalysis
from tle_codegen.analysis.pointers.shortcuts import ShortcutAnalysis
from tle_codegen.analysis.pointers.sources import stored_type
from tle_codegen.linalg.boxes import ActiveBox, active_box
from tle_codegen.linalg.element_loops import ElementRewriter, Index
from tle_codegen.linalg.profile import Profile
from tle_codegen.linalg.text import row_major

_BOX_OPS = {"read": "memory.read_box", "write": "memory.write_box", "atomic": "memory.update_box"}


def lower_accesses(function: ir.Function, profile: Profile) -> ir.Function:
    return AccessLowering(function, profile).run(function)


@dataclass
class _Transfer:
    """One access, and the buffer or tensor on the other side of it."""

    access: Access
    #: ``read``, ``write`` or ``atomic``.
    role: str
    local: ir.Value
    #: The size of each axis, up to which elements take part.
    extents: Sequence[ir.Value]
    #: What the elements of ``local`` get that the mask turns off, if they are to be written.
    padding: ir.Value | None = None


class AccessLowering(ElementRewriter):
    def __init__(self, function: ir.Function, profile: Profile) -> None:
        super().__init__()
        self.profile = profile
        self.analysis = PointerAnalysis(function)
        self.shortcuts = ShortcutAnalysis(function)
        self.used = function.users()

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        access = self.analysis.access(op)
        if access is None:
            return super().rewrite(op)
        if op.name == "tle.copy":
            self._copy(access, ir.Copy.of(op))
        elif not access.pointers.shape:
            return self._single(access, self._elements(), [])
        elif op.name == "tt.load":
            return [self._load(access)]
        elif op.name == "tt.store":
            self._transfer(_Transfer(access, "write", self.to_stored(self[op.operands[1]]), self._whole(access)))
        else:
            return self._atomic(access)
        return []

    def _load(self, access: Access) -> ir.Value:
        op, result = access.op, access.op.result
        scratch = self.scratch(result)
        other = op.operands[2] if len(op.operands) > 2 else None
        padding = None if other is None else self._uniform(other)
        # Kernels written for GPUs rely on the zeros that those give without `other`.
        filler = (padding or self.constant(0, scratch.element)) if access.conditions else None
        self._transfer(_Transfer(access, "read", scratch, self._whole(access), filler))
        loaded = self.freeze(scratch, result.element)
        return self.select(self[op.operands[1]], loaded, self[other]) if other and not padding else loaded

    def _copy(self, access: Access, copy: ir.Copy) -> None:
        extents = self.mapped(copy.extents) or self._whole(access)
        if ir.is_buffer(copy.src):
            self._transfer(_Transfer(access, "write", self[copy.src], extents))
            return
        buffer = self[copy.dst]
        padding = self._uniform(copy.other) if copy.other and access.conditions else None
        if copy.other and access.conditions and not padding:
            staged = self.value("tle.alloc", [], buffer.type)
            self.op("tle.write", [self[copy.other], staged])
            self.copy(ir.Copy(staged, buffer, tuple(self.mapped(copy.extents))))
        self._transfer(_Transfer(access, "read", buffer, extents, padding))

    def _atomic(self, access: Access) -> list[ir.Value]:
        op = access.op
        wanted = [result for result in op.results if result in self.used]
        if op.name == "tt.atomic_rmw" and not wanted and self.profile.updates_boxes(access):
            self._transfer(_Transfer(access, "atomic", self[op.operands[1]], self._whole(access)))
        else:
            scratches = [self.scratch(result) for result in wanted]

            def visit(index: Index) -> None:
                for scratch, old in zip(scratches, self._single(access, self._elements(), index)):
                    self.set(scratch, index, old)

            self.loops("atomic", self._origin(access), dict(enumerate(self._whole(access))), visit)
            if wanted:
                return [self.freeze(scratches[0], wanted[0].element)]
        return [self.poison(result.type) for result in op.results]

    def _single(self, access: Access, elements: ElementBuilder, index: Index) -> list[ir.Value]:
        """One element of a load, a store or an atomic."""
        op = access.op
        count = {"tt.load": 0, "tt.atomic_load": 0, "tt.atomic_cas": 2}.get(op.name, 1)
        types = [stored_type(result.element) for result in op.results]
        pointer = elements.element_at(access.pointers, index)
        values = [self.to_stored(elements.element_at(value, index)) for value in op.operands[1 : 1 + count]]

        def touch() -> list[ir.Value]:
            return self.op(op.name.replace("tt.", "memory."), [pointer, *values], types, **op.attrs).results

        def skip() -> list[ir.Value]:
            if op.name == "tt.load" and len(op.operands) > 2:
                return [self.to_stored(self[op.operands[2]])]
            return [self.constant(0, type) for type in types]

        results = (
            self.if_(elements.element_at(access.mask, index), touch, skip)
            if access.mask and access.conditions
            else touch()
        )
        return [self.from_stored(value, result.element) for value, result in zip(results, op.results)]

    def _transfer(self, transfer: _Transfer) -> None:
        may_branch = self.profile.checks_wraparound or transfer.access.op.name == "tt.load"
        shortcut = self.shortcuts.shortcut(transfer.access) if may_branch else None
        applies = shortcut and self.all_of([test for kink in shortcut.kinks for test in kink.avoided(self._elements())])
        if shortcut and applies:
            self.if_(
                applies, lambda: self._move(replace(transfer, access=shortcut.access)), lambda: self._move(transfer)
            )
        else:
            self._move(transfer)

    def _move(self, transfer: _Transfer) -> None:
        access = transfer.access
        if transfer.padding and access.looped and not (access.box_axes and self.profile.pads_by_row):
            self.fill(transfer.local, transfer.padding, transfer.extents)
            transfer = replace(transfer, padding=None)
        if access.looped and not access.box_axes:
            self._move_elements(transfer, self._origin(access), range(len(transfer.extents)))
        else:
            uppers = {axis: transfer.extents[axis] for axis in sorted(access.looped)}
            self.loops(transfer.role, self._origin(access), uppers, lambda row: self._move_row(transfer, row))

    def _move_row(self, transfer: _Transfer, row: Index) -> None:
        access, elements = transfer.access, self._elements()
        whole = [self.constant(1) if axis in access.looped else extent for axis, extent in enumerate(transfer.extents)]
        box = active_box(elements, access, row, whole)
        premise = self.all_of(box.premises) if self.profile.checks_wraparound else None
        guard = self.all_of([*box.guards, *([premise] if premise else [])])
        if guard and not access.looped:
            # An empty copy is cheaper for the compilers after us than a branch around one.
            box.sizes[0], guard = self.select(guard, box.sizes[0], self.constant(0)), None
        if padding := transfer.padding:
            gaps = [self.compare("slt", size, most) for size, most in zip(box.sizes, whole) if size is not most]
            gaps += [self.binary("xori", guard, 1)] if guard else []
            if gaps:
                self.when(
                    reduce(partial(self.binary, "ori"), gaps), lambda: self.fill(transfer.local, padding, whole, row)
                )
        if premise:
            inner = [axis for axis in range(len(row)) if axis not in access.looped]
            self.when(self.binary("xori", premise, 1), lambda: self._move_elements(transfer, row, inner))
        self.when(guard, lambda: self._move_box(transfer, elements, box))

    def _move_box(self, transfer: _Transfer, elements: ElementBuilder, box: ActiveBox) -> None:
        access, natural = transfer.access, row_major(transfer.local.shape)
        strides = [
            elements.stride(stride if axis in access.box_axes and not isinstance(stride, Irregular) else natural[axis])
            for axis, stride in enumerate(access.strides)
        ]
        # Counting from the first element that is on makes it harmless for those before it to wrap around.
        first = elements.element_at(access.pointers, box.starts)
        operands = [first, transfer.local, *box.starts, *box.sizes, *strides]
        self.op(_BOX_OPS[transfer.role], operands, **access.op.attrs).hints = dict(access.op.hints)

    def _move_elements(self, transfer: _Transfer, row: Index, axes: Iterable[int]) -> None:
        """The general path."""
        access, local = transfer.access, transfer.local

        def move(index: Index) -> None:
            pointer = self._elements().element_at(access.pointers, index)
            if transfer.role == "read":
                self.set(local, index, self.value("memory.load", [pointer], local.element))
                return
            value = self.get(local, index) if ir.is_buffer(local) else self.element(local, index)
            if transfer.role == "write":
                self.op("memory.store", [pointer, value])
            else:
                self.value("memory.atomic_rmw", [pointer, value], local.element, **access.op.attrs)

        def visit(index: Index) -> None:
            on = self._elements().element_at(access.mask, index) if access.mask and access.conditions else None
            self.when(on, lambda: move(index))

        self.loops(transfer.role, row, {axis: transfer.extents[axis] for axis in axes}, visit)

    def _elements(self) -> ElementBuilder:
        return ElementBuilder(self, self.__getitem__)

    def _whole(self, access: Access) -> list[ir.Value]:
        return [self.constant(size) for size in access.pointers.shape]

    def _origin(self, access: Access) -> Index:
        return [self.constant(0)] * len(access.pointers.shape)

    def _uniform(self, tensor: ir.Value) -> ir.Value | None:
        """The scalar in every element of a tensor, as memory holds it."""
        return None if self.analysis.strides.uniform(tensor) is None else self.to_stored(self._first_element(tensor))

    def _first_element(self, tensor: ir.Value) -> ir.Value:
        if cast := tensor.defined_by("arith.extf", "arith.truncf", "arith.sitofp"):
            return self.value(cast.name, [self._first_element(cast.operands[0])], tensor.element, **cast.attrs)
        return self._elements().element_at(tensor, [self.constant(0)] * len(tensor.shape))
