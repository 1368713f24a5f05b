"""The tensor maps by which TMA addresses global memory. A launch makes them from its integer arguments.

A map describes no particular tensor. Beside the axes of a box it has two more, whose coordinates together give any
address, counted from an origin and modulo 2**64. So one map serves all pointers, and launches with the same strides
reuse it. The origin has to be mapped memory, since a box with a tail faults otherwise.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tle_codegen.compat import gpu as stock
from tle_codegen.gpu.formulas import Formula

#: What the addresses and strides of TMA are multiples of, in bytes.
ALIGNMENT = 16
#: The size of each axis that gives the address, and their strides in bytes.
ADDRESS_SIZE = 1 << 30
ADDRESS_STRIDES = ALIGNMENT, ALIGNMENT * ADDRESS_SIZE
#: Leaves room in a 32-bit coordinate for a box that starts at the end of an axis.
MAX_SIZE = (1 << 31) - (1 << 16)
_MAX_STRIDE = 1 << 40


class Requirement(NamedTuple):
    """The values that a launch must give an integer for the kernel with TMA to be right."""

    subject: str
    formula: Formula
    allowed: range


class HostDescriptor(NamedTuple):
    """A descriptor that Triton's launcher encodes. Its parts are the arguments from ``position`` on."""

    position: int
    block: tuple[int, ...]

    def rebuilt(self, arguments: Sequence[Any]) -> Any:
        rank = len(self.block)
        base, pads_with_nan, *layout = arguments[self.position : self.position + 2 + 2 * rank]
        return stock.descriptor(base, layout[:rank], layout[rank:], pads_with_nan)


class TensorMap(NamedTuple):
    """``box`` and ``sizes`` have one or two entries, the last for adjacent elements. ``strides`` has one fewer."""

    element_bytes: int
    swizzle: int
    box: tuple[int, ...]
    sizes: tuple[Formula, ...]
    strides: tuple[Formula, ...]

    def requirements(self) -> list[Requirement]:
        aligned = range(0, _MAX_STRIDE // self.element_bytes, ALIGNMENT // self.element_bytes)
        strides = [Requirement("the stride of a copy's rows", stride, aligned) for stride in self.strides]
        return strides + [Requirement("a size", size, range(-(1 << 63), MAX_SIZE + 1)) for size in self.sizes]

    def encode(self, origin: int, arguments: Mapping[int, int]) -> Any:
        """The kernel itself turns a copy off if a size is below 1."""
        sizes = [ADDRESS_SIZE, ADDRESS_SIZE, *(max(size.evaluate(arguments), 1) for size in self.sizes)]
        strides = [stride // self.element_bytes for stride in reversed(ADDRESS_STRIDES)]
        strides += [*(stride.evaluate(arguments) for stride in self.strides), 1]
        return stock.encode_tensor_map(origin, self.swizzle, self.element_bytes, [1, 1, *self.box], sizes, strides)
