"""The custom syntax in which Triton prints TTIR.

Triton's own parser takes only the text of its own version, and reports faults on stderr. The syntax is regular enough
to be read without knowing each op: a line holds values, keywords and attributes, and then types.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from tle_codegen import mlir_text
from tle_codegen.mlir_text.operations import OperationReader
from tle_codegen.mlir_text.scanner import IDENTIFIER

_PUNCTUATION = re.compile(r"[(),\[\]*=]")
_OPENS_REGION = re.compile(r"\{[ \t]*(?://[^\n]*)?\r?\n")
_RESULT_MARKER = re.compile(r"->|to\b")
_UNTYPED = mlir_text.DialectType("untyped", "")


@dataclass(eq=False)
class CustomOp(mlir_text.Op):
    """An op whose values have no types yet: ``types`` are those printed before ``->`` or ``to``, the rest after."""

    words: list[str] = field(default_factory=list)
    types: list[mlir_text.Type] = field(default_factory=list)
    result_types: list[mlir_text.Type] = field(default_factory=list)
    #: For each successor, where its arguments start among the operands.
    successor_starts: list[int] = field(default_factory=list)


def parse(text: str) -> mlir_text.Op:
    """Ops in generic form become plain ops, and all others a :class:`CustomOp`."""
    return _CustomReader(text).module()


class _CustomReader(OperationReader):
    def _op(self) -> mlir_text.Op:
        start = self.position
        groups = self.separated("", self._result_names, "=") if self.at("%") else []
        if self.at('"'):
            self.move_to(start)
            return super()._op()
        op = CustomOp(self.expect_pattern(IDENTIFIER, "an op"), text_line=0)
        arguments = self._function_header(op) if op.name == "tt.func" else []
        if op.name == "arith.constant":
            self._constant(op)
        self._rest_of_line(op, arguments)
        if arguments and op.regions:
            op.body.arguments = arguments
        names = [name for group in groups for name in group]
        op.results = [self._define(mlir_text.Value(name, _UNTYPED, op, op.location)) for name in names]
        return op

    def _function_header(self, op: CustomOp) -> list[mlir_text.Value]:
        def argument() -> mlir_text.Value:
            name = self._value_name()
            self.expect(":")
            type = self.type()
            if self.at("{"):
                self.dictionary()
            return self._define(mlir_text.Value(name, type, location=self.trailing_location()))

        op.attributes["sym_visibility"] = "public" if self.at("@") else self.name()
        op.attributes["sym_name"] = self.attribute().name
        return self.separated("(", argument, ")")

    def _constant(self, op: CustomOp) -> None:
        start = self.position
        op.attributes["value"] = value = self.attribute()
        if isinstance(value, bool):
            op.types.append(mlir_text.ScalarType("i1"))
        else:
            self.move_to(self.text.index(":", start))  # The type was read with the number, and dropped.

    def _at_end_of_op(self) -> bool:
        starts_line = not self.text[self.text.rfind("\n", 0, self.position) + 1 : self.position].strip()
        return starts_line or self.at_end() or self.at("}")

    def _rest_of_line(self, op: CustomOp, arguments: list[mlir_text.Value]) -> None:
        types: list[mlir_text.Type] | None = None
        while not self._at_end_of_op():
            if self.at("%"):
                self._value(op, arguments)
            elif self.at("^"):
                op.successors.append(self._block_reference())
                op.successor_starts.append(len(op.operands))
            elif _OPENS_REGION.match(self.text, self.position):
                op.regions.append(self._region())
                op.regions[-1].blocks = op.regions[-1].blocks or [mlir_text.Block()]
                types = None
            elif self.at("{"):
                op.attributes.update(self.dictionary())
            elif self.at("loc("):
                op.location = self.trailing_location()
            elif self.accept(":"):
                types = op.types
            elif (types is not None or self.at("->")) and self.accept_pattern(_RESULT_MARKER):
                types = op.result_types
            elif self.at("<"):
                self.bracketed_text()
            elif not self.accept_pattern(_PUNCTUATION):
                self._word_or_type(op, types)

    def _value(self, op: CustomOp, arguments: list[mlir_text.Value]) -> None:
        name = self._value_name()
        if self.accept("="):
            arguments.append(self._define(mlir_text.Value(name, _UNTYPED)))
        else:
            self._add_operand(op, name, _UNTYPED)

    def _word_or_type(self, op: CustomOp, types: list[mlir_text.Type] | None) -> None:
        if types is not None:
            types.append(self.type())
        elif word := self.accept_pattern(IDENTIFIER):
            op.words.append(word)
        elif isinstance(attribute := self.attribute(), mlir_text.Symbol):
            op.attributes["callee"] = attribute
