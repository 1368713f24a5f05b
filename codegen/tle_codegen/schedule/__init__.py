"""Passes that overlap a thread's copies and dots with its other work. They know no target.

A target marks the buffers that stay in shared memory, and turns the copies and dots that it can run in the background
into ``tle.async_copy`` and ``tle.async_dot``. These passes then move them earlier, and place the waits, barriers and
fences that keep the result. The checker can run what they make.
"""

from tle_codegen import ir
from tle_codegen.schedule.dot_results import take_dot_results
from tle_codegen.schedule.pipelining import multi_buffer
from tle_codegen.schedule.prefetch import prefetch_indices
from tle_codegen.schedule.waits import place_waits

__all__ = ["multi_buffer", "place_waits", "prefetch_indices", "take_dot_results"]

# The load runs so many iterations ahead, into registers of this layout, in a loop that says so.
ir.declare_signals(["tt.load"], "level layout")
ir.declare_signals(["scf.for"], "prefetches")
