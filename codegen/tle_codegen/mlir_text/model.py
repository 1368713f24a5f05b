"""What the parser returns: types, attributes, locations and operations.

Builtin attributes are Python values: integers, floats, booleans and strings are themselves, a unit attribute is
True, both kinds of array are lists, and a dictionary is a dict.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class ScalarType:
    """`i32`, `bf16`, `index` and the like."""

    name: str


@dataclass(frozen=True)
class DialectType:
    """`!tt.ptr<f32>` has the name `tt.ptr` and the body `f32`."""

    name: str
    body: str


@dataclass(frozen=True)
class Strided:
    """A memref's layout. None stands for `?`."""

    strides: tuple[int | None, ...]
    offset: int | None


@dataclass(frozen=True)
class ShapedType:
    """A `tensor`, `memref` or `vector`. None stands for a `?` size. `space` also holds a tensor's encoding."""

    kind: str
    shape: tuple[int | None, ...]
    element: Type
    layout: Any = None
    space: Any = None


@dataclass(frozen=True)
class FunctionType:
    inputs: tuple[Type, ...]
    results: tuple[Type, ...]


Type = ScalarType | DialectType | ShapedType | FunctionType


@dataclass(frozen=True)
class DialectAttribute:
    """`#hivm.pipe<PIPE_V>` has the name `hivm.pipe` and the body `PIPE_V`."""

    name: str
    body: str


@dataclass(frozen=True)
class Symbol:
    name: str


@dataclass(frozen=True)
class Dense:
    """A constant tensor: its elements in row-major order, or one element if all are equal."""

    type: ShapedType
    values: tuple[int | float, ...]


@dataclass(frozen=True)
class Location:
    """A place in a file, with the name given to it and the call it was inlined from."""

    file: str | None = None
    line: int = 0
    column: int = 0
    name: str | None = None
    caller: Location | None = None


@dataclass(eq=False)
class Value:
    """An op's result, or a block's argument if `op` is None."""

    name: str
    type: Type
    op: Op | None = field(default=None, repr=False)
    location: Location | None = None


@dataclass(eq=False)
class Block:
    arguments: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)


@dataclass(eq=False)
class Region:
    blocks: list[Block] = field(default_factory=list)


@dataclass(eq=False)
class Op:
    """`attributes` holds the properties too. `text_line` is the op's line in the parsed text."""

    name: str
    text_line: int
    operands: list[Value] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    regions: list[Region] = field(default_factory=list, repr=False)
    successors: list[Block] = field(default_factory=list, repr=False)
    location: Location | None = None

    @property
    def body(self) -> Block:
        return self.regions[0].blocks[0]

    def operand_groups(self) -> list[list[Value]]:
        """The operands, split as `operandSegmentSizes` says."""
        remaining = iter(self.operands)
        return [[next(remaining) for _ in range(size)] for size in self.attributes["operandSegmentSizes"]]

    def walk(self) -> Iterator[Op]:
        """This op and every op inside it, in the order of the text."""
        yield self
        for region in self.regions:
            for block in region.blocks:
                for op in block.ops:
                    yield from op.walk()
