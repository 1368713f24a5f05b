"""The grammar of types, attributes and locations."""

from __future__ import annotations

import math
import re
import struct
from dataclasses import replace
from typing import Any

from .affine import AffineMap, read_affine_map
from .model import (
    Dense,
    DialectAttribute,
    DialectType,
    FunctionType,
    Location,
    ScalarType,
    ShapedType,
    Strided,
    Symbol,
    Type,
)
from .scanner import IDENTIFIER, Scanner

_ALIAS_DEFINITION = re.compile(r"^[ \t]*([#!][\w$]+) = ", re.MULTILINE)
_SIGIL_NAME = re.compile(r"[#!][\w.$]+")
_NUMBER = re.compile(r"-?(?:0x[0-9A-Fa-f]+|\d+(?:\.\d*(?:[eE][+-]?\d+)?)?)")
_SIZE = re.compile(r"(?:\d+|\?)x")
_SHAPED_KIND = re.compile(r"(?:tensor|memref|vector)(?=<)")
_KEYWORD = re.compile(r"(?:true|false|unit|array|dense|strided|affine_map|loc)\b")
_WIDTH = re.compile(r"\d+")
_FLOAT_FORMATS = {"f16": "<e", "f32": "<f", "f64": "<d"}


def _is_float(type_: Type) -> bool:
    return isinstance(type_, ScalarType) and type_.name.startswith(("f", "bf"))


def _byte_size(type_: Type) -> int:
    assert isinstance(type_, ScalarType)
    width = _WIDTH.search(type_.name)
    return math.ceil(int(width[0]) / 8) if width else 8


def _from_bytes(data: bytes, type_: Type) -> int | float:
    """A float of a format that Python lacks (the 8-bit ones) is given as its bits."""
    assert isinstance(type_, ScalarType)
    if type_.name == "bf16":
        return struct.unpack("<f", b"\0\0" + data)[0]
    if type_.name in _FLOAT_FORMATS:
        return struct.unpack(_FLOAT_FORMATS[type_.name], data)[0]
    return int.from_bytes(data, "little", signed=type_.name.startswith(("i", "si")))


def _number(literal: str, type_: Type | None) -> int | float:
    if literal in ("true", "false"):
        return literal == "true"
    if "x" not in literal:
        return float(literal) if "." in literal else int(literal)
    bits = int(literal, 16)
    if type_ is not None and _is_float(type_):
        return _from_bytes(bits.to_bytes(_byte_size(type_), "little"), type_)
    return bits


