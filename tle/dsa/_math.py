"""Elementwise arithmetic on buffers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tle.dsa._arguments import builtin
from tle.dsa._buffer import Buffer, as_buffer


def _elementwise(name: str, meaning: str) -> Callable[..., None]:
    def operation(input: Buffer, other: Buffer, result: Buffer, _semantic: Any = None) -> None:
        buffers = [as_buffer(*argument) for argument in (("input", input), ("other", other), ("result", result))]
        for argument, buffer in (("other", other), ("result", result)):
            if (buffer.handle.shape, buffer.dtype) != (input.handle.shape, input.dtype):
                raise TypeError(f"`input` is {input}, but `{argument}` is {buffer}: shape and dtype must be the same")
        if input.dtype.is_bool() or input.dtype.is_fp8():
            raise TypeError(f"`{name}` does not take {input.dtype} buffers; convert them through to_tensor")
        handles = [buffer.handle for buffer in buffers]
        _semantic.builder.op(f"tle.{name}", handles, unsigned=input.dtype.is_int_unsigned())

    operation.__name__ = operation.__qualname__ = name
    operation.__doc__ = f"""Writes {meaning} into ``result``.

    All three are buffers or views of one shape and dtype. They may overlap: the inputs are read first.
    """
    return builtin(operation)


add = _elementwise("add", "``input + other``")
sub = _elementwise("sub", "``input - other``")
mul = _elementwise("mul", "``input * other``")
div = _elementwise("div", "``input / other``, truncated toward zero for integers,")
max = _elementwise("max", "the larger of ``input`` and ``other``")
min = _elementwise("min", "the smaller of ``input`` and ``other``")
