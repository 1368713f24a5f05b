"""The grammar of operations, regions and blocks."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field

from .attributes import AttributeReader
from .model import Block, FunctionType, Op, Region, Type, Value

_VALUE_NAME = re.compile(r"%[\w.$-]+(?:#\d+)?")
_BLOCK_NAME = re.compile(r"\^[\w.$-]+")
_MAX_KNOWN_SIGNATURE = 1024


@dataclass
class _Scope:
    """The names of one region. A block may use a value that a later block defines."""

    values: dict[str, Value] = field(default_factory=dict)
    blocks: dict[str, Block] = field(default_factory=lambda: defaultdict(Block))
    early_uses: list[tuple[Op, int]] = field(default_factory=list)


class OperationReader(AttributeReader):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._scopes = [_Scope()]
        self._line, self._line_position = 1, 0
        self._signatures: dict[str, FunctionType] = {}

    def module(self) -> Op:
        self.skip_alias_definitions()
        module = self._op()
        self.skip_alias_definitions()
        if not self.at_end():
            raise self.error("expected one top-level op")
        for op, index in self._scopes[0].early_uses:
            raise self.error(f"{op.operands[index].name}, used on line {op.text_line}, is never defined")
        return module

    def _op(self) -> Op:
        self._line += self.text.count("\n", self._line_position, self.position)
        self._line_position = self.position
        result_groups = self.separated("", self._result_names, "=") if self.at("%") else []
        if not self.at('"'):
            raise self.error("expected an op in generic form")
        op = Op(self.string(), self._line)
        operand_names = self.separated("(", self._value_name, ")")
        if self.at("["):
            op.successors = self.separated("[", self._block_reference, "]")
        if self.accept("<"):
            op.attributes = self.dictionary()
            self.expect(">")
        if self.at("("):
            op.regions = self.separated("(", self._region, ")")
        if self.at("{"):
            op.attributes.update(self.dictionary())
        self.expect(":")
        signature = self._signature()
        op.location = self.trailing_location()

        result_names = [name for group in result_groups for name in group]
        if (len(operand_names), len(result_names)) != (len(signature.inputs), len(signature.results)):
            raise self.error(f"the type of {op.name} does not fit its operands and results")
        for name, type_ in zip(operand_names, signature.inputs):
            self._add_operand(op, name, type_)
        op.results = [
            self._define(Value(name, type_, op, op.location)) for name, type_ in zip(result_names, signature.results)
        ]
        return op

    def _signature(self) -> FunctionType:
        """Most ops repeat the type of an earlier one, which then need not be read again."""
        start, end = self.position, self.text.find(" loc(", self.position, self.position + _MAX_KNOWN_SIGNATURE)
        spelling = self.text[start:end] if end >= 0 else ""
        if known := self._signatures.get(spelling):
            self.move_to(end)
            return known
        signature = self.function_type()
        if self.position == end + 1:
            self._signatures[spelling] = signature
        return signature

    def _value_name(self) -> str:
        return self.expect_pattern(_VALUE_NAME, "a value")

    def _result_names(self) -> list[str]:
        name = self._value_name()
        return [f"{name}#{index}" for index in range(self.integer())] if self.accept(":") else [name]

    def _define(self, value: Value) -> Value:
        self._scopes[-1].values[value.name] = value
        return value

    def _add_operand(self, op: Op, name: str, type_: Type) -> None:
        for scope in reversed(self._scopes):
            if name in scope.values:
                op.operands.append(scope.values[name])
                return
        self._scopes[-1].early_uses.append((op, len(op.operands)))
        op.operands.append(Value(name, type_))

    def _region(self) -> Region:
        self.expect("{")
        self._scopes.append(_Scope())
        region = Region()
        while not self.accept("}"):
            if self.at("^"):
                region.blocks.append(self._block_header())
                continue
            if not region.blocks:
                region.blocks.append(Block())
            region.blocks[-1].ops.append(self._op())
        scope = self._scopes.pop()
        for op, index in scope.early_uses:
            if value := scope.values.get(op.operands[index].name):
                op.operands[index] = value
            else:
                self._scopes[-1].early_uses.append((op, index))
        return region

    def _block_reference(self) -> Block:
        return self._scopes[-1].blocks[self.expect_pattern(_BLOCK_NAME, "a block")]

    def _block_header(self) -> Block:
        block = self._block_reference()
        if self.at("("):
            block.arguments = self.separated("(", self._block_argument, ")")
        self.expect(":")
        return block

    def _block_argument(self) -> Value:
        name = self._value_name()
        self.expect(":")
        return self._define(Value(name, self.type(), location=self.trailing_location()))


def parse(text: str) -> Op:
    """The one top-level op of `text`, usually a `builtin.module`."""
    return OperationReader(text).module()
