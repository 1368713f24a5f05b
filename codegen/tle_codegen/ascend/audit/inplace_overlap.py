"""Finds instructions that the vendor's planner made work in place, although their operands differ in padding.

The planner compares only shapes. If the result's rows lie further apart than an operand's, they overwrite later ones.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np

from tle_codegen.ascend.audit.liveness import root_of
from tle_codegen.ascend.final_ir import ACCESSES, ALLOCATION, address_of, before_cast, bytes_of, space_of
from tle_codegen.mlir_text import Op, ShapedType, Value


def overtaking_writes(function: Op) -> Iterator[Op]:
    """Of two buffers at one address, an instruction writes the one whose accesses begin later."""
    first_access: dict[Op, int] = {}
    for access in (op for op in function.walk() if op.name in ACCESSES):
        for allocation in filter(None, map(_allocation, access.operands)):
            first_access.setdefault(allocation, len(first_access))
    for op in _instructions(function):
        views = [(found, view) for view in _outer_views(op) if (found := _allocation(view)) and found in first_access]
        views.sort(key=lambda pair: first_access[pair[0]])
        for (old, read), (new, written) in combinations(views, 2):
            if old is not new and address_of(old) == address_of(new) is not None and _overtakes(written, read):
                yield op


def _instructions(function: Op) -> Iterator[Op]:
    """A loop that allocates nothing may be one instruction, which was expanded after planning."""
    for op in function.walk():
        if op.name == "func.call" or (op.name == "scf.for" and all(inner.name != ALLOCATION for inner in op.walk())):
            yield op


def _outer_views(instruction: Op) -> set[Value]:
    inside = set(instruction.walk())
    return {before_cast(operand) for op in inside for operand in op.operands if operand.op not in inside}


def _allocation(view: Value) -> Op | None:
    source = root_of(view).op if space_of(view.type) == "ub" else None
    return source if source and source.name == ALLOCATION else None


def _overtakes(written: Value, read: Value) -> bool:
    ahead, behind = _bit_offsets(written), _bit_offsets(read)
    return ahead.size == behind.size and bool(np.isin(ahead[ahead > behind], behind).any())


def _bit_offsets(view: Value) -> np.ndarray:
    """Of each element in order; of none if the view is not static."""
    type = view.type
    assert isinstance(type, ShapedType)
    bits = bytes_of(replace(type, shape=(8,)))
    shape = [size or 0 for size in type.shape]
    if type.layout and None in (type.layout.offset, *type.layout.strides):
        return np.empty(0, int)
    if not type.layout:
        return np.arange(math.prod(shape)) * bits
    steps = (np.arange(size) * stride for size, stride in zip(shape, type.layout.strides))
    return np.ravel(sum(np.ix_(*steps), type.layout.offset)) * bits
