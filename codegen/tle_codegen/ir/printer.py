"""TLE IR as text, which ``parse_function`` reads back."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePath

from tle_codegen.ir.core import Block, Function, Operation, Value


def print_function(function: Function) -> str:
    printer = _Printer()
    lines = [f"tt.func @{function.name}({printer.declare(function.args)}) {{", *printer.block(function.body, 1), "}"]
    return "\n".join(lines) + "\n"


def _entries(entries: Mapping[str, object], label: str = "") -> str:
    return label + "{" + ", ".join(f"{key} = {value!r}" for key, value in entries.items()) + "}" if entries else ""


def _typed(value: Value) -> str:
    return f"{value.type}{_entries(value.facts, ' ')}"


class _Printer:
    def __init__(self) -> None:
        self.names: dict[Value, str] = {}
        self.uses_of_name: Counter[str] = Counter()

    def name(self, value: Value) -> str:
        if value not in self.names:
            count = self.uses_of_name[value.name]
            self.uses_of_name[value.name] += 1
            self.names[value] = f"%{value.name}#{count}" if value.name and count else f"%{value.name or count}"
        return self.names[value]

    def declare(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{self.name(value)}: {_typed(value)}" for value in values)

    def block(self, block: Block, depth: int) -> Iterator[str]:
        for op in block.ops:
            yield from self.op(op, depth)

    def op(self, op: Operation, depth: int) -> Iterator[str]:
        indent = "  " * depth
        parts = [", ".join(map(self.name, op.results)) + " ="] if op.results else []
        parts += [op.name, ", ".join(map(self.name, op.operands))]
        parts += [_entries(op.attrs), _entries(op.hints, "hints")]
        if op.results:
            parts.append(": " + ", ".join(map(_typed, op.results)))
        if op.location:
            parts.append(f" // {PurePath(op.location.file).name}:{op.location.line}")
        yield indent + " ".join(filter(None, parts))
        for region in op.regions:
            yield f"{indent}({self.declare(region.args)}) {{" if region.args else f"{indent}{{"
            yield from self.block(region, depth + 1)
            yield f"{indent}}}"
