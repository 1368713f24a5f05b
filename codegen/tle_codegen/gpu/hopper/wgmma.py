"""The PTX of dots."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tle_codegen import ir
from tle_codegen.analysis.footprints import window_of_view
from tle_codegen.gpu.hopper import turns
from tle_codegen.gpu.hopper.dots import OPERAND_TYPES, STEP_BYTES
from tle_codegen.gpu.hopper.layouts import TILE_ROWS, WARPGROUP, Tiling
from tle_codegen.gpu.hopper.ptx_builder import NO_REORDERING, Integer, operand_list
from tle_codegen.gpu.hopper.storage import CHUNK, PERIOD, Storage
from tle_codegen.gpu.hopper.tile_builder import TileBuilder

_SWIZZLE_MODES = {128: 1, 64: 2, 32: 3}
_ADDRESS_CHUNKS = 1 << 14
_LEFT_REGISTERS = 8
#: Declared anew for each instruction. ptxas 13.4 takes two that name the same registers for one, whatever those hold.
_DESCRIPTORS = ".reg .b32 a_low, b_low; .reg .b64 a, b;"

#: Given where a tile starts across the depth and along it, the code that prepares it and how an instruction names it.
_Tiles = Callable[[int, int], tuple[str, str]]


class _Assembly:
    """The inputs of one block of PTX, which follow its ``first`` results."""

    def __init__(self, first: int) -> None:
        self.first = first
        self.inputs: list[ir.Value] = []

    def add(self, *values: ir.Value) -> int:
        self.inputs += values
        return self.first + len(self.inputs) - len(values)


def dot(self: TileBuilder, op: ir.Operation) -> Sequence[ir.Value]:
    """All its instructions form one block, so that LLVM cannot put other work between them."""
    left, right, *total = op.operands
    (rows, columns), element = op.result.shape, op.result.element
    left_transposed, right_transposed = op.attrs["transposed"]
    tiling, depth = Tiling.of(rows, self.threads), right.shape[right_transposed]
    width, step = tiling.width(columns), STEP_BYTES // right.element.bytes
    layout = tiling.layout(op.result.shape)
    offsets = [layout.offsets[index] for index in layout.real_registers(op.result.shape)]
    assembly = _Assembly(len(offsets))

    group = _warpgroup(self)
    first_row, first_column = group % tiling.row_groups * TILE_ROWS, group // tiling.row_groups * width
    if ir.is_buffer(left):
        left_tiles = _buffer_tiles(self, op, assembly, "a", left, first_row, not left_transposed)
    else:
        left_tiles = _register_tiles(self, assembly, left, tiling)
    right_tiles = _buffer_tiles(self, op, assembly, "b", right, first_column, right_transposed)

    types = ".".join(
        ["f32" if element.is_float else "s32", *(OPERAND_TYPES[side.element][0] for side in (left, right))]
    )
    options = [1, 1] * element.is_float
    if right.element.bits == 16:
        options += [int(left_transposed)] * ir.is_buffer(left) + [int(not right_transposed)]
    lines = ["wgmma.fence.sync.aligned;"]
    for along in range(0, depth, step):
        for row in range(0, rows, TILE_ROWS * tiling.row_groups):
            for column in range(0, columns, width * tiling.column_groups):
                (left_code, a), (right_code, b) = left_tiles(row, along), right_tiles(column, along)
                count = min(width, columns - column)
                operands = [operand_list(offsets.index((row, column)), count // 2), a, b, int(bool(total or along))]
                instruction = f"wgmma.mma_async.sync.aligned.m{TILE_ROWS}n{count}k{step}.{types}"
                arguments = ", ".join(map(str, operands + options))
                lines.append(f"{{ {_DESCRIPTORS} {left_code}{right_code}{instruction} {arguments}; }}")
    lines.append("wgmma.commit_group.sync.aligned;")
    if op.attrs.get("in_turns"):
        own = assembly.add(*turns.barriers(self))
        lines = [turns.TAKE.format(own), *lines, turns.PASS.format(own + 1)]
    code = "\n".join(lines)
    if total:
        return self.accumulator(op.result, self.ptx(code, assembly.inputs, updated=self.registers_of(total[0])))
    return self.accumulator(op.result, self.ptx(code, assembly.inputs, [element] * len(offsets)))


def _warpgroup(self: TileBuilder) -> Integer:
    """Taken from one lane, which tells the assembler that it is the same for the whole warp."""
    if self.threads == WARPGROUP:
        return self.integer(0)
    number = (self.thread() // WARPGROUP).value
    return self.integer(self.ptx("shfl.sync.idx.b32 $0, $1, 0, 31, -1;", [number], [ir.I32], pure=True)[0])


def _earlier_readers(dot: ir.Operation, buffer: ir.Value) -> int:
    """How many dots before this one in its block read the same allocation."""
    assert dot.parent
    dots = (op for op in dot.parent.ops[: dot.parent.ops.index(dot)] if op.name == "tle.async_dot")
    return sum(ir.root_of(buffer) in map(ir.root_of, filter(ir.is_buffer, op.operands)) for op in dots)


def _buffer_tiles(
    self: TileBuilder,
    dot: ir.Operation,
    assembly: _Assembly,
    name: str,
    buffer: ir.Value,
    first: Integer,
    depth_is_adjacent: bool,
) -> _Tiles:
    """A descriptor holds an address, the distance between panels and that between groups of rows, all in chunks."""
    storage, start = Storage.of(buffer), self.start_of(buffer)
    start[-2 if depth_is_adjacent else -1] += first
    # Along the depth, an instruction stays in one panel and ignores that distance. So each dot can have its own, which
    # stops ptxas from keeping one dot's descriptors for the next, and from then giving up on uniform registers.
    between_panels = CHUNK * (1 + _earlier_readers(dot, buffer)) if depth_is_adjacent else storage.panel_bytes
    low = self.address(buffer, start) // CHUNK % _ADDRESS_CHUNKS + (between_panels // CHUNK << 16)
    high = PERIOD * storage.swizzle // CHUNK | _SWIZZLE_MODES[storage.swizzle] << 30
    operand = assembly.add(low.value)
    column = window_of_view(buffer)[-1].offset
    column = column if isinstance(column, int) else 0

    def offset(down: int, right: int) -> int:
        return int(storage.offset([*[0] * (len(start) - 2), down, column + right]))

    def tile(across: int, along: int) -> tuple[str, str]:
        distance = (offset(across, along) if depth_is_adjacent else offset(along, across)) - offset(0, 0)
        return f"add.s32 {name}_low, ${operand}, {distance // CHUNK}; mov.b64 {name}, {{{name}_low, {high:#x}}}; ", name

    return tile


def _register_tiles(self: TileBuilder, assembly: _Assembly, tensor: ir.Value, tiling: Tiling) -> _Tiles:
    """Sixteen columns in the accumulator's layout are just what the instruction takes as its left operand."""
    layout = tiling.layout(tensor.shape)
    registers = self.unpack(self[tensor], layout)

    def tile(row: int, column: int) -> tuple[str, str]:
        first = layout.offsets.index((row, column))
        if (row, column) not in places:
            places[row, column] = assembly.add(*self.words(registers[first : first + _LEFT_REGISTERS]))
        return "", operand_list(places[row, column], _LEFT_REGISTERS // 2)

    places: dict[tuple[int, int], int] = {}
    return tile


def rescale(self: TileBuilder, op: ir.Operation) -> Sequence[ir.Value]:
    """Multiplies each row by its factor, unless all the factors of a warp are 1."""
    tensor, factors = op.operands
    layout = self.accumulator_layout(tensor)
    per_row = layout.along([0, None])
    registers = self.registers_of(tensor)
    rows = [layout.offsets[index][0] for index in layout.real_registers(tensor.shape)]
    factor_of = {row: f"${len(registers) + per_row.offsets.index((row, 0))}" for row in rows}
    lines = [
        "{",
        ".reg .pred changes;",
        "setp.ne.b32 changes, 0, 0;",
        *(f"setp.neu.or.f32 changes, {factor}, 0f3F800000, changes;" for factor in factor_of.values()),
        "vote.sync.any.pred changes, changes, -1;",
        "@!changes bra.uni done;",
        *(f"mul.f32 ${index}, ${index}, {factor_of[row]};" for index, row in enumerate(rows)),
        "done:",
        "}",
    ]
    return self.accumulator(
        op.result, self.ptx("\n".join(lines), self.unpack(self[factors], per_row), updated=registers)
    )


def settle(self: TileBuilder, op: ir.Operation) -> Sequence[ir.Value]:
    return self.accumulator(op.result, self.ptx(NO_REORDERING, updated=self.registers_of(op.operands[0])))


def dot_result(self: TileBuilder, op: ir.Operation) -> Sequence[ir.Value]:
    """The wait comes just before. This keeps LLVM from using the registers any earlier."""
    return self.accumulator(op.result, self.ptx("", updated=self.registers_of(op.operands[0])))
