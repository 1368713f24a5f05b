"""The layouts that tensors will have because they come from a dot or go to one."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

from tle_codegen import ir
from tle_codegen.gpu.bridge import layout_text
from tle_codegen.gpu.hopper.layouts import Layout, Tiling, threads_at

_KEEPING = ir.ops.ELEMENTWISE | {"tt.broadcast", "tt.scan", "hopper.rescale", "hopper.settle", "tle.dot_result"}


class Preference(NamedTuple):
    """An accumulator's layout, or what is left of it without the axis ``dropped``."""

    tiling: Tiling
    dropped: int | None = None

    def layout(self, shape: tuple[int, ...]) -> Layout | None:
        if self.dropped is None:
            return self.tiling.layout(shape) if self.tiling.fits(shape) else None
        whole = (1 << 10, *shape) if self.dropped == 0 else (*shape, 16 * self.tiling.column_groups)
        if not self.tiling.fits(whole):
            return None
        parent = self.tiling.layout(whole)
        return parent.along([1 - self.dropped], layout_text("slice", dim=self.dropped, parent=parent.alias))


def find_preferences(function: ir.Function, threads: int) -> dict[ir.Value, Preference]:
    """Each tensor follows the nearest dot. A wrong guess costs a conversion, and changes no result."""
    neighbours: dict[ir.Value, list[tuple[ir.Value, int | None]]] = defaultdict(list)
    found: dict[ir.Value, Preference] = {}
    for op in function.walk():
        for one, other, axis in _links(op):
            if one.shape and other.shape and not (one.defined_by("tt.splat") or other.defined_by("tt.splat")):
                neighbours[one].append((other, axis))
                neighbours[other].append((one, axis))
        if op.name == "tle.async_dot":
            tensors = [value for value in (op.result, *op.operands) if isinstance(value.type, ir.TensorType)]
            found |= dict.fromkeys(tensors, Preference(Tiling.of(op.result.shape[0], threads_at(op, threads))))
    pending = deque(found)
    while pending:
        value = pending.popleft()
        tiling, dropped = found[value]
        for other, axis in neighbours[value]:
            if other not in found and len(other.shape) <= 2 and (axis is None or dropped in (None, axis)):
                found[other] = Preference(tiling, dropped if axis is None else axis if dropped is None else None)
                pending.append(other)
    return found


def _links(op: ir.Operation) -> Iterator[tuple[ir.Value, ir.Value, int | None]]:
    """Pairs of values whose layouts go together, with the axis that only one of them has."""
    for source, destination in ir.flow.region_edges(op):
        yield source, destination, None
    if op.name == "tle.extract_slice" and op.result.shape[:-1] == op.operands[0].shape[:-1]:
        yield op.operands[0], op.result, None
    runs = op.operands[0].defined_by("tt.reshape") if op.name == "tt.reduce" and op.attrs["axis"] == 2 else None
    if runs and runs.operands[0].shape[:-1] == op.results[0].shape[:-1]:  # Each row stays with its threads.
        yield runs.operands[0], op.results[0], None
    if op.name in _KEEPING or op.name in ("tt.reduce", "tt.expand_dims"):
        axis = None if op.name in _KEEPING else op.attrs["axis"]
        yield from ((operand, result, axis) for operand in op.operands for result in op.results)
