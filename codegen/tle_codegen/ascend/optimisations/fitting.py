"""Holds each tile to a share of UB, L1 or L0C, which shrinks until the vendor compiler can place them all."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from tle_codegen import ir
from tle_codegen.analysis.pointers import PointerAnalysis
from tle_codegen.analysis.units import Home, home_of
from tle_codegen.ascend.chips import BLOCK_BYTES
from tle_codegen.ascend.context import AscendContext
from tle_codegen.ascend.lowering.dots import is_zero, sums_with_addends
from tle_codegen.ascend.lowering.multi_buffering import MULTI_BUFFER, mark_stages
from tle_codegen.ascend.optimisations.dot_fusion import fuse_dots
from tle_codegen.ascend.overflows import tile_overflow
from tle_codegen.ir.ops import untransposed
from tle_codegen.passes import simplify
from tle_codegen.schedule.strips import Tiles, cut_to_fit
from tle_codegen.target import IDENTICAL

#: The cube holds a matrix as blocks of this many rows.
_BLOCK_ROWS = 16
_HANDING_ON = ir.ops.CONTROL_FLOW | ir.ops.TERMINATORS


def fit_tiles(function: ir.Function, context: AscendContext) -> ir.Function:
    """Cuts the tiles that exceed the budget. One that still exceeds its memory is refused here, and so at once."""
    if _declares_too_much(context.kernel, context.chip.memories["UB"]):
        return function
    budget, fused = context.budget, simplify(fuse_dots(function)) if function.contains("tt.dot") else function
    budget.observe(largest_tiles(homes_of(fused)))
    if budget.is_met:
        return function
    if identical := context.options[IDENTICAL]:
        fused = simplify(_with_one_argument_for(fused, identical))
    function, remarks, budget.obstacles = cut_to_fit(
        fused, partial(measure, budget.limits, context.chip.memories["UB"]), context.aliasing
    )
    context.remarks += remarks
    homes = homes_of(function)
    budget.largest = largest_tiles(homes)
    cores = ir.ops.VECTOR_UNITS if function.contains("tt.dot") else 1  # The vendor compiler may halve a tile.
    for value, memories in homes.items():
        for memory in memories if value.op and value.op.name not in ir.ops.SHAPING else ():
            size, capacity = _bytes_in(memory, value.shape, value.element), context.chip.memories[memory]
            if size > capacity * (cores if memory == "UB" else 1):
                raise tile_overflow(value, memory, size, capacity)
    return function


def _with_one_argument_for(function: ir.Function, pairs: Iterable[tuple[int, int]]) -> ir.Function:
    """A tensor that is passed twice is then seen to be updated in place."""
    function, same = ir.Rewriter().run(function), dict[ir.Value, ir.Value]()
    for first, second in ((function.args[one], function.args[other]) for one, other in sorted(pairs)):
        if first.type == second.type:
            same.setdefault(second, first)
    for op in function.walk():
        op.operands = [same.get(operand, operand) for operand in op.operands]
    return function


def _declares_too_much(kernel: ir.Function, capacity: int) -> bool:
    """Whether the author has asked for a buffer in UB that cannot be there, with the copies that its stages take."""
    for op in mark_stages(kernel).walk() if kernel.contains("tle.alloc") else ():
        for buffer in map(ir.root_of, ir.ops.buffers_written(op)):
            assert isinstance(buffer.type, ir.BufferType)
            if buffer.type.space is ir.Space.UB and buffer.type.bytes * op.hints.get(MULTI_BUFFER, 1) > capacity:
                return True
    return False


def measure(limits: Mapping[str, int], ub_bytes: int, function: ir.Function) -> Tiles:
    return Tiles(homes_of(function), limits, "UB", ub_bytes, _bytes_in)


def largest_tiles(homes: Mapping[ir.Value, set[str]]) -> dict[str, int]:
    """The largest tile in each memory."""
    largest: dict[str, int] = defaultdict(int)
    for value, memories in homes.items():
        for memory in memories:
            largest[memory] = max(largest[memory], _bytes_in(memory, value.shape, value.element))
    return largest


def _bytes_in(memory: str, shape: Sequence[int], element: ir.ElementType) -> int:
    def padded(size: int, unit: int) -> int:
        return -(-size // unit) * unit

    if memory == "UB":  # Whether rows are padded there is the vendor compiler's choice, which its overflows tell.
        return math.prod(shape) * element.bytes
    rows, columns = shape[-2:]
    if memory == "L0C":
        return padded(rows, _BLOCK_ROWS) * padded(columns, _BLOCK_ROWS) * ir.F32.bytes
    return padded(rows, _BLOCK_ROWS) * padded(columns * element.bytes, BLOCK_BYTES)


def _data_operands(op: ir.Operation) -> list[ir.Value]:
    """The tensors whose elements an op needs, which leaves out those that only say where an access goes."""
    is_access = op.declaration.pointwise and not ir.is_buffer(op.operands[0])
    described = (op.operands[0], getattr(op.named, "mask", None)) if is_access else ()
    tensors = (value for value in op.operands if isinstance(value.type, ir.TensorType) and value not in described)
    return [value for value in tensors if ir.constant_of(value) is None or ir.ops.has_effects(op)]


def _held_tensors(function: ir.Function) -> set[ir.Value]:
    """The tensors that take memory. The others are constants, or become the boxes of accesses."""
    sources: dict[ir.Value, list[ir.Value]] = defaultdict(list)
    roots: list[ir.Value] = []
    for op in function.walk():
        for source, destination in ir.flow.region_edges(op):
            sources[destination] += [source] if ir.constant_of(source) is None else []
        if ir.ops.is_pure(op) and op.results[0].shape and op.name not in ("tt.dot", "tt.reduce"):
            sources.update(dict.fromkeys(op.results, _data_operands(op)))
        elif op.name not in _HANDING_ON:
            roots += _data_operands(op) + op.results
    return {value for value in ir.flow.reachable(roots, sources) if isinstance(value.type, ir.TensorType)}


def homes_of(function: ir.Function) -> dict[ir.Value, set[str]]:
    """Foresees where the later passes and the vendor compiler put each tensor."""
    analysis, homes = PointerAnalysis(function), {value: set[str]() for value in _held_tensors(function)}
    direct, added = set[ir.Value](), sums_with_addends(function)
    for op in reversed([op for op in function.walk() if op.name not in _HANDING_ON]):
        in_ub = [value for value in _data_operands(op) + op.results if value in homes]
        if op.name == "tt.dot":
            for operand in op.operands[:2]:
                source = untransposed(operand)
                homes.setdefault(operand, set()).add("L1")
                direct.update((operand, source) if source.op and _suits_cube(source.op, analysis) else ())
            homes[op.result].update(["L0C", "UB"] if op.result in added else ["L0C"])
            if len(op.result.shape) == 2:
                in_ub = [value for value in op.operands[:2] if value not in direct]
        elif not direct.isdisjoint(op.results):
            homes[op.result].add("L1")
            continue
        is_from_cube = op.name in ("tt.store", "arith.truncf") and all(home_of(value) >= Home.CUBE for value in in_ub)
        if is_from_cube or any(value.shape and value not in homes for value in op.results):
            continue
        for value in in_ub:
            homes[value].add("UB")
    return homes


def _suits_cube(load: ir.Operation, analysis: PointerAnalysis) -> bool:
    access = analysis.access(load) if load.name == "tt.load" else None
    return access is not None and not access.looped and 1 in access.strides and all(map(is_zero, load.operands[2:]))
