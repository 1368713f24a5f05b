"""The addresses of shared buffers and the registers of accumulators, for the code that emits PTX."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tle_codegen import ir
from tle_codegen.analysis.footprints import window_of_view
from tle_codegen.analysis.integers import Vectors
from tle_codegen.analysis.pointers.strides import StrideAnalysis
from tle_codegen.gpu.hopper.layout_propagation import find_preferences
from tle_codegen.gpu.hopper.layouts import Layout, Tiling
from tle_codegen.gpu.hopper.ptx_builder import Integer, PtxBuilder
from tle_codegen.gpu.hopper.storage import Storage
from tle_codegen.gpu.tensor_maps import TensorMap


class TileBuilder(PtxBuilder):
    """Methods take values of the old function."""

    #: The address of the arena.
    _base: Integer
    #: The global address from which tensor maps count.
    map_origin: ir.Value
    #: The adjacent elements that a thread holds of each shape of offsets into a buffer.
    vector_widths: Mapping[tuple[int, ...], int]

    def __init__(self, function: ir.Function, addresses: Mapping[ir.Value, int], threads: int) -> None:
        super().__init__(threads)
        self._addresses = addresses
        self.users = function.users()
        self.strides = StrideAnalysis(function)
        self.vectors = Vectors()
        self.preferences = find_preferences(function, threads)
        #: The layouts in which the users of some vectors need them, if those are read from a buffer.
        self.read_layouts: dict[ir.Value, Layout] = {}
        #: Those of the copies whose addresses were computed before their slot was acquired.
        self.sources: dict[ir.Operation, list[Any]] = {}
        #: The address of each tensor map, which is an argument of the kernel.
        self.tensor_maps: dict[TensorMap, ir.Value] = {}
        self._registers: dict[ir.Value, list[ir.Value]] = {}

    def base_of(self, value: ir.Value) -> Integer:
        """The address of a buffer's allocation, or of a pipe's barriers."""
        return self._base + self._addresses[ir.root_of(value)]

    def start_of(self, buffer: ir.Value) -> list[Integer]:
        offsets = (span.offset for span in window_of_view(buffer))
        return [self.integer(offset if isinstance(offset, int) else self[offset]) for offset in offsets]

    def address(self, buffer: ir.Value, index: Sequence[Integer]) -> Integer:
        """That of an element of the buffer's allocation."""
        offset: Integer = Storage.of(buffer).offset(index)
        return self.base_of(buffer) + offset

    def preferred_layout(self, tensor: ir.Value) -> Layout | None:
        preference = self.preferences.get(tensor)
        return preference.layout(tensor.shape) if preference else None

    def accumulator_layout(self, tensor: ir.Value) -> Layout:
        return Tiling.of(tensor.shape[0], self.threads).layout(tensor.shape)

    def registers_of(self, accumulator: ir.Value) -> list[ir.Value]:
        """Those that are no padding."""
        if accumulator in self._registers:
            return self._registers[accumulator]
        layout = self.accumulator_layout(accumulator)
        registers = self.unpack(self[accumulator], layout)
        return [registers[index] for index in layout.real_registers(accumulator.shape)]

    def accumulator(self, tensor: ir.Value, registers: list[ir.Value]) -> list[ir.Value]:
        """The inverse of :meth:`registers_of`. Between two ops of a dot, no tensor is made."""
        self._registers[tensor] = registers
        layout = self.accumulator_layout(tensor)
        if all(_takes_registers(user, tensor) for user in self.users.get(tensor, ())):
            return [tensor]
        return [self.pack(dict(zip(layout.real_registers(tensor.shape), registers)), layout, tensor.type)]


def _takes_registers(op: ir.Operation, tensor: ir.Value) -> bool:
    return op.name in ("tle.dot_result", "hopper.rescale") or (
        op.name == "tle.async_dot" and op.operands[0] is not tensor
    )
