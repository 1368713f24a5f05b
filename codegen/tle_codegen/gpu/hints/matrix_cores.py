"""The hints ``tiles_per_warp`` and ``bypass_lds``, which choose the layout of a dot on AMD's matrix cores.

The dot gets the layout that Triton chose without hints, changed as they ask. The compiled code then says whether each
has taken effect.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tle_codegen import ir, mlir_text
from tle_codegen.analysis.ttir.syntax import CustomOp, parse
from tle_codegen.compat.gpu_worker import Output
from tle_codegen.gpu.bridge import encoded, layout_text
from tle_codegen.gpu.context import GpuContext
from tle_codegen.gpu.hints.advice import Advisor
from tle_codegen.gpu.movement import padded

_TILES, _BYPASS = "tiles_per_warp", "bypass_lds"
_DOTS = ("tt.dot", "tt.dot_scaled")
#: For each operand of a dot, whether it belongs to the rows or to the columns of the result.
_SIDES = (0, 1, None, 0, 1)
_WAVE = 64


class _Compiled:
    """Triton's TTGIR, where our ops are found again by their locations."""

    def __init__(self, output: Output) -> None:
        self.ops = [op for op in parse(output.files["ttgir"].decode()).walk() if isinstance(op, CustomOp)]

    def made_from(self, op: ir.Operation) -> list[CustomOp]:
        place = op.location and (op.location.file, op.location.line, op.location.column)
        return [new for new in self.ops if (at := new.location) and (at.file, at.line, at.column) == place]

    def layout(self, dot: ir.Operation) -> tuple[dict[str, Any], int] | None:
        """The fields of a dot's MFMA layout and its operands' ``kWidth``, if Triton has kept it as one such dot."""
        for new in self.made_from(dot):
            if new.name == dot.name and (result := _fields(new.result_types[0], "ttg.amd_mfma")):
                left, operand = new.types[0], dot.operands[0]
                assert isinstance(left, mlir_text.ShapedType)
                if (left.shape, left.element) == (operand.shape, mlir_text.ScalarType(str(operand.element))):
                    return {"tilesPerWarp": [1] * len(left.shape), **result}, _fields(left, "ttg.dot_op")["kWidth"]
        return None

    def bypasses(self, load: ir.Operation) -> bool:
        """Whether a load fills registers in the dot's own layout, rather than LDS or a layout made for loading."""
        loads = [new for new in self.made_from(load) if "load" in new.name]
        return bool(loads) and all(
            "local" not in new.name and not _fields(new.types[0], "ttg.blocked") for new in loads
        )


def _fields(type: mlir_text.Type, layout: str) -> dict[str, Any]:
    """The fields of a tensor's layout; none if that is of another kind."""
    encoding = type.space if isinstance(type, mlir_text.ShapedType) else None
    return mlir_text.parse_attributes(encoding.body)[0] if encoding and encoding.name == layout else {}


def _asked_tiles(dot: ir.Operation) -> list[Any]:
    """One number stands for both dimensions, and a bare hint for 2."""
    value = dot.hints[_TILES]
    return list(value) if isinstance(value, tuple) else [2 if value is True else value] * 2


