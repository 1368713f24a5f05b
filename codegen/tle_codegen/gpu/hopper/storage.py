"""How a buffer lies in shared memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tle_codegen import ir
from tle_codegen.analysis.footprints import window_of_view
from tle_codegen.analysis.integers import alignment_of, power_of_two_in
from tle_codegen.gpu.hopper.layouts import Position

#: The bytes of the widest access, which swizzling keeps together.
CHUNK = 16
#: The rows after which a swizzle repeats.
PERIOD = 8
_BANK_BYTES = 128
#: What TMA needs an address in shared memory to be a multiple of.
BULK_ALIGNMENT = 128


class Storage(NamedTuple):
    """The last two dimensions are cut into panels of whole columns, one after the other.

    Within a panel the chunks of each row are shuffled, in the way that ``wgmma`` expects, so that a column of chunks
    is spread over all banks. A buffer whose sizes do not allow that is plain row-major.
    """

    shape: tuple[int, ...]
    element_bytes: int

    @classmethod
    def of(cls, buffer: ir.Value) -> Storage:
        root = ir.root_of(buffer)
        return cls(root.shape, root.element.bytes)

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.element_bytes

    @property
    def swizzle(self) -> int:
        """The bytes in a row of a panel: 32, 64 or 128, or 0 without panels."""
        width = min(power_of_two_in(self.shape[-1] * self.element_bytes), _BANK_BYTES)
        return width if len(self.shape) > 1 and self.shape[-2] % PERIOD == 0 and width > CHUNK else 0

    @property
    def panel_columns(self) -> int:
        return self.swizzle // self.element_bytes

    @property
    def panel_bytes(self) -> int:
        return self.shape[-2] * self.swizzle

    @property
    def alignment(self) -> int:
        return max(self.swizzle * PERIOD, BULK_ALIGNMENT if self.bytes >= BULK_ALIGNMENT else CHUNK)

    def offset(self, index: Sequence[Any]) -> Any:
        """The byte at which an element starts. The index holds ``int`` or ``Integer``."""
        plain = len(self.shape) - 2 * bool(self.swizzle)
        offset = sum(index[axis] * math.prod(self.shape[axis + 1 :]) for axis in range(plain)) * self.element_bytes
        if not self.swizzle:
            return offset
        row, byte = index[-2], index[-1] * self.element_bytes
        phase = row % PERIOD // (_BANK_BYTES // self.swizzle)
        within_panel = row * self.swizzle + (byte % self.swizzle ^ phase * CHUNK)
        return offset + byte // self.swizzle * self.panel_bytes + within_panel

    def split(self, step: Position) -> tuple[Position, int]:
        """A step as a short one, plus a number of bytes that is the same wherever it starts."""
        short = [0] * len(step)
        if self.swizzle:
            short[-2:] = step[-2] % PERIOD, step[-1] % self.panel_columns
        return tuple(short), self.offset([whole - part for whole, part in zip(step, short)])


def widest_vector(buffer: ir.Value) -> int:
    """The elements of a row that one aligned access can reach."""
    columns, storage = window_of_view(buffer)[-1], Storage.of(buffer)
    sizes = (columns.offset, columns.size, storage.shape[-1], CHUNK // storage.element_bytes)
    return min(map(alignment_of, sizes)) if columns.stride == 1 else 1
