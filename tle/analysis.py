"""What a kernel does to memory, known without running it."""

from __future__ import annotations

from typing import Any

from tle.runtime.bound_kernel import BoundKernel
from tle_codegen.analysis import terms
from tle_codegen.analysis.accesses import build_access_graph
from tle_codegen.analysis.bounds import DEFAULT_TIMEOUT, BoundsChecker, BoundsReport, Fault, Status, Verdict
from tle_codegen.analysis.graph import Access, AccessGraph, Loop, Obligation, Refusal, Window
from tle_codegen.analysis.ttir import read_ttir

__all__ = [
    "Access", "AccessGraph", "BoundsReport", "Fault", "Loop", "Obligation", "Refusal", "Status", "Verdict", "Window",
    "check_bounds", "parse_ttir", "terms",
]  # fmt: skip


def parse_ttir(text: str) -> AccessGraph:
    """The access graph of TTIR that any stock Triton from 3.6 to 3.9 printed, such as ``compiled.asm["ttir"]``.

    Raises:
        Refusal: The text is no TTIR, or holds something that cannot be read. Its ``kind`` says which.
    """
    return build_access_graph(read_ttir(text))


def check_bounds(
    kernel: Any, grid: Any, /, *args: Any, solver_timeout: float = DEFAULT_TIMEOUT, **kwargs: Any
) -> BoundsReport:
    """Decides for each access of ``kernel[grid](*args, **kwargs)`` whether it stays inside its tensor.

    Nothing runs and no tensor is read, so tensors on the ``meta`` device will do. This needs Z3.

    Args:
        kernel: A ``@triton.jit`` function, or an access graph. A graph takes just its own ``arguments``, among which
            there is no constexpr, and a number of elements may stand for a tensor.
        grid: The launch's grid.
        solver_timeout: The seconds after which a question is left undecided.
    """
    if not isinstance(kernel, AccessGraph):
        bound = BoundKernel(kernel, args, kwargs)
        return BoundsChecker(bound.graph, bound.grid_sizes(grid), bound.values, solver_timeout).check()
    names = [argument.name for argument in kernel.arguments]
    if len(args) > len(names) or kwargs.keys() - names[len(args) :]:
        raise TypeError(f"the graph of {kernel.kernel} takes {', '.join(names)}, each once")
    return BoundsChecker(kernel, grid, {**dict(zip(names, args)), **kwargs}, solver_timeout).check()
