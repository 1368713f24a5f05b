"""What a hint handler sees of an op. This is public, and stays as it is when TLE IR changes."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from typing import Any

from tle_codegen import ir

#: When an op or an attribute is renamed in the IR, its new name gets an entry here with the one that handlers know.
PUBLIC_NAMES = {
    **dict.fromkeys(["tle.descriptor_load", "tle.descriptor_gather"], "tt.load"),
    **dict.fromkeys(["tle.descriptor_store", "tle.descriptor_scatter"], "tt.store"),
    "tle.descriptor_reduce": "tt.atomic_rmw",
}


def public_name(name: str) -> str:
    return PUBLIC_NAMES.get(name, name)


class HintedOp:
    """Has ``name``, ``location``, ``operands`` and ``results`` to read, and ``attrs`` and ``hints`` to change."""

    def __init__(self, op: ir.Operation) -> None:
        self._op = op
        self.name, self.location, self.hints = public_name(op.name), op.location, op.hints
        self.operands, self.results = tuple(map(HintedValue, op.operands)), tuple(map(HintedValue, op.results))

    @property
    def attrs(self) -> MutableMapping[str, Any]:
        return _Attributes(self._op)

    @attrs.setter
    def attrs(self, attrs: MutableMapping[str, Any]) -> None:
        self.attrs.update(attrs)

    @property
    def result(self) -> HintedValue:
        return HintedValue(self._op.result)

    def walk(self) -> Iterator[HintedOp]:
        """This op and all inside it."""
        return map(HintedOp, self._op.walk())


class HintedValue:
    """A value's ``name``, ``type``, ``shape`` and ``facts``."""

    def __init__(self, value: ir.Value) -> None:
        self._value = value
        self.name, self.type, self.shape, self.facts = value.name, value.type, value.shape, value.facts

    @property
    def element(self) -> ir.ElementType:
        return self._value.element

    @property
    def op(self) -> HintedOp | None:
        """The op that made the value."""
        return HintedOp(self._value.op) if self._value.op else None


class _Attributes(MutableMapping[str, Any]):
    """A key that the op does not declare means nothing to any target, and is kept among the op's hints."""

    def __init__(self, op: ir.Operation) -> None:
        self._op = op
        self._keys = {public_name(key): key for key in op.declaration.attrs}

    def _place(self, key: str) -> tuple[dict[str, Any], str]:
        return (self._op.attrs, self._keys[key]) if key in self._keys else (self._op.hints, f"attrs.{key}")

    def __getitem__(self, key: str) -> Any:
        return dict.__getitem__(*self._place(key))

    def __setitem__(self, key: str, value: Any) -> None:
        dict.__setitem__(*self._place(key), value)

    def __delitem__(self, key: str) -> None:
        dict.__delitem__(*self._place(key))

    def __iter__(self) -> Iterator[str]:
        yield from map(public_name, self._op.attrs)
        yield from (key.removeprefix("attrs.") for key in self._op.hints if key.startswith("attrs."))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __or__(self, other: MutableMapping[str, Any]) -> dict[str, Any]:
        return {**self, **other}
