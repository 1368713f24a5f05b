"""What differs between the compilers that take our Linalg."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tle_codegen import ir
from tle_codegen.analysis.pointers import Access


class Profile:
    """The defaults suit the CPU. Attributes are MLIR text, such as ``"tt.tensor_kind = 0 : i32"``."""

    #: Names the target in errors.
    name = "the CPU"
    #: Types of arguments before the kernel's own. Three grid sizes and three program ids always follow those.
    leading_arguments: Sequence[str] = ()
    #: Lowerings by op name, which add to or replace those of ``LOWERINGS``. An op that has one here is not expanded.
    lowerings: Mapping[str, Callable[..., Any]] = {}
    #: Whether ``arith.maxnumf`` and ``arith.minnumf`` ignore NaN, so that a reduction can start from it.
    max_ignores_nan = True
    #: Whether any access may branch at run time between a box and single elements: if the integers of its mask may wrap
    #: around, or if its addresses are evenly spaced in most tiles only. A load always may for the second reason.
    checks_wraparound = True
    #: Whether a gather pads just the rows that its mask cuts, in its loop, or all of them beforehand.
    pads_by_row = True

    def module_attributes(self) -> Sequence[str]:
        return ()

    def function_attributes(self) -> Sequence[str]:
        return ()

    def argument_attributes(self, position: int) -> Sequence[str]:
        """``position`` counts the kernel's own arguments."""
        return ()

    def loop_attributes(self, loop: ir.Operation) -> Sequence[str]:
        """A loop that we made has ``element_loop`` set to ``"read"``, ``"write"``, ``"atomic"`` or ``"compute"``."""
        return ()

    def element_attributes(self, op: ir.Operation) -> Sequence[str]:
        """Those of the ``tensor.extract`` that gives an op's scalar result."""
        return ()

    def update_attributes(self) -> Sequence[str]:
        """Those of the view that an atomic update of a box goes through."""
        return ()

    def views_whole_tiles(self, box: ir.Operation) -> bool:
        """Whether to spell the global side of a box as a part of a whole tile."""
        return False

    def updates_boxes(self, atomic: Access) -> bool:
        """Whether a ``tt.atomic_rmw`` whose result is unused becomes ``memory.update_box``, which the target lowers."""
        return False
