"""Reads the text that ``print_function`` writes."""

from __future__ import annotations

import ast
import re
from typing import Any

from tle_codegen.errors import CompileError
from tle_codegen.ir import types
from tle_codegen.ir.core import Block, Function, Operation, Value
from tle_codegen.location import Location

# These patterns match outlines, in which strings and all that is inside brackets are underscores.
_HEADER = re.compile(r"tt\.func @(?P<name>\S+)\((?P<args>_*)\) \{")
_REGION = re.compile(r"(?:\((?P<args>_*)\) )?\{")
_OP = re.compile(
    r"(?:(?P<results>%.*?) = )?(?P<name>\w[\w.]*)(?P<operands> %[^{:]*?)?(?: \{(?P<attrs>_*)\})?"
    r"(?: hints\{(?P<hints>_*)\})?(?: : (?P<types>.*?))?(?: +// (?P<file>.*):(?P<line>\d+))?"
)
_TYPE = re.compile(r"(?P<type>.*?)(?: \{(?P<facts>_*)\})?")
_STRING = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")


class _Verbatim(str):
    """An attribute that is no Python literal, such as a layout. It prints as it was read."""

    __repr__ = str.__str__


def parse_function(text: str) -> Function:
    """Nothing is verified. Of a location, the text has only the file's name and the line."""
    parser = _Parser(text)
    try:
        header = _match(_HEADER, parser.take())
        return Function(header["name"], parser.block(header["args"]), Location("<ir>", 1))
    except (ValueError, LookupError) as error:
        raise CompileError(f"cannot parse TLE IR: {error!r}", Location("<ir>", parser.position)) from None


class _Parser:
    def __init__(self, text: str) -> None:
        self.lines = [line.strip() for line in text.strip().split("\n")]
        self.position = 0
        self.values: dict[str, Value] = {}

    def take(self) -> str:
        self.position += 1
        return self.lines[self.position - 1]

    def define(self, name: str, typed: str, owner: Operation | Block) -> Value:
        parts = _match(_TYPE, typed)
        value = self.values[name] = Value(parse_type(parts["type"]), owner)
        value.name, value.facts = "" if name[1:].isdigit() else name[1:].partition("#")[0], _entries(parts["facts"])
        return value

    def block(self, args: str) -> Block:
        block = Block()
        block.args = [self.define(name, typed, block) for name, typed in (arg.split(": ", 1) for arg in _items(args))]
        while (line := self.take()) != "}":
            if line.endswith("{"):
                holder, region = block.ops[-1], self.block(_match(_REGION, line)["args"])
                region.parent = holder
                holder.regions.append(region)
            else:
                block.append(self.op(_match(_OP, line)))
        return block

    def op(self, parts: dict[str, str]) -> Operation:
        location = Location(parts["file"], int(parts["line"])) if parts["file"] else None
        operands = [self.values[name] for name in _items(parts["operands"])]
        op = Operation(parts["name"], operands, (), _entries(parts["attrs"]), (), location)
        op.hints = _entries(parts["hints"])
        results = zip(_items(parts["results"]), _items(parts["types"]), strict=True)
        op.results = [self.define(name, typed, op) for name, typed in results]
        return op


def parse_type(text: str) -> Any:
    if pointer := re.fullmatch(r"!tt\.ptr<(.*)>", text):
        return types.PointerType(parse_type(pointer[1]))
    if shaped := re.fullmatch(r"(?:tensor|!tle\.buffer|!tle\.descriptor)<((?:\d+x)+)([^,]*)(?:, (\w+))?>", text):
        shape, element = tuple(map(int, shaped[1].split("x")[:-1])), parse_type(shaped[2])
        if text.startswith("!tle.descriptor"):
            return types.DescriptorType(shape, element)
        return (
            types.BufferType(shape, element, types.Space(shaped[3])) if shaped[3] else types.TensorType(shape, element)
        )
    if text == str(types.PipeType()):
        return types.PipeType()
    return types.ForeignType(text) if "<" in text or text.startswith("!") else types.SCALARS[text]


def _outline(text: str) -> str:
    depth, outline = 0, []
    for character in _STRING.sub(lambda string: "_" * len(string[0]), text):
        depth -= character in ")]}>"
        outline.append("_" if depth > 0 else character)
        depth += character in "([{<"
    return "".join(outline)


def _match(pattern: re.Pattern[str], text: str) -> dict[str, str]:
    if not (found := pattern.fullmatch(_outline(text))):
        raise ValueError(text)
    return {name: text[slice(*found.span(name))] for name in pattern.groupindex}


def _items(text: str) -> list[str]:
    return [text[slice(*item.span())].strip() for item in re.finditer(r"[^,]+", _outline(text))]


def _entries(text: str) -> dict[str, Any]:
    return {key: _literal(value) for key, value in (item.split(" = ", 1) for item in _items(text))}


def _literal(text: str) -> Any:
    try:
        return float(text) if text in ("inf", "-inf", "nan") else ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return _Verbatim(text)
