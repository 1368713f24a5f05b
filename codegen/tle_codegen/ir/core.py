"""Values, operations, blocks and functions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tle_codegen.ir.declarations import DECLARATIONS, Declaration
from tle_codegen.ir.types import ElementType, Type, element_of, shape_of
from tle_codegen.location import Location


class Value:
    """A result of an operation or an argument of a block. Values compare and hash by identity.

    ``name`` is the kernel's variable, where there is one. ``facts`` are the author's or the launch's promises
    about the value, under Triton's names: ``tt.divisibility``, ``tt.contiguity`` and ``tt.constancy``.
    """

    __slots__ = ("facts", "name", "owner", "type")

    def __init__(self, type: Type, owner: Operation | Block) -> None:
        self.type = type
        self.owner = owner
        self.name = ""
        self.facts: dict[str, tuple[int, ...]] = {}

    def __repr__(self) -> str:
        return f"<{self.name or (self.op.name if self.op else 'argument')}: {self.type}>"

    @property
    def op(self) -> Operation | None:
        """The defining operation; ``None`` for a block argument."""
        return self.owner if isinstance(self.owner, Operation) else None

    @property
    def shape(self) -> tuple[int, ...]:
        return shape_of(self.type)

    @property
    def element(self) -> ElementType:
        return element_of(self.type)

    def defined_by(self, *names: str) -> Operation | None:
        """The defining operation, if it has one of these names."""
        return self.owner if isinstance(self.owner, Operation) and self.owner.name in names else None


class Operation:
    """One operation. Each region is a single block. ``hints`` are advice that never changes results."""

    __slots__ = ("attrs", "hints", "location", "name", "operands", "parent", "regions", "results")

    def __init__(
        self,
        name: str,
        operands: Iterable[Value] = (),
        result_types: Iterable[Type] = (),
        attrs: dict[str, Any] | None = None,
        regions: Iterable[Block] = (),
        location: Location | None = None,
    ) -> None:
        self.name = name
        self.operands = list(operands)
        self.results = [Value(type, self) for type in result_types]
        self.attrs = attrs or {}
        self.regions = list(regions)
        self.location = location
        self.hints: dict[str, Any] = {}
        self.parent: Block | None = None
        for region in self.regions:
            region.parent = self

    def __repr__(self) -> str:
        return f"<{self.name} at {self.location}>"

    @property
    def result(self) -> Value:
        (result,) = self.results
        return result

    @property
    def declaration(self) -> Declaration:
        return DECLARATIONS[self.name]

    @property
    def named(self) -> Any:
        """The operands under their declared names: ``op.named.mask`` is a value or ``None``, ``.offsets`` a list."""
        return DECLARATIONS[self.name].name_operands(self)

    def walk(self) -> Iterator[Operation]:
        """This operation and all inside it, in program order."""
        yield self
        for region in self.regions:
            yield from region.walk()

    def ancestors(self) -> Iterator[Operation]:
        """The operations around this one, innermost first."""
        block = self.parent
        while block and block.parent:
            yield block.parent
            block = block.parent.parent


class Block:
    """Operations in order. The last one is a terminator."""

    __slots__ = ("args", "ops", "parent")

    def __init__(self, arg_types: Iterable[Type] = ()) -> None:
        self.args = [Value(type, self) for type in arg_types]
        self.ops: list[Operation] = []
        self.parent: Operation | None = None

    def append(self, op: Operation) -> Operation:
        op.parent = self
        self.ops.append(op)
        return op

    @property
    def terminator(self) -> Operation:
        return self.ops[-1]

    def walk(self) -> Iterator[Operation]:
        for op in self.ops:
            if op.regions:
                yield from op.walk()
            else:
                yield op


class Function:
    """A whole kernel, with every call inlined. Passes leave their input alone and return a new function."""

    def __init__(self, name: str, body: Block, location: Location | None = None) -> None:
        self.name = name
        self.body = body
        self.location = location

    @property
    def args(self) -> Sequence[Value]:
        return self.body.args

    def walk(self) -> Iterator[Operation]:
        return self.body.walk()

    def contains(self, *names: str) -> bool:
        return any(op.name in names for op in self.walk())

    def users(self) -> dict[Value, list[Operation]]:
        """For each value that is used, the operations that use it, in program order."""
        users: dict[Value, list[Operation]] = {}
        for op in self.walk():
            for operand in dict.fromkeys(op.operands):
                users.setdefault(operand, []).append(op)
        return users
