"""A digest of TLE IR that is the same in every process, and differs wherever two functions do."""

from __future__ import annotations

import hashlib
import struct
from enum import Enum
from pathlib import PurePath
from typing import Any

from tle_codegen.ir.core import Block, Function, Operation, Value
from tle_codegen.ir.types import Type
from tle_codegen.location import Location

_EXACT_REPR = {int, bool, str, bytes, type(None), Location, *Type.__args__}


class _NotData(Exception):
    """A value has no text that stands for all of it."""


def digest_of(function: Function, *others: object) -> str | None:
    """``None`` if an attribute, a hint or one of ``others`` is not plain data."""
    numbers: dict[Value, int] = {}

    def text(part: Any) -> str:
        kind = type(part)
        if kind in _EXACT_REPR:
            return repr(part)
        if kind is Value:
            if part in numbers:
                return f"%{numbers[part]}"
            numbers[part] = len(numbers)
            return text(("value", part.name, part.type, part.facts))
        if kind is Operation:
            return text((part.name, part.operands, part.results, part.attrs, part.hints, part.location, part.regions))
        if kind is Block:
            return text((part.args, part.ops))
        if isinstance(part, tuple | list | dict):
            return f"{kind.__name__}({','.join(map(text, part.items() if isinstance(part, dict) else part))})"
        if isinstance(part, float):
            return f"float({struct.pack('d', part).hex()})"  # repr drops the sign and payload of a NaN
        if isinstance(part, Enum):
            return f"{kind.__qualname__}.{part.name}({text(part.value)})"
        if isinstance(part, PurePath):
            return repr(part)
        raise _NotData

    try:
        return hashlib.sha256(text((function.name, function.location, function.body, others)).encode()).hexdigest()
    except _NotData:
        return None
