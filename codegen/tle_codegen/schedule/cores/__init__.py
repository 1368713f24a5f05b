"""Divides a kernel with dots between a cube core and its vector cores, and overlaps the stages of its loops.

``sums`` decides which accumulators stay on the cube. ``phases`` orders the rest into phases that alternate between the
units, and gives each value that crosses a buffer. ``tasks`` cuts the vector phases between the cores and into strips,
``products`` cuts the dots into tiles, and ``staging`` emits a scope for each unit. The checker can run the result.
"""

from tle_codegen import ir
from tle_codegen.schedule.cores.phases import Cores
from tle_codegen.schedule.cores.staging import OFF_CHIP, divide_between_cores
from tle_codegen.schedule.cores.sums import UNUSED_IF_EMPTY

__all__ = ["OFF_CHIP", "UNUSED_IF_EMPTY", "Cores", "divide_between_cores"]

# The buffer lies in global memory.
ir.declare_signals(["tle.alloc"], OFF_CHIP)
ir.declare_signals(["scf.for"], UNUSED_IF_EMPTY)
