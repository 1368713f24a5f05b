"""The model's costs in cycles, each with its source. Clocks and bandwidths are in ``ascend/chips.py``.

The sources are msopmodeling 1.0.9 (``tilesim/core/config/arc_config/910B1``), mskpp 065b75c
(``csrc/prof_data/resource910b.cpp``) and pto-isa 3186c38 (``include/pto/costmodel``). None of the figures is fitted to
a kernel that TLE compiled. One that is marked as assumed has no public measurement.
"""

from __future__ import annotations

from typing import NamedTuple


class VectorCost(NamedTuple):
    """``latency`` shows only where something waits for the instruction: mskpp starts one every 3 cycles."""

    per_repeat: float
    latency: int


#: The bytes of its widest operand that a vector instruction handles in one repeat.
REPEAT_BYTES = 256
MIN_VECTOR_CYCLES = 3
#: From msopmodeling's ``vec_cycle_910B1.csv``, for float32.
VECTOR = {
    "binary": VectorCost(2, 31),
    "unary": VectorCost(1, 31),
    "copy": VectorCost(1, 24),
    "exp": VectorCost(2, 37),
    "ln": VectorCost(2, 40),
    "sqrt": VectorCost(2, 39),
    "div": VectorCost(4, 38),
    "compare": VectorCost(2, 36),
    "select": VectorCost(2, 27),
    "cast": VectorCost(1, 30),
    "reduce repeat": VectorCost(7, 46),
    "reduce block": VectorCost(1, 38),
    "compress": VectorCost(14, 34),
    "sort 32": VectorCost(4, 28),
    # These three have mskpp's rates.
    "broadcast block": VectorCost(1, 18),
    "gather": VectorCost(12, 28),
    "merge": VectorCost(16, 28),
    # Assumed, with msopmodeling's latency.
    "transpose": VectorCost(4, 29),
}
#: The instructions that take twice as long for a repeat of float16, by the same table.
SLOWER_IN_HALF = ("exp", "ln", "div")

#: pto-isa's cost of starting a product, and the latency that triton-ascend's cost model gives it.
CUBE_START, CUBE_LATENCY = 6, 20
#: Where mskpp's curves from L1 to L0 meet the axis.
L0_LOAD_START = 2
#: The cycles for which any copy of global memory holds its pipe, whatever its size: pto-isa's cost of a hit in L2.
COPY_START = 50
#: Where mskpp's curves meet the axis, at its 1.8 GHz. What exceeds ``COPY_START`` overlaps with the next copy.
COPY_LATENCY = {"global to L1": 767, "global to UB": 192, "UB to global": 121, "L0C to global": 55}
#: A shorter row of a strided copy costs as much as this many bytes. Assumed.
MIN_ROW_BYTES = 128

#: pto-isa's cost of setting a flag or waiting for one.
FLAG_ISSUE = 1
#: Assumed: an arithmetic op, a call of a routine, and an access to UB. One to global memory costs ``COPY_START``.
SCALAR_OP, CALL_ISSUE, SCALAR_ACCESS = 1, 10, 20
#: From setting a flag until another core sees it. Assumed.
CROSS_CORE_LATENCY = 200

#: From msopmodeling's profiles of adds of a few KiB, which take 1.3 us on one core, 2.4 on 16 and 5.5 on 38.
LAUNCH_SECONDS, BLOCK_DISPATCH_SECONDS = 1e-6, 1e-7
