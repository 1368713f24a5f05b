"""The parts of ``triton.language`` that have no op of their own in TLE IR."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tle_codegen import ir
from tle_codegen.frontend.pending_ir import PendingBlock
from tle_codegen.frontend.structure_builder import StructureBuilder

#: The bits of 1.75 in ``f16``, at which ``float8e4b15`` saturates.
_LARGEST_E4B15 = 0x3F00


def widen_e4b15(builder: ir.Builder, byte: ir.Value) -> ir.Value:
    """``float8e4b15`` has the exponent bias of ``f16``, so its fields only move."""
    bits = builder.binary("shli", builder.int_cast(byte, ir.I16), 7)
    return builder.value("tt.bitcast", [builder.binary("andi", bits, 0xBF80)], ir.shaped(byte.shape, ir.F16))


def narrow_to_e4b15(builder: ir.Builder, half: ir.Value) -> ir.Value:
    """Ties round away from zero, as in Triton."""
    bits = builder.value("tt.bitcast", [half], ir.shaped(half.shape, ir.I16))
    magnitude = builder.binary("minsi", builder.binary("andi", bits, 0x7FFF), _LARGEST_E4B15)
    rounded = builder.binary("shrui", builder.binary("addi", magnitude, 0x40), 7)
    sign = builder.binary("andi", builder.binary("shrui", bits, 8), 0x80)
    return builder.int_cast(builder.binary("ori", sign, rounded), ir.I8)


def poll(builder: StructureBuilder, pointers: ir.Value, expected: ir.Value, once: bool, **order: Any) -> ir.Value:
    """Loads atomically until each element has been seen to hold what is expected. Gives the elements that have."""
    everything = builder.constant(1, ir.shaped(pointers.shape, ir.I1))

    def still_pending(pending: ir.Value) -> ir.Value:
        found = builder.value("tt.atomic_load", [pointers, everything], expected.type, **order)
        return builder.binary("andi", pending, builder.compare("ne", found, expected))

    def test(pending: ir.Value) -> list[ir.Value]:
        pending = still_pending(pending)
        return [_any(builder, pending), pending]

    if once:
        return builder.binary("xori", still_pending(everything), 1)
    loop = builder.op("scf.while", [everything], [everything.type]).with_regions(2, [everything.type])
    _fill(builder, loop.get_body(0), "scf.condition", test)
    _fill(builder, loop.get_body(1), "scf.yield", lambda pending: [pending])
    return everything


def _any(builder: StructureBuilder, flags: ir.Value) -> ir.Value:
    while flags.shape:
        reduction = builder.op("tt.reduce", [flags], [ir.shaped(flags.shape[1:], ir.I1)], axis=0)
        combiner = reduction.with_regions(1, [ir.I1, ir.I1]).get_body()
        _fill(builder, combiner, "scf.yield", lambda left, right: [builder.binary("ori", left, right)])
        flags = reduction.result
    return flags


def _fill(
    builder: StructureBuilder, block: PendingBlock, terminator: str, build: Callable[..., Sequence[ir.Value]]
) -> None:
    point = builder.get_insertion_point()
    builder.set_insertion_point_to_end(block)
    builder.op(terminator, build(*block.args))
    builder.restore_insertion_point(point)
