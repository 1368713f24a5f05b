"""Gives tensors a layout in the middle of TTIR, where Triton's own ops have none yet.

A ``tt.bitcast`` adds or drops the layout that Triton is about to give every tensor. It then does nothing and is
removed, and Triton spreads our layouts to the code around them. Every op here keeps each element in its place by
Triton's own definition of it, so no choice that Triton makes can change a value.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, cast

from tle_codegen import ir
from tle_codegen.compat.gpu_stages import IDENTITY
from tle_codegen.gpu import ttir
from tle_codegen.gpu.declarations import BRIDGE_OPS
from tle_codegen.gpu.movement import padded


def foreign(text: str) -> ir.Type:
    """A type of Triton's or LLVM's, which our passes hand on untouched."""
    return cast(ir.Type, ir.types.ForeignType(text))


def encoded(shape: Sequence[int], element: ir.ElementType, encoding: str) -> ir.Type:
    return foreign(f"tensor<{'x'.join(map(str, shape))}x{element}, {encoding}>")


def layout_text(name: str, **fields: Any) -> str:
    """A layout of Triton's, whose fields are numbers, lists of them, or text."""
    return f"#ttg.{name}<{{{', '.join(f'{key} = {value}' for key, value in fields.items())}}}>"


@ttir.prints(*BRIDGE_OPS)
def _as_triton_op(op: ir.Operation) -> tuple[str, Mapping[str, Any]]:
    """Under names of their own, our passes do not take these for ops on plain tensors."""
    return op.name.replace("bridge", "tt"), op.attrs


class Bridge(ir.Rewriter):
    """``threads`` is the number of threads that run the code."""

    entrance = "bridge.bitcast"

    def __init__(self, threads: int, warp_size: int = 32) -> None:
        super().__init__()
        self.threads = threads
        self.warp_size = warp_size

    def default_encoding(self, shape: Sequence[int], reverse: bool = False) -> str:
        """The layout that Triton gives every tensor before it chooses better ones, or its transpose."""
        lanes, warps, order = [1] * len(shape), [1] * len(shape), list(reversed(range(len(shape))))
        lanes[0], warps[0] = self.warp_size, self.threads // self.warp_size
        for axis in order[:-1]:
            lanes[axis] = min(shape[axis], lanes[0])
            warps[axis] = min(shape[axis] // lanes[axis], warps[0])
            lanes[0] //= lanes[axis]
            warps[0] //= warps[axis]
        fields = {"sizePerThread": [1] * len(shape), "threadsPerWarp": lanes, "warpsPerCTA": warps, "order": order}
        return layout_text("blocked", **{name: sizes[::-1] if reverse else sizes for name, sizes in fields.items()})

    def enter(self, tensor: ir.Value, encoding: str) -> ir.Value:
        """A tensor in a layout, with the sizes that padding will give it."""
        shape, element = tuple(map(padded, tensor.shape)), tensor.element
        # Only a transpose stops Triton from moving the bitcast above a broadcast. Those that we add cancel later.
        if ir.ops.is_transposed(tensor):
            tensor = self.value(self.entrance, [tensor], encoded(shape, element, self.default_encoding(shape)))
        else:
            order, backwards = tuple(reversed(range(len(shape)))), shape[::-1]
            bridged = encoded(backwards, element, self.default_encoding(backwards))
            tensor = self.value(self.entrance, [self.trans(tensor, order)], bridged)
            restored = encoded(shape, element, self.default_encoding(backwards, reverse=True))
            tensor = self.value("bridge.trans", [tensor], restored, order=order)
        return self.value("ttg.convert_layout", [tensor], encoded(shape, element, encoding))

    def anchor(self, tensor: ir.Value, shape: Sequence[int], element: ir.ElementType, encoding: str) -> ir.Value:
        """The same tensor in a layout that Triton hands on to its users.

        Triton does that for few ops. The one used here is a gather of each element from its own place, which the
        worker removes once the layouts are chosen.
        """
        encodings = [encoding]
        for axis in reversed(range(1, len(shape))):
            encodings.insert(0, layout_text("slice", dim=axis, parent=encodings[0]))
        rows = self.value("bridge.make_range", [], encoded(shape[:1], ir.I32, encodings[0]), start=0, end=shape[0])
        for axis, wider in enumerate(encodings[1:], 1):
            rows = self.value("bridge.expand_dims", [rows], encoded((shape[0], *[1] * axis), ir.I32, wider), axis=axis)
        rows = self.value("bridge.broadcast", [rows], encoded(shape, ir.I32, encoding))
        tensor = self.value("ttg.convert_layout", [tensor], encoded(shape, element, encoding))
        attrs = {"axis": 0, "efficient_layout": ttir.UNIT, IDENTITY: True}
        return self.value("bridge.gather", [tensor, rows], tensor.type, **attrs)

    def leave(self, tensor: ir.Value, type: ir.Type) -> ir.Value:
        """The inverse of :meth:`enter`."""
        shape = tuple(map(padded, ir.shape_of(type)))
        plain = encoded(shape, ir.element_of(type), self.default_encoding(shape))
        return self.value("bridge.bitcast", [self.value("ttg.convert_layout", [tensor], plain)], type)
