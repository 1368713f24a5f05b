"""Turns buffers into tensors: a write makes a new value, which loops and branches hand on."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence
from functools import reduce

from tle_codegen import ir
from tle_codegen.errors import InternalError
from tle_codegen.ir import ops
from tle_codegen.passes.state import StateRewriter

#: The ``arith`` op of each buffer op, for floats, signed integers and unsigned integers.
_ARITHMETIC = {
    "tle.add": ("addf", "addi", "addi"),
    "tle.sub": ("subf", "subi", "subi"),
    "tle.mul": ("mulf", "muli", "muli"),
    "tle.div": ("divf", "divsi", "divui"),
    "tle.max": ("maxnumf", "maxsi", "maxui"),
    "tle.min": ("minnumf", "minsi", "minui"),
}


def buffers_to_values(
    function: ir.Function,
    keep: Callable[[ir.Operation], bool] = lambda alloc: False,
    fresh: Container[ir.Operation] = (),
) -> ir.Function:
    """Runs after ``resolve_buffers``. Undefined contents are ``ub.poison``.

    The allocations that ``keep`` accepts stay buffers, as any must that one thread writes and another uses. The
    ``fresh`` copies need not keep the elements that they leave out.

    Before::

        tt.func @f(%p: tensor<4x!tt.ptr<f32>>) {
          %b = tle.alloc : !tle.buffer<4xf32, UB>
          tle.copy %p, %b {bounded = False}
          tle.add %b, %b, %b {unsigned = False}
          tle.copy %b, %p {bounded = False}
          tt.return
        }

    After::

        tt.func @f(%p: tensor<4x!tt.ptr<f32>>) {
          %undefined = ub.poison : tensor<4xf32>
          %x = tt.load %p : tensor<4xf32>
          %sum = arith.addf %x, %x : tensor<4xf32>
          tt.store %p, %sum
          tt.return
        }
    """
    return _BufferValues(keep, fresh).run(function)


def expand_buffer_ops(function: ir.Function, chosen: Callable[[ir.Operation], bool]) -> ir.Function:
    """Spells the chosen copies and buffer arithmetic with ``tle.to_tensor``, ``tle.write``, loads and stores."""
    return _Expander(chosen).run(function)


class _BufferValues(StateRewriter):
    def __init__(self, keep: Callable[[ir.Operation], bool], fresh: Container[ir.Operation] = ()) -> None:
        super().__init__()
        self.keep, self.fresh = keep, fresh
        #: What was last written to a view, by the contents that this gave its allocation and by the view.
        self.parts: dict[tuple[ir.Value, ir.Value], ir.Value] = {}

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name == "tle.alloc" and not self.keep(op):
            self.contents[op.result] = self.poison(ir.TensorType(op.result.shape, op.result.element))
            return op.results
        if op.regions:
            return self.carry_through(op)
        if not any(map(self._is_converted, op.operands)):
            return super().rewrite(op)
        if op.name == "tle.to_tensor":
            return [self._read(op.operands[0])]
        if op.name == "tle.write":
            self._write(op.operands[1], self[op.operands[0]])
        elif op.name == "tle.copy":
            self._copy(op)
        elif op.name in ops.BUFFER_ARITHMETIC:
            self._write(op.operands[2], self._arithmetic(op))
        elif any(map(self._is_converted, ops.buffers_read(op) + ops.buffers_written(op))):
            raise InternalError(f"{op.name} has no lowering for a buffer that is held as a value", op.location)
        elif op.name != "tle.subview":
            return self.clone(op, self.mapped(value for value in op.operands if not self._is_converted(value))).results
        return op.results

    def _is_converted(self, value: ir.Value) -> bool:
        return ir.root_of(value) in self.contents

    def _read(self, buffer: ir.Value) -> ir.Value:
        if not self._is_converted(buffer):
            return self.to_tensor(self[buffer])
        whole = self.contents[ir.root_of(buffer)]
        if part := self.parts.get((whole, buffer)):
            return part
        if view := buffer.defined_by("tle.subview"):
            return self.reshape(self.extract_slice(whole, *self._window(view)), buffer.shape)
        return whole

    def _write(self, buffer: ir.Value, tensor: ir.Value) -> None:
        root = ir.root_of(buffer)
        if root not in self.contents:
            self.op("tle.write", [tensor, self[buffer]])
            return
        if (view := buffer.defined_by("tle.subview")) and buffer.shape != root.shape:
            offsets, sizes, strides = self._window(view)
            operands = [self.contents[root], self.reshape(tensor, sizes), *offsets]
            part, tensor = tensor, self.value("tle.insert_slice", operands, operands[0].type, strides=strides)
            self.parts[tensor, buffer] = part
        tensor.name = tensor.name or root.name
        self.contents[root] = tensor

    def _window(self, view: ir.Operation) -> tuple[list[ir.Value], tuple[int, ...], tuple[int, ...]]:
        """A view's offsets, sizes and strides, with the dimensions that it drops put back."""
        dropped = (1,) * (len(view.operands[0].shape) - len(view.result.shape))
        return self.mapped(view.operands[1:]), dropped + view.result.shape, dropped + tuple(view.attrs["strides"])

    def _arithmetic(self, op: ir.Operation) -> ir.Value:
        left, right = self._read(op.operands[0]), self._read(op.operands[1])
        element = left.element
        name = _ARITHMETIC[op.name][0 if element.is_float else 2 if op.attrs.get("unsigned") else 1]
        if not element.is_float or element.bits >= 32 or (element.bits == 16 and name != "divf"):
            return self.binary(name, left, right)
        widen, narrow = ("arith.extf", "arith.truncf") if element.bits == 16 else ("tt.fp_to_fp", "tt.fp_to_fp")
        wide = [self.value(widen, [operand], ir.TensorType(left.shape, ir.F32)) for operand in (left, right)]
        rounding = {"rounding": "rtne"} if element.bits == 8 else {}
        return self.value(narrow, [self.binary(name, *wide)], left.type, **rounding)

    def _copy(self, op: ir.Operation) -> None:
        copy = ir.Copy.of(op)
        shape = copy.src.shape
        mask, other = (self[value] if value else None for value in (copy.mask, copy.other))
        box = self._all(self._within(extent, axis, shape) for axis, extent in enumerate(self.mapped(copy.extents)))
        read = self._all([box, mask])
        written = box if other else read
        if ir.is_buffer(copy.src):
            tensor = self._read(copy.src)
            tensor = self.select(mask, tensor, other) if mask and other else tensor
        else:
            optional = [read, other] if mask else [read]
            tensor = self._access(op, "tt.load", [self[copy.src], *optional], ir.TensorType(shape, copy.dst.element))[0]
        if not ir.is_buffer(copy.dst):
            self._access(op, "tt.store", [self[copy.dst], tensor, read])
        elif written and op not in self.fresh and not self._is_undefined(copy.dst):
            self._write(copy.dst, self.select(written, tensor, self._read(copy.dst)))
        else:
            self._write(copy.dst, tensor)

    def _is_undefined(self, buffer: ir.Value) -> bool:
        return self._is_converted(buffer) and bool(self.contents[ir.root_of(buffer)].defined_by("ub.poison"))

    def _access(
        self, copy: ir.Operation, name: str, operands: Sequence[ir.Value | None], *types: ir.Type
    ) -> list[ir.Value]:
        attrs = {key: value for key, value in copy.attrs.items() if key != "bounded"}
        access = self.op(name, filter(None, operands), types, **attrs)
        access.hints = dict(copy.hints)
        return access.results

    def _within(self, extent: ir.Value, axis: int, shape: tuple[int, ...]) -> ir.Value | None:
        size = shape[axis]
        if ir.constant_of(extent) == size:
            return None
        return self.along(self.compare("slt", self.arange(0, size), self.splat(extent, [size])), axis, shape)

    def _all(self, masks: Iterable[ir.Value | None]) -> ir.Value | None:
        present = [mask for mask in masks if mask]
        return reduce(lambda left, right: self.binary("andi", left, right), present) if present else None

    def places_written(self, op: ir.Operation) -> Iterable[ir.Value]:
        return map(ir.root_of, ops.buffers_written(op))


class _Expander(_BufferValues):
    def __init__(self, chosen: Callable[[ir.Operation], bool]) -> None:
        super().__init__(keep=lambda alloc: True)
        self.chosen = chosen

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name == "tle.copy" and self.chosen(op):
            self._copy(op)
        elif op.name in ops.BUFFER_ARITHMETIC and self.chosen(op):
            self._write(op.operands[2], self._arithmetic(op))
        else:
            return self.clone(op).results
        return []