def _unpack(data: bytes, type_: ShapedType) -> list[int | float]:
    if type_.element == ScalarType("i1"):
        count = min(math.prod(size or 0 for size in type_.shape), 8 * len(data))
        return [bool(data[i // 8] >> i % 8 & 1) for i in range(count)]
    size = _byte_size(type_.element)
    return [_from_bytes(data[start : start + size], type_.element) for start in range(0, len(data), size)]


class AttributeReader(Scanner):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        # Location aliases are printed after their uses, so an alias is read from its definition on demand.
        self._alias_positions = {match[1]: match.end() for match in _ALIAS_DEFINITION.finditer(text)}
        self._aliases: dict[str, Any] = {}
        self._shaped_types: dict[str, ShapedType] = {}

    def skip_alias_definitions(self) -> None:
        while self.accept_pattern(_SIGIL_NAME):
            self.expect("=")
            self.attribute()

    def type(self) -> Type:
        if kind := self.accept_pattern(_SHAPED_KIND):
            return self._shaped_type(kind)
        if self.at("("):
            return self.function_type()
        if self.at("!"):
            return self._dialect_entity(DialectType)
        name = self.expect_pattern(IDENTIFIER, "a type")
        return DialectType(name, self.bracketed_text()) if self.at("<") else ScalarType(name)

    def function_type(self) -> FunctionType:
        inputs = self.separated("(", self.type, ")")
        self.expect("->")
        results = self.separated("(", self.type, ")") if self.at("(") else [self.type()]
        return FunctionType(tuple(inputs), tuple(results))

    def attribute(self) -> Any:
        if literal := self.accept_pattern(_NUMBER):
            return _number(literal, self.type() if self.accept(":") else None)
        if self.at("#"):
            return self._dialect_entity(DialectAttribute)
        if self.at('"'):
            return self.string()
        if self.at("["):
            return self.separated("[", self.attribute, "]")
        if self.at("{"):
            return self.dictionary()
        if self.accept("@"):
            path = [self.name()]
            while self.accept("::@"):
                path.append(self.name())
            return Symbol("::".join(path))
        if keyword := self.accept_pattern(_KEYWORD):
            return self._keyword_attribute(keyword)
        return self.type()

    def dictionary(self) -> dict[str, Any]:
        return dict(self.separated("{", lambda: (self.name(), self.attribute() if self.accept("=") else True), "}"))

    def trailing_location(self) -> Location | None:
        return self._keyword_attribute("loc") if self.accept("loc") else None

    def _keyword_attribute(self, keyword: str) -> Any:
        match keyword:
            case "array":
                self.expect("<")
                element = self.type()
                literals = self.separated(":" if self.at(":") else "", self._literal, ">")
                return [_number(literal, element) for literal in literals]
            case "dense":
                return self._dense()
            case "strided":
                return self._strided()
            case "affine_map":
                return read_affine_map(self)
            case "loc":
                self.expect("(")
                location = self._location()
                self.expect(")")
                return location
        return keyword != "false"

    def _dialect_entity(self, kind: Any) -> Any:
        name = self.expect_pattern(_SIGIL_NAME, "a name")
        if self.at("<"):
            return kind(name[1:], self.bracketed_text())
        if name not in self._alias_positions:
            return kind(name[1:], "")
        if name not in self._aliases:
            resume = self.position
            self.move_to(self._alias_positions[name])
            self._aliases[name] = self.attribute()
            self.move_to(resume)
        return self._aliases[name]

    def _shaped_type(self, kind: str) -> ShapedType:
        # Most of a module's text is a few long types, repeated.
        end = self.end_of_brackets()
        key = kind + self.text[self.position : end]
        if key not in self._shaped_types:
            self._shaped_types[key] = self._new_shaped_type(kind)
        self.move_to(end)
        return self._shaped_types[key]

    def _new_shaped_type(self, kind: str) -> ShapedType:
        self.expect("<")
        shape = []
        while size := self.accept_pattern(_SIZE):
            shape.append(None if size == "?x" else int(size[:-1]))
        element = self.type()
        layout = space = None
        while self.accept(","):
            attribute = self.attribute()
            if isinstance(attribute, Strided | AffineMap):
                layout = attribute
            else:
                space = attribute
        self.expect(">")
        return ShapedType(kind, tuple(shape), element, layout, space)

    def _strided(self) -> Strided:
        def extent() -> int | None:
            return None if self.accept("?") else self.integer()

        self.expect("<")
        strides = self.separated("[", extent, "]")
        offset: int | None = 0
        if self.accept(","):
            self.expect("offset:")
            offset = extent()
        self.expect(">")
        return Strided(tuple(strides), offset)

    def _literal(self) -> str:
        return self.accept_pattern(_KEYWORD) or self.expect_pattern(_NUMBER, "a number")

    def _nested_literals(self) -> list[str]:
        if not self.at("["):
            return [self._literal()]
        return [literal for row in self.separated("[", self._nested_literals, "]") for literal in row]

    def _dense(self) -> Dense:
        self.expect("<")
        data = bytes.fromhex(self.string().removeprefix("0x")) if self.at('"') else None
        literals = [] if self.at(">") else self._nested_literals()
        self.expect(">")
        self.expect(":")
        type_ = self.type()
        if not isinstance(type_, ShapedType):
            raise self.error("a dense constant needs a shaped type")
        values = [_number(literal, type_.element) for literal in literals] if data is None else _unpack(data, type_)
        return Dense(type_, tuple(values))

    def _location(self) -> Location | None:
        if self.at("#"):
            return self._dialect_entity(DialectAttribute)
        if self.accept("unknown"):
            return None
        if self.accept("callsite("):
            callee = self._location()
            self.expect("at")
            caller = self._location()
            self.expect(")")
            return _called_from(callee, caller)
        if self.accept("fused"):
            if self.at("<"):
                self.bracketed_text()
            return next((part for part in self.separated("[", self._location, "]") if part and part.file), None)
        name = self.string()
        if self.accept(":"):
            return self._file_location(name)
        named = self._keyword_attribute("loc") if self.at("(") else None
        return replace(named or Location(), name=name)

    def _file_location(self, file: str) -> Location:
        line = self.integer()
        column = self.integer() if self.accept(":") else 0
        if self.accept("to"):
            while self.accept(":") or self.accept_pattern(_NUMBER):
                pass
        return Location(file, line, column)


def _called_from(callee: Location | None, caller: Location | None) -> Location | None:
    return caller if callee is None else replace(callee, caller=_called_from(callee.caller, caller))


def parse_type(text: str) -> Type:
    return AttributeReader(text).type()


def parse_attributes(text: str) -> list[Any]:
    """A comma-separated list of attributes or types, which is what the body of many dialect ones is."""
    reader = AttributeReader(f"[{text}]")
    return reader.separated("[", reader.attribute, "]")
