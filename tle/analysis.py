"""What a kernel does to memory, known without running it."""

from __future__ import annotations

from typing import Any

from tle.runtime.bound_kernel import BoundKernel
from tle_codegen.analysis import terms
from tle_codegen.analysis.bounds import DEFAULT_TIMEOUT, BoundsChecker, BoundsReport, Fault, Status, Verdict
from tle_codegen.analysis.graph import Access, AccessGraph, Loop, Obligation, Refusal, Window
from tle_codegen.analysis.ttir import parse_ttir

__all__ = [
    "Access", "AccessGraph", "BoundsReport", "Fault", "Loop", "Obligation", "Refusal", "Status", "Verdict", "Window",
    "check_bounds", "parse_ttir", "terms",
]  # fmt: skip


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
