"""The unit that an op runs on and that a value lives on: the cube core, or a vector core."""

from __future__ import annotations

import enum

from tle_codegen import ir

CUBE, VECTOR = "cube", "vector"
#: The attribute of a load that goes straight to L1.
FOR_CUBE = "for_cube"
_EVENT_SIDES = {"tle.sync_block_set": "sender", "tle.sync_block_wait": "receiver"}


class Home(enum.IntEnum):
    """Where a tensor lives. Each member is nearer to a bare product than the one before it."""

    VECTOR = 0
    #: A product after a ReLU or a reshape as the kernel wrote it. The cube can do those only as it stores the product.
    CUBE_IF_STORED = 1
    #: A product that the cube narrows or rectifies on its way out of L0C.
    CUBE = 2
    #: A product, or a sum of products, that is still in L0C.
    L0C = 3


def home_of(value: ir.Value) -> Home:
    home = Home.L0C
    while (op := value.op) and op.name != "tt.dot":
        if op.name == "scf.for":
            value = ir.Loop.of(op).yielded[op.results.index(value)]
        elif op.name in ("arith.truncf", "ascend.relu"):
            value, home = op.operands[0], min(home, Home.CUBE)
        elif source := op.operands[0] if op.name == "tt.reshape" else relu_operand(op):
            value, home = source, Home.CUBE_IF_STORED
        else:
            return Home.VECTOR
    return home if op else Home.VECTOR


def relu_operand(op: ir.Operation) -> ir.Value | None:
    """The ``x`` of ``maximum(x, 0)`` or of ``where(x < 0, 0, x)``."""
    if op.name not in ("arith.maxnumf", "arith.maximumf", "arith.select") or ir.constant_of(op.operands[1]) != 0:
        return None
    if op.name != "arith.select":
        return op.operands[0]
    test = op.operands[0].defined_by("arith.cmpf")
    is_sign_test = test and test.attrs["predicate"] == "olt" and ir.constant_of(test.operands[1]) == 0
    return op.operands[2] if test and is_sign_test and op.operands[2] is test.operands[0] else None


def is_in_l1(value: ir.Value) -> bool:
    """Whether a value is a buffer that only the cube fills and reads, or a view of one."""
    alloc = ir.root_of(value).defined_by("tle.alloc")
    return alloc is not None and FOR_CUBE in alloc.attrs


def placed_on(op: ir.Operation) -> str | None:
    """The unit of the thread that an op stands in, if that thread is placed."""
    thread = ir.Thread.around(op)
    return thread.unit if thread else None


def unit_needed(op: ir.Operation) -> str | None:
    """The unit that alone can run an event, a dot or a lowered access to a tile, wherever the op stands."""
    if op.name in _EVENT_SIDES:
        return str(op.attrs[_EVENT_SIDES[op.name]])
    if op.name in ("tt.dot", "tt.dot_scaled") or FOR_CUBE in op.attrs:
        return CUBE
    if op.name in ("memory.write_box", "memory.update_box"):
        return CUBE if home_of(op.operands[2]) >= Home.CUBE else VECTOR
    return None


def unit_of(op: ir.Operation) -> str:
    """The unit that runs an op."""
    return placed_on(op) or unit_needed(op) or VECTOR
