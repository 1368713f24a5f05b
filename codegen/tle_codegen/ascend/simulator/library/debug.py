"""Printing and assertions."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..faults import AssertionFailed
from ..machine import Core
from ..memory import Memref
from .registry import TYPE, routine

_OPERAND = rf"(?:scalar|\dd)_{TYPE}_(?:gm|ubuf)"
_CORE = r"(?:\.cube|\.vector)?"


def _settled(core: Core, operand: Any) -> np.ndarray:
    core.drain()
    return core.read(operand) if isinstance(operand, Memref) else np.asarray(operand)


@routine(rf"(?:_mlir_ciface_)?(?:init|finish)_debug{_CORE}", pipe="S")
def _open_or_close_channel(core: Core, *channel: Any) -> None:
    """Messages go straight to standard output."""


@routine(rf"(?:_mlir_ciface_)?print_{_OPERAND}{_CORE}", pipe="S")
def _print(core: Core, prefix: str, length: int, operand: Any, in_hex: int) -> None:
    values = _settled(core, operand)
    if in_hex:
        text = np.array2string(values.view(f"u{values.itemsize}"), formatter={"int": hex})
    else:
        text = np.array2string(values)
    print(f"block {core.block.index} {prefix.strip()} {text}")


@routine(rf"(?:_mlir_ciface_)?assert_{_OPERAND}{_CORE}", pipe="S")
def _assert(core: Core, message: str, length: int, condition: Any) -> None:
    if not _settled(core, condition).all():
        raise AssertionFailed(message)
