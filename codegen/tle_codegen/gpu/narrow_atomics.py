"""Atomics on 8 and 16 bits. Of those, a GPU has only the addition of floats and the comparing swap of 16 bits."""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir

_UPDATES = {
    "and": "andi", "or": "ori", "xor": "xori", "add": "addi", "max": "maxsi", "min": "minsi", "umax": "maxui",
    "umin": "minui",
}  # fmt: skip
_WORD_BYTES = 4


def widen_atomics(function: ir.Function) -> ir.Function:
    """Each becomes a loop that swaps the aligned words around its elements, until every swap has succeeded."""
    return _Widener().run(function) if any(map(_is_narrow, function.walk())) else function


def _is_narrow(op: ir.Operation) -> bool:
    if op.name == "tt.atomic_rmw":
        return op.result.element.bits < 32 and op.attrs["kind"] != "fadd"
    return op.name == "tt.atomic_cas" and op.result.element.bits == 8


class _Widener(ir.Rewriter):
    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if not _is_narrow(op):
            return super().rewrite(op)
        shape, element = op.result.shape, op.result.element
        narrow = ir.I8 if element.bits == 8 else ir.I16
        address = self.value("tt.ptr_to_int", [self[op.named.pointers]], ir.shaped(shape, ir.I64))
        word = self.binary("andi", address, -_WORD_BYTES)
        shift = self.binary("muli", self.binary("andi", self.int_cast(address, ir.I32), _WORD_BYTES - 1), 8)
        value = self._as(self[op.named.value], narrow)

        def field_of(words: ir.Value) -> ir.Value:
            return self.int_cast(self.binary("shrui", words, shift), narrow)

        def attempt(pending: ir.Value, seen: ir.Value) -> list[ir.Value]:
            old = field_of(seen)
            change = self.int_cast(self.binary("xori", old, self._updated(op, old, value)), ir.I32, signed=False)
            new = self.select(pending, self.binary("xori", seen, self.binary("shli", change, shift)), seen)
            # The swap has no mask, so an element that is off or done swaps a value for itself at another's address.
            valid = self._largest(self.select(pending, word, self.constant(0, word.type)))
            places = self.select(pending, word, self.splat(valid, shape))
            pointers = self.value("tt.int_to_ptr", [places], ir.shaped(shape, ir.PointerType(ir.I32)))
            order = {name: op.attrs[name] for name in ("sem", "scope")}
            found = self.value("tt.atomic_cas", [pointers, seen, new], seen.type, **order)
            has_failed = self.binary("andi", pending, self.compare("ne", found, seen))
            return [has_failed, self.select(has_failed, found, seen)]

        mask = op.named.mask if op.name == "tt.atomic_rmw" else None
        initial = [self[mask] if mask else self.constant(1, ir.shaped(shape, ir.I1)), self.constant(0, shift.type)]
        types = [each.type for each in initial]
        with self.inside(ir.Block(types)) as test:
            is_pending = self._largest(self.int_cast(test.args[0], ir.I32, signed=False))
            self.op("scf.condition", [self.compare("ne", is_pending, 0), *test.args])
        _, replaced = self.op("scf.while", initial, types, [test, self.region(types, attempt)]).results
        return [self._as(field_of(replaced), element)]

    def _updated(self, op: ir.Operation, old: ir.Value, value: ir.Value) -> ir.Value:
        if op.name == "tt.atomic_cas":
            return self.select(self.compare("eq", old, self[op.named.expected]), value, old)
        return self.binary(_UPDATES[op.attrs["kind"]], old, value) if op.attrs["kind"] in _UPDATES else value

    def _as(self, value: ir.Value, element: ir.ElementType) -> ir.Value:
        return value if value.element == element else self.value("tt.bitcast", [value], ir.shaped(value.shape, element))

    def _largest(self, tensor: ir.Value) -> ir.Value:
        element = tensor.element
        while tensor.shape:
            combiner = self.region([element, element], lambda left, right: [self.binary("maxui", left, right)])
            tensor = self.op("tt.reduce", [tensor], [ir.shaped(tensor.shape[1:], element)], [combiner], axis=0).result
        return tensor
