"""Sorts rows with the vector unit's merge sort, which takes floats of 16 and 32 bits."""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.ascend.lowering.reductions import gather

SORT = "triton_sort"
#: The unit sorts runs of this length, and the vendor's routine writes past a row that is no multiple of it.
_RUN = 32
#: Signed integers of this many bits, taken from ``_KEY_BASE``, are the bits of normal floats in the reverse order.
_KEY_BITS, _KEY_BASE = 30, 1 << 30


def lower_sorts(function: ir.Function) -> ir.Function:
    return _Sorts().run(function)


class _Sorts(ir.Rewriter):
    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name != "tle.sort":
            return super().rewrite(op)
        rows, descending, signed = self[op.operands[0]], op.attrs["descending"], not op.attrs["unsigned"]
        element = rows.element
        assert isinstance(element, ir.ScalarType)
        if element in (ir.F16, ir.F32):
            return [self._sort(rows, descending)]
        if element.is_float:
            return [self._cast("truncf", self._sort(self._cast("extf", rows, ir.F32), descending), element)]
        if element.bits < 32:
            floats = self._cast("sitofp", self.int_cast(rows, ir.I32, signed), ir.F32)
            return [self.int_cast(self._cast("fptosi", self._sort(floats, descending), ir.I32), element)]
        return [self._sort_wide_integers(rows, descending, signed)]

    def _cast(self, name: str, value: ir.Value, element: ir.ScalarType) -> ir.Value:
        return self.value(name if "." in name else f"arith.{name}", [value], ir.shaped(value.shape, element))

    def _sort(self, rows: ir.Value, descending: bool) -> ir.Value:
        *batch, length = rows.shape
        origin, padded = [self.constant(0)] * len(rows.shape), rows
        if length % _RUN:
            last = float("-inf" if descending else "inf")
            filler = self.constant(last, ir.TensorType((*batch, length + -length % _RUN), rows.element))
            padded = self.value("tle.insert_slice", [filler, rows, *origin], filler.type, strides=(1,) * len(origin))
        operands = [padded, self.constant(len(batch), ir.I64), self.constant(descending, ir.I1)]
        ordered = self.value("ascend.call", operands, padded.type, callee=SORT)
        return self.extract_slice(ordered, origin, rows.shape) if length % _RUN else ordered

    def _sort_wide_integers(self, rows: ir.Value, descending: bool, signed: bool) -> ir.Value:
        """A radix sort, from the lowest digit. Each key holds a digit and the position, so ties keep their order."""
        shape, is_long = rows.shape, rows.element == ir.I64
        words = [self.int_cast(rows, ir.I32)]
        words += [self.int_cast(self.binary("shrsi", rows, 32), ir.I32)] if is_long else []
        position_bits = (shape[-1] - 1).bit_length()
        digit_bits = _KEY_BITS - position_bits
        for word in range(len(words)):
            for low in range(0, 32, digit_bits):
                high = min(low + digit_bits, 32)
                is_signed = signed and high == 32 and word == len(words) - 1
                digits = self.binary("addi", self.binary("shli", words[word], 32 - high), 0 if is_signed else 1 << 31)
                digits = self.binary("shrsi", digits, 32 - high + low)
                order = self._stable_order(self.binary("muli", digits, -1 if descending else 1), position_bits)
                words = [gather(self, each, order) for each in words]
        if not is_long:
            return words[0]
        upper = self.binary("shli", self.int_cast(words[1], ir.I64), 32)
        return self.binary("addi", upper, self.int_cast(words[0], ir.I64, signed=False))

    def _stable_order(self, digits: ir.Value, position_bits: int) -> ir.Value:
        """It uses no bitwise op, for each constant of one takes a tile of UB."""
        positions = self.along(self.arange(0, digits.shape[-1]), len(digits.shape) - 1, digits.shape)

        def reversed_(keys: ir.Value) -> ir.Value:
            return self.binary("addi", self.binary("muli", keys, -1), _KEY_BASE)

        keys = reversed_(self.binary("addi", self.binary("shli", digits, position_bits), positions))
        ordered = self._sort(self._cast("tt.bitcast", keys, ir.F32), descending=True)  # which takes less memory
        keys = reversed_(self._cast("tt.bitcast", ordered, ir.I32))
        return self.binary("subi", keys, self.binary("shli", self.binary("shrsi", keys, position_bits), position_bits))