class MatrixCoreAdvisor(Advisor):
    hints = (_TILES, _BYPASS)
    #: Triton 3.6 keeps a bitcast that does nothing, and bypasses LDS only if no such op is in the way.
    entrance = "bridge.broadcast"

    def __init__(self, function: ir.Function, plain: Output, context: GpuContext) -> None:
        super().__init__(function, plain, context)
        self.plain = _Compiled(plain)
        self.users = function.users()
        self.tiled = [op for op in function.walk() if op.name in _DOTS and op.hints.get(_TILES)]
        self.bypassing = [op for op in function.walk() if op.name == "tt.load" and op.hints.get(_BYPASS)]
        #: For each dot, the side along which all its warps must lie so that no two need the same element.
        self.split_side: dict[ir.Operation, int | None] = {}
        for load in self.bypassing:
            if not (uses := self._dot_uses(load.result)):
                self.obstacles[_BYPASS, load.location] = "the value is not only reshaped, transposed and given to a dot"
            for dot, position in () if self.plain.bypasses(load) else uses:
                self.split_side.setdefault(dot, _SIDES[position])

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op not in self.tiled and op not in self.split_side:
            return super().rewrite(op)
        found = self.plain.layout(op) if len(op.result.shape) == 2 else None
        if not found or (op.name == "tt.dot_scaled" and len(op.operands) < len(_SIDES)):
            return super().rewrite(op)
        original, width = found
        layout = dict(original)
        if (side := self.split_side.get(op)) is not None:
            warps = math.prod(layout["warpsPerCTA"])
            layout.update(warpsPerCTA=[warps if axis == side else 1 for axis in range(2)], tilesPerWarp=[1, 1])
        if op in self.tiled:
            if obstacle := _tiling_obstacle(op, layout):
                self.obstacles[_TILES, op.location] = obstacle
            else:
                layout["tilesPerWarp"] = _asked_tiles(op)
        if layout == original:
            return super().rewrite(op)
        self.changed = True
        return [self._dot_in_layout(op, layout, width)]

    def judge(self, output: Output, failure: str | None) -> None:
        compiled = _Compiled(output)
        for dot in self.tiled:
            layout, _ = compiled.layout(dot) or ({}, 0)
            if layout.get("tilesPerWarp") == _asked_tiles(dot):
                self.effects[_TILES, dot.location] = f"each warp owns {layout['tilesPerWarp']} adjacent MFMA tiles"
            else:
                usual = "it needs a 2-D dot that Triton turns into one MFMA product, with both scales if it is scaled"
                self.obstacles.setdefault((_TILES, dot.location), failure or usual)
        for load in self.bypassing:
            if compiled.bypasses(load) and (_BYPASS, load.location) not in self.obstacles:
                self.effects[_BYPASS, load.location] = "the operand is loaded straight into the dot's registers"
            else:
                usual = (
                    "Triton bypasses LDS only in a pipelined loop, for an operand that is preshuffled for the same "
                    "`matrix_instr_nonkdim` (see tle.amd) and that has a tile for each warp"
                )
                self.obstacles.setdefault((_BYPASS, load.location), failure or usual)

    def _dot_uses(self, value: ir.Value) -> list[tuple[ir.Operation, int]]:
        """The dots that take a value, perhaps reshaped or transposed, and as which operand. Empty if others use it."""
        found = []
        for user in self.users.get(value, ()):
            if user.name in _DOTS and value is not user.operands[2]:
                found.append((user, user.operands.index(value)))
            elif user.name in ("tt.trans", "tt.reshape", "tt.bitcast") and (further := self._dot_uses(user.result)):
                found += further
            else:
                return []
        return found

    def _dot_in_layout(self, dot: ir.Operation, layout: dict[str, Any], width: int) -> ir.Value:
        texts = {key: str(value).lower() for key, value in layout.items()}
        parent = layout_text("amd_mfma", **texts)
        encodings = [*(layout_text("dot_op", opIdx=side, parent=parent, kWidth=width) for side in range(2)), parent]
        for side, scale in enumerate(dot.operands[3:]):
            encodings.append(layout_text("linear", **_scale_layout(side, scale.shape, layout)))
        operands = [self.enter(operand, encoding) for operand, encoding in zip(self.mapped(dot.operands), encodings)]
        result = self.value(dot.name, operands, encoded(dot.result.shape, dot.result.element, parent), **dot.attrs)
        return self.leave(result, dot.result.type)


def _scale_layout(side: int, shape: Sequence[int], layout: dict[str, Any]) -> dict[str, list[list[int]]]:
    """How far each bit of a register's, lane's and warp's number moves in the scales of one side of a dot."""

    def steps(axis: int, first: int, limit: int) -> list[list[int]]:
        distances = [1 << bit for bit in range(first.bit_length() - 1, limit.bit_length() - 1)]
        return [[distance * (axis == other and distance < shape[axis]) for other in range(2)] for distance in distances]

    size, warps = layout["instrShape"][0], layout["warpsPerCTA"]
    groups, per_warp = _WAVE // size, size * layout["tilesPerWarp"][side]
    per_program = per_warp * warps[side]
    own, copies = steps(0, per_warp, per_program), [[0, 0]] * (warps[1 - side].bit_length() - 1)
    return {
        "register": steps(1, groups, shape[1]) + steps(0, size, per_warp) + steps(0, per_program, shape[0]),
        "lane": steps(0, 1, size) + steps(1, 1, groups),
        "warp": own + copies if side else copies + own,
        "block": [],
    }


def _tiling_obstacle(dot: ir.Operation, layout: dict[str, Any]) -> str | None:
    tiles = _asked_tiles(dot)
    if len(tiles) != 2 or not all(isinstance(count, int) and count == padded(count) > 0 for count in tiles):
        return f"it takes a power of two, or a list of two, not {dot.hints[_TILES]!r}"
    needed = [math.prod(factors) for factors in zip(tiles, layout["warpsPerCTA"], layout["instrShape"])]
    if any(least > size for least, size in zip(needed, dot.result.shape)):
        return f"with warps arranged as {layout['warpsPerCTA']}, the result must be at least {needed}"
    return None
