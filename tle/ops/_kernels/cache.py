"""Reading and writing quantised keys. A group of a row's e4m3 values shares a scale, and its rope is bfloat16."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tle.ops._kernels import float8
from tle.runtime.api import jit

#: The biased exponent of the smallest scale, which is the first power of two above 1e-4.
MIN_EXPONENT = tl.constexpr(127 - 13)


class Quantisation(NamedTuple):
    """What goes with a View of ``COLUMNS`` e4m3 values."""

    scales: Any  # a View, [page, row, group]: float32, or e8m0 as int8
    rope: Any  # a View, [page, row, column]: the columns after the values
    COLUMNS: Any
    GROUP: Any


@triton.jit
def _starts(view, page, row):
    return view.data + page.to(tl.int64) * view.strides[0] + row.to(tl.int64) * view.strides[1]


@triton.jit
def _pointers(view, page, row, FIRST: tl.constexpr, COUNT: tl.constexpr):
    return _starts(view, page, row)[:, None] + tl.arange(FIRST, FIRST + COUNT)[None, :]


@triton.jit
def _power_of_2(exponents):
    """The e8m0 format: 0 stands for 2**-127, and 255 for NaN."""
    biased = exponents.to(tl.int32) & 0xFF
    return ((biased << 23) | tl.where((biased == 0) | (biased == 255), 1 << 22, 0)).to(tl.float32, bitcast=True)


@triton.jit
def read(keys, page, row, valid, FIRST: tl.constexpr, COUNT: tl.constexpr):
    """Whole groups of some rows, as bfloat16. Invalid rows are zero."""
    GROUP: tl.constexpr = keys.quantisation.GROUP
    values = tl.load(_pointers(keys, page, row, FIRST, COUNT), valid[:, None], other=0.0)
    scales = _pointers(keys.quantisation.scales, page, row, FIRST // GROUP, COUNT // GROUP)
    scales = tl.load(scales, valid[:, None], other=0.0)
    if scales.dtype == tl.int8:
        scales = _power_of_2(scales)
    groups = float8.widen(values).to(tl.float32).reshape(row.shape[0], COUNT // GROUP, GROUP)
    return (groups * scales[:, :, None]).to(tl.bfloat16).reshape(row.shape[0], COUNT)


@jit
def dequantise_rows(keys, out, count, PAGE_SIZE: tl.constexpr, ROPE_WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    COLUMNS: tl.constexpr = keys.quantisation.COLUMNS
    slots = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    page, row, live = slots // PAGE_SIZE, slots % PAGE_SIZE, slots < count
    out_rows = out + slots.to(tl.int64)[:, None] * (COLUMNS + ROPE_WIDTH)
    tl.store(out_rows + tl.arange(0, COLUMNS)[None, :], read(keys, page, row, live, 0, COLUMNS), live[:, None])
    rope = tl.load(_pointers(keys.quantisation.rope, page, row, 0, ROPE_WIDTH), live[:, None])
    tl.store(out_rows + tl.arange(COLUMNS, COLUMNS + ROPE_WIDTH)[None, :], rope, live[:, None])


@triton.jit
def _is_last_of_its_slot(slots, count, tokens, mine, SCAN: tl.constexpr = 128):
    latest = tl.zeros([tokens.shape[0], SCAN], tl.float32)
    for start in range(tl.program_id(0) * tokens.shape[0] // SCAN * SCAN, count, SCAN):
        others = start + tl.arange(0, SCAN)
        theirs = tl.load(slots + others, others < count, other=-1)
        latest = tl.where(theirs[None, :] == mine[:, None], others.to(tl.float32)[None, :], latest)
    return tl.max(latest, 1) == tokens.to(tl.float32)


@jit
def quantise_rows(
    kv, slots, keys, count, capacity, PAGE_SIZE: tl.constexpr, ROPE_WIDTH: tl.constexpr, BLOCK: tl.constexpr
):
    """Writes row ``i`` of ``kv`` to ``slots[i]``, or to slot ``i`` if there are none."""
    COLUMNS: tl.constexpr = keys.quantisation.COLUMNS
    GROUP: tl.constexpr = keys.quantisation.GROUP
    tokens = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    places, live = tokens, tokens < count
    valid = live
    if slots is not None:
        places = tl.load(slots + tokens, live, other=-1)
        valid = (places >= 0) & (places < capacity) & _is_last_of_its_slot(slots, count, tokens, places)
    page, row = places // PAGE_SIZE, places % PAGE_SIZE
    rows = kv.data + tokens.to(tl.int64)[:, None] * kv.strides[0]
    scales = _starts(keys.quantisation.scales, page, row)
    for group in range(COLUMNS // GROUP):
        columns = group * GROUP + tl.arange(0, GROUP)[None, :]
        values = tl.load(rows + columns * kv.strides[1], live[:, None], other=0.0).to(tl.float32)
        largest = tl.max(tl.where(tl.abs(values) < float("inf"), tl.abs(values), float("inf")), 1)
        # The least power of two that brings the largest magnitude down to 448, which is 1.75 * 2**8.
        exponent = tl.maximum(((largest.to(tl.int32, bitcast=True) + 0x1FFFFF) >> 23) - 8, MIN_EXPONENT)
        inverse = tl.where(largest < float("inf"), ((254 - exponent) << 23).to(tl.float32, bitcast=True), float("nan"))
        tl.store(_starts(keys, page, row)[:, None] + columns, float8.narrow(values * inverse[:, None]), valid[:, None])
        if scales.dtype.element_ty == tl.int8:
            tl.store(scales + group, exponent.to(tl.int8), valid)
        else:
            tl.store(scales + group, (exponent << 23).to(tl.float32, bitcast=True), valid)
    if scales.dtype.element_ty == tl.int8:
        tl.store(scales + COLUMNS // GROUP, 0, valid)  # a byte of padding
    rope = tl.load(rows + tl.arange(COLUMNS, COLUMNS + ROPE_WIDTH)[None, :] * kv.strides[1], live[:, None], other=0.0)
    tl.store(_pointers(keys.quantisation.rope, page, row, 0, ROPE_WIDTH), rope, valid[:, None])
