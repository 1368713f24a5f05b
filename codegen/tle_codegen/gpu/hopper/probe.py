"""Checks that Triton gives each thread the registers that a :class:`Layout` describes, in that order.

In a probe, two roles unpack tensors whose elements hold their own indices, and show each register to a comment in PTX.
The LLVM IR that Triton makes of that is evaluated here for every thread, so no GPU is needed.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np

from tle_codegen import ir
from tle_codegen.gpu.hopper.layouts import WARP, WARPGROUP, Layout, Tiling
from tle_codegen.gpu.hopper.ptx_builder import PtxBuilder

#: An accumulator, rows that are copied in vectors, and a tile so small that threads hold copies.
_LAYOUTS = (
    Tiling(1, 1).layout((128, 16)),
    Layout.rows((8, 256), WARPGROUP, 4, 128),
    Layout.rows((4, 8), WARPGROUP, 1, 4),
)
_ROLES = 2
_SHOW = "// tle.probe {}"
_OPERAND = re.compile(r"(?<=[ (])(?:%[\w.]+|-?\d+)(?=[,)]| to |$)")
_INSTRUCTIONS: dict[str, Callable[..., np.ndarray]] = {
    **{name: getattr(operator, f"__{name}__") for name in ("add", "sub", "mul", "and", "or", "xor")},
    **{"shl": operator.lshift, "lshr": operator.rshift, "icmp eq": operator.eq, "icmp ne": operator.ne},
    **{"select": np.where, "getelementptr": operator.add, "zext": np.copy, "sext": np.copy},
}


def probe_function() -> ir.Function:
    builder = PtxBuilder(WARPGROUP)
    with builder.inside(ir.Block([ir.PointerType(ir.I8)])) as body:
        roles = [builder.region((), partial(_show, builder, role, body.args[0])) for role in range(_ROLES)]
        builder.op("tle.concurrent", [], [], roles, threads=tuple(map(str, range(_ROLES))))
        builder.op("tt.return")
    return ir.Function("probe", body)


def _show(builder: PtxBuilder, role: int, pointer: ir.Value) -> None:
    for layout in _LAYOUTS:
        rows, columns = (builder.along(builder.arange(0, layout.shape[axis]), axis, layout.shape) for axis in (0, 1))
        indices = builder.binary("addi", builder.binary("muli", rows, layout.shape[1]), columns)
        for register in builder.unpack(indices, layout):
            builder.ptx(_SHOW.format(role), [register])
    # The emitter also counts on each thread making a scalar load for itself.
    loaded = builder.value(
        "tt.load", [builder.value("tt.addptr", [pointer, builder.thread().value], pointer.type)], ir.I8
    )
    builder.ptx(_SHOW.format(role), [builder.int_cast(loaded, ir.I32)])


def _expected() -> Iterator[np.ndarray]:
    threads = np.arange(WARPGROUP)
    for layout in _LAYOUTS:
        origins = (threads[:, None] >> np.arange(len(layout.threads)) & 1) @ np.array(layout.threads)
        yield from ((origins + offset) @ (layout.shape[1], 1) for offset in layout.offsets)
    yield threads


def probe_holds(llir: str) -> bool:
    """Whether each thread shows what it should. The pointer is taken to be null, and each byte to hold its address."""
    code = re.sub(r", !.*", "", llir)
    definitions = dict(re.findall(r"^\s+(%\S+) = (.*)", code, re.M))
    threads = np.arange(_ROLES * WARPGROUP)

    @cache
    def evaluate(operand: str) -> np.ndarray:
        if operand not in definitions:
            return np.full_like(threads, 0 if operand.startswith("%") else int(operand))
        instruction = definitions[operand]
        if "tid.x" in instruction:
            return threads
        operands = list(map(evaluate, _OPERAND.findall(re.sub(r'".*"|(range|addrspace)\(.*?\)', "", instruction))))
        if "shfl.sync.idx" in instruction:
            return operands[1][threads // WARP * WARP + operands[2]]
        if "ld.global" in instruction:
            return np.where(np.all(operands[1:], axis=0), operands[0], -1)
        return _INSTRUCTIONS[re.sub(r"(icmp \w+|\w+).*", r"\1", instruction)](*operands)

    def shown_by(role: int) -> list[np.ndarray]:
        operands = re.findall(rf'"{_SHOW.format(role)}".*\(i32 (\S+)\)', code)
        return [evaluate(operand).reshape(_ROLES, WARPGROUP)[role] for operand in operands]

    try:
        return all(np.array_equal(shown_by(role), list(_expected())) for role in range(_ROLES))
    except KeyError:  # an instruction that is not known here
        return False
