"""Code that each thread runs on its own registers, in the middle of Triton's code for whole tensors.

Triton compiles scalar ops for each thread apart, so scalars that start from the thread's number may differ between
threads. A tensor is unpacked into such scalars by giving it a layout and casting it to the LLVM struct that Triton
will itself turn it into. The two casts then cancel.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tle_codegen import ir
from tle_codegen.gpu import ttir
from tle_codegen.gpu.bridge import Bridge, encoded, foreign
from tle_codegen.gpu.hopper.layouts import Layout, Position

CAST = "builtin.unrealized_conversion_cast"
#: The attribute in which a cast keeps the type of Triton's that it was made for.
CAST_TYPE = "tle.type"
#: A branch that is never taken, across which ptxas moves no instruction.
NO_REORDERING = "{ .reg .pred p; .reg .b32 n; stay: mov.u32 n, %nctaid.x; setp.eq.u32 p, n, 0; @p bra.uni stay; }"
_CONSTRAINTS = {1: "b", 16: "h", 32: "r", 64: "l"}
_INTEGERS = {type.bits: type for type in (ir.I8, ir.I16, ir.I32, ir.I64)}


@dataclass(frozen=True)
class Integer:
    """An integer that is never negative, with operators that emit code. Formulas then serve ``int`` as well."""

    builder: ir.Builder
    value: ir.Value

    def _apply(self, name: str, other: Integer | int) -> Integer:
        operand = other.value if isinstance(other, Integer) else other
        return Integer(self.builder, self.builder.binary(name, self.value, operand))

    def __add__(self, other: Integer | int) -> Integer:
        return self if other == 0 else self._apply("addi", other)

    def __mul__(self, other: Integer | int) -> Integer:
        return self._apply("muli", other)

    def __xor__(self, other: Integer | int) -> Integer:
        return self._apply("xori", other)

    def __floordiv__(self, other: int) -> Integer:
        return self._apply("divui", other)

    def __mod__(self, other: int) -> Integer:
        return self._apply("remui", other)

    __radd__ = __add__


class PtxBuilder(Bridge):
    """``threads`` is the number of threads that run a program, or each of its roles."""

    #: LLVM's name for the threads of one program.
    program_scope = "block"

    def integer(self, value: ir.Value | int) -> Integer:
        return Integer(self, self.constant(value) if isinstance(value, int) else value)

    def thread(self) -> Integer:
        (number,) = self.ptx("mov.u32 $0, %tid.x;", outputs=[ir.I32], pure=True)
        return self.integer(number) % self.threads

    def origin(self, layout: Layout) -> list[Integer]:
        """Where this thread's first register lies."""
        thread, origin = self.thread(), [self.integer(0)] * len(layout.shape)
        for bit, steps in enumerate(layout.threads):
            for axis, step in enumerate(steps):
                if step:
                    origin[axis] += thread // (1 << bit) % 2 * step
        return origin

    def ptx(
        self,
        code: str,
        inputs: Sequence[ir.Value] = (),
        outputs: Sequence[ir.Type] = (),
        updated: Sequence[ir.Value] = (),
        when: ir.Value | None = None,
        pure: bool = False,
    ) -> list[ir.Value]:
        """Inline assembly. ``$n`` counts the outputs, the values that are updated in place, and then the inputs."""
        results = [*outputs, *(value.type for value in updated)]
        if when is not None:
            code, inputs = f"@${len(results) + len(inputs)} {code}", [*inputs, when]
        constraints = [f"={_constraint(type)}" for type in results] + [_constraint(value.type) for value in inputs]
        constraints += [str(len(outputs) + index) for index in range(len(updated))] + ["~{memory}"] * (not pure)
        operands, joined = [*inputs, *updated], ",".join(constraints)
        if not results:
            self.op("llvm.inline_asm", operands, asm_string=code, constraints=joined, has_side_effects=ttir.UNIT)
            return []
        return self.op(
            "tt.elementwise_inline_asm", operands, results, asm=code, constraints=joined, pure=pure, pack=1
        ).results

    def both(self, *conditions: ir.Value | None) -> ir.Value | None:
        """The conjunction of the conditions that are given."""
        result = None
        for condition in filter(None, conditions):
            result = self.binary("andi", result, condition) if result else condition
        return result

    def within(self, layout: Layout, origin: Sequence[Integer], offset: Position, shape: Position) -> ir.Value | None:
        """Whether a register is no padding; ``None`` if that holds for every thread."""
        doubtful = [axis for axis, size in enumerate(shape) if offset[axis] + layout.reach(axis) >= size]
        return self.both(*(self.compare("ult", origin[axis].value, shape[axis] - offset[axis]) for axis in doubtful))

    def cast(self, value: ir.Value, type: ir.Type) -> ir.Value:
        """Between a type of Triton's and the LLVM struct that Triton will make of it."""
        tritons = value.type if str(type).startswith("!llvm") else type
        return self.value(CAST, [value], type, **{CAST_TYPE: ttir.Raw(tritons)})

    def as_register(self, value: ir.Value) -> ir.Value:
        """The same bits, in a type that LLVM has."""
        type = ir.shaped(value.shape, _register_type(value.element))
        name = "tt.ptr_to_int" if isinstance(value.element, ir.PointerType) else "tt.bitcast"
        return value if value.type == type else self.value(name, [value], type)

    def hidden(self, number: Integer) -> Integer:
        """The same number, which LLVM cannot see through."""
        return self.integer(self.ptx("mov.u32 $0, $1;", [number.value], [ir.I32], pure=True)[0])

    def divergent_zero(self) -> ir.Value:
        """A zero that ptxas cannot prove to be the same in all threads."""
        code = "{ .reg .pred p; .reg .b32 n; mov.u32 n, %nctaid.y; setp.eq.u32 p, n, 0; selp.b32 $0, $1, 0, p; }"
        return self.ptx(code, [self.thread().value], [ir.I32], pure=True)[0]

    def unpack(self, tensor: ir.Value, layout: Layout) -> list[ir.Value]:
        """This thread's registers of a tensor. Those of 8-bit floats and of pointers are integers."""
        tensor, element = self.as_register(tensor), _register_type(tensor.element)
        struct = self.cast(self.enter(tensor, layout.encoding), _struct(element, layout))
        count = len(layout.offsets)
        return [self.value("llvm.extractvalue", [struct], element, position=position(index)) for index in range(count)]

    def pack(self, registers: Mapping[int, ir.Value], layout: Layout, type: ir.Type) -> ir.Value:
        """The inverse of :meth:`unpack`. Registers of padding may be missing."""
        shape, element = ir.shape_of(type), _register_type(ir.element_of(type))
        struct = self.value("llvm.mlir.undef", [], _struct(element, layout))
        for index, register in registers.items():
            struct = self.value("llvm.insertvalue", [struct, register], struct.type, position=position(index))
        tensor = self.cast(struct, encoded(layout.shape, element, layout.encoding))
        tensor = self.anchor(tensor, layout.shape, element, layout.alias or layout.encoding)
        tensor = self.leave(tensor, ir.shaped(shape, element))
        name = "tt.int_to_ptr" if isinstance(ir.element_of(type), ir.PointerType) else "tt.bitcast"
        return tensor if tensor.type == type else self.value(name, [tensor], type)

    def words(self, elements: Sequence[ir.Value]) -> list[ir.Value]:
        """Adjacent elements as the integers that one memory or matrix instruction takes."""
        element = elements[0].element
        word = word_type(element, len(elements))
        count = word.bits // element.bits
        words = []
        for start in range(0, len(elements), count):
            vector = self.value("llvm.mlir.undef", [], foreign(f"vector<{count}x{element}>"))
            for index, part in enumerate(elements[start : start + count]):
                vector = self.value("llvm.insertelement", [vector, part, self.constant(index)], vector.type)
            words.append(self.value("llvm.bitcast", [vector], word))
        return words

    def elements(self, words: Sequence[ir.Value], element: ir.ElementType) -> list[ir.Value]:
        """The inverse of :meth:`words`."""
        element, count = _register_type(element), words[0].element.bits // element.bits
        vectors = [self.value("llvm.bitcast", [word], foreign(f"vector<{count}x{element}>")) for word in words]
        indices = [self.constant(index) for index in range(count)]
        return [self.value("llvm.extractelement", [vector, index], element) for vector in vectors for index in indices]


def word_type(element: ir.ElementType, count: int) -> ir.ScalarType:
    return _INTEGERS[min(max(element.bits, 32), element.bits * count)]


def operand_list(first: int, count: int) -> str:
    return "{" + ", ".join(f"${first + index}" for index in range(count)) + "}"


def position(index: int) -> ttir.Raw:
    return ttir.Raw(f"array<i64: {index}>")


def _constraint(type: ir.Type) -> str:
    return "f" if type == ir.F32 else _CONSTRAINTS[ir.element_of(type).bits]


def _register_type(element: ir.ElementType) -> ir.ScalarType:
    return _INTEGERS[element.bits] if isinstance(element, ir.PointerType) or element.bits == 8 else element


def _struct(element: ir.ScalarType, layout: Layout) -> ir.Type:
    return foreign(f"!llvm.struct<({', '.join([str(element)] * len(layout.offsets))})>")
