"""Conversions of e4m3 numbers, also for chips that can only read them as ``int8``."""

import triton
import triton.language as tl


@triton.jit
def widen(values):
    """To float16, which holds every e4m3 number."""
    if values.dtype == tl.int8:
        # The same sign, exponent and mantissa in a float16 give a number that is 256 times smaller.
        small = ((values.to(tl.int16) << 7) & tl.full([], -0x4080, tl.int16)).to(tl.float16, bitcast=True)
        return tl.where(tl.abs(small) == 1.875, float("nan"), small * 256.0).to(tl.float16)
    else:
        return values.to(tl.float16)


@triton.jit
def narrow(values):
    """The bytes of the e4m3 numbers nearest to float32 ``values``, which are NaN or at most 448 in magnitude."""
    magnitude = tl.abs(values)
    bits = magnitude.to(tl.int32, bitcast=True)
    normal = (bits + (0x7FFFF - (120 << 23)) + ((bits >> 20) & 1)) >> 20
    subnormal = (magnitude + 16384.0).to(tl.int32, bitcast=True) & 0xF  # that sum is rounded to a multiple of 2**-9
    code = tl.where(magnitude < 0.015625, subnormal, normal) | ((values.to(tl.int32, bitcast=True) >> 31) & -0x80)
    return tl.where(magnitude <= 448.0, code, 0x7F).to(tl.int8)
