"""Routines that convert between element types."""

from __future__ import annotations

from typing import Any

from ..elements import ELEMENTS
from ..faults import require
from ..machine import Core
from ..memory import Memref, remembered
from ..rounding import Rounding, convert, to_integral
from .registry import TYPE, finish, routine


def _with_sign_of(view: Memref, type_name: str) -> Memref:
    """The IR's integers have no sign. The routine's name says which they are."""
    return view.as_bits() if type_name.startswith("uint") else view


@remembered
def _is_aligned(view: Memref) -> bool:
    if view.offset % view.block_elements:
        return False
    rows_aligned = all(stride % view.block_elements == 0 for stride in view.strides[:-1])
    return set(view.sizes) == {1} or (view.strides[-1] == 1 and rows_aligned)


@routine(rf"vcast_(?P<source_type>{TYPE})_to_(?P<result_type>{TYPE})_\dd_with_mode")
def _round(core: Core, source: Memref, result: Memref, *rest: Any, source_type: str, result_type: str) -> None:
    source, result = _with_sign_of(source, source_type), _with_sign_of(result, result_type)
    rounding = Rounding(rest[-1])
    # Unaligned operands take a scalar path, which lacks these conversions.
    if ELEMENTS["bf16"] in (source.element, result.element) or (source_type, result_type) == ("float", "half"):
        require(_is_aligned(source) and _is_aligned(result), f"32-byte rows to convert {source_type} to {result_type}")
    values = core.read(source)
    if source_type == result_type == "float":
        values = to_integral(values, rounding)
    else:
        values = convert(values, result.element, rounding)
    finish(core, [(result, values)], rest)


@routine(rf"vcast_{TYPE}_to_{TYPE}_\dd_with_(?:temp|overflow|overflow_no_size_align)")
def _wrap(core: Core, source: Memref, result: Memref, *rest: Any) -> None:
    """A mask becomes zeros and ones, and an integer loses its upper bits."""
    finish(core, [(result, core.read(source))], rest)
