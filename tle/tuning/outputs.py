"""The tensors that a launch writes: kept as they were while candidates run, and compared between them."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from tle.runtime.bound_kernel import BoundKernel
from tle_codegen import ir
from tle_codegen.analysis.bounds import Extent
from tle_codegen.analysis.graph import AccessGraph

#: How far results may differ, by the bits of the narrowest float that the kernel computes with.
_TOLERANCES = {8: 0.15, 16: 2e-2, 32: 2e-3, 64: 1e-8}
#: NaN in most float types.
_UNWRITTEN = 0xFF


def _memory_of(tensor: torch.Tensor) -> torch.Tensor:
    """All from its first element to its last, flat, and out of autograd's sight."""
    return tensor.data.as_strided((Extent.of(tensor).span,), (1,))


def _overlap(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first.data_ptr() < second.data_ptr() + second.nbytes and second.data_ptr() < first.data_ptr() + first.nbytes


class Outputs:
    def __init__(self, launch: BoundKernel, graph: AccessGraph | None) -> None:
        """Without a complete graph, any tensor may be read and written."""
        memory = {name: _memory_of(tensor) for name, tensor in launch.tensors.items()}
        written = read = set(memory)
        if graph and not graph.refusals:
            written = {access.base for access in graph.accesses if access.writes}
            read = {access.base for access in graph.accesses if access.reads}
        self._written = {name: tensor for name, tensor in memory.items() if name in written}
        self._saved = {name: tensor.clone() for name, tensor in self._written.items()}
        self._updated = {
            name for name, tensor in self._written.items() if any(_overlap(tensor, memory[other]) for other in read)
        }
        types = [value.type for op in launch.function.walk() for value in op.results] if graph else [ir.F16]
        elements = [ir.element_of(type) for type in types if not isinstance(type, ir.PipeType)]
        widths = [element.bits for element in elements if element.is_float]
        self._tolerance = _TOLERANCES[min(widths, default=64)]

    def restore(self) -> None:
        for name, tensor in self._written.items():
            tensor.copy_(self._saved[name])

    def restore_updated(self) -> None:
        """Only what the kernel also reads, so that every run has the same input."""
        for name in self._updated:
            self._written[name].copy_(self._saved[name])

    def poison(self) -> None:
        """So that a candidate that skips elements cannot pass on what was there before."""
        for name in self._written.keys() - self._updated:
            self._written[name].view(torch.uint8).fill_(_UNWRITTEN)

    def snapshot(self) -> list[torch.Tensor]:
        return [tensor.clone() for tensor in self._written.values()]

    def match(self, snapshot: Sequence[torch.Tensor]) -> bool:
        return all(map(self._agree, self._written.values(), snapshot))

    def _agree(self, actual: torch.Tensor, expected: torch.Tensor) -> bool:
        if torch.equal(actual.view(torch.uint8), expected.view(torch.uint8)):
            return True
        if not expected.is_floating_point():
            return False
        wide = torch.float64 if expected.element_size() == 8 else torch.float32
        actual, expected = actual.to(wide), expected.to(wide)
        # Sums taken in another order differ by a share of the typical value, however small they come out.
        finite = expected[expected.isfinite()]
        typical = float(finite.abs().mean()) if finite.numel() else 0.0
        return torch.allclose(actual, expected, rtol=self._tolerance, atol=self._tolerance * typical, equal_nan=True)
