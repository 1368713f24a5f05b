"""Lays out the block of memory that holds a launch's arguments."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tle_codegen.errors import LaunchError
from tle_codegen.target import KernelSource

_NARROW_FLOATS = {"fp16": torch.float16, "bf16": torch.bfloat16}
_WIDE_FLOATS = {"fp32": "f", "fp64": "d"}


def require_on_device(source: KernelSource, arguments: Sequence[Any], device: str) -> None:
    """The NPU would fault on another device's address, later and without the argument's name."""
    tensors = {each.name: getattr(value, "base", value) for each, value in zip(source.parameters, arguments)}
    places = {
        name: str(each.device) for name, each in tensors.items() if isinstance(each, torch.Tensor) and each.numel()
    }
    if not hasattr(torch, "npu") and device not in places.values():
        return  # Torch has no such device, so host memory is standing in for the NPU's.
    for name, place in places.items():
        if place != device:
            message = f"`{name}` is on {place}, and {source.name} is launched on {device}"
            raise LaunchError(f"{message}; move it there with .to('{device}')", source.location)


def _field(type_: str) -> tuple[str, Callable[[Any], Any]]:
    """The ``struct`` format of an argument of a Triton type, and the function that prepares its value."""
    if type_.startswith("*"):
        return "Q", lambda tensor: 0 if tensor is None else tensor.data_ptr()
    if type_ in _WIDE_FLOATS:
        return _WIDE_FLOATS[type_], float
    if type_ in _NARROW_FLOATS:
        return "I", lambda value: torch.tensor(value, dtype=_NARROW_FLOATS[type_]).view(torch.uint16).item()
    bits = int(type_[1:])
    return "Q" if bits == 64 else "I", lambda value: int(value) % (1 << bits)


class ArgumentBlock:
    """Pointers and 64-bit scalars take 8 aligned bytes, and every other scalar takes 4."""

    def __init__(self, types: Sequence[str]) -> None:
        formats, self._preparers = zip(*map(_field, types))
        # Native mode aligns each field, and the count of zero aligns the end.
        self._layout = struct.Struct("@" + "".join(formats) + "0Q")

    def pack(self, values: Sequence[Any]) -> bytes:
        return self._layout.pack(*[prepare(value) for prepare, value in zip(self._preparers, values, strict=True)])
