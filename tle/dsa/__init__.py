"""Buffers, copies, arithmetic, slices, loops and hints. All of them work only inside kernels."""

from tle.dsa._buffer import L0A, L0B, L0C, L1, SHARED, UB, Buffer, alloc, subview, to_buffer, to_tensor
from tle.dsa._copy import copy
from tle.dsa._hints import hint
from tle.dsa._loops import parallel, pipeline
from tle.dsa._math import add, div, max, min, mul, sub
from tle.dsa._pipes import workspace
from tle.dsa._pointers import local_ptr
from tle.dsa._slices import extract_element, extract_slice, insert_slice

__all__ = [
    "L0A", "L0B", "L0C", "L1", "SHARED", "UB", "Buffer", "add", "alloc", "copy", "div", "extract_element",
    "extract_slice", "hint", "insert_slice", "local_ptr", "max", "min", "mul", "parallel", "pipeline", "sub", "subview",
    "to_buffer", "to_tensor", "workspace",
]  # fmt: skip
