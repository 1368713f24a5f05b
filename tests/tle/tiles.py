"""Runs a jit function on whole tensors, so that a test of an op needs no kernel of its own."""

import math

import torch
import triton
import triton.language as tl

from helpers import Output


@triton.constexpr_function
def count(shape):
    return math.prod(shape)


@triton.jit
def tile_at(pointer, SHAPE: tl.constexpr):
    if len(SHAPE) == 0:
        return pointer
    else:
        return pointer + tl.reshape(tl.arange(0, count(SHAPE)), SHAPE)


@triton.jit
def apply(FUNCTION: tl.constexpr, inputs, outputs, SHAPES, OPTIONS):
    tiles = ()
    for position in tl.static_range(len(inputs)):
        tiles += (tl.load(tile_at(inputs[position], SHAPES[position])),)
    results = FUNCTION(*tiles, *OPTIONS)
    for position in tl.static_range(len(outputs)):
        tl.store(tile_at(outputs[position], results[position].shape), results[position])


def constants(value):
    """Triton 3.6 can index and unpack a tuple of constants, but not a constant tuple."""
    return tuple(map(constants, value)) if isinstance(value, tuple) else tl.constexpr(value)


def check(device, function, inputs, expected, *options, **tolerances):
    """``function(*tiles, *options)`` gives a tuple of tiles, which must equal ``expected`` once they are stored."""
    expected = [torch.as_tensor(tensor) for tensor in expected]
    outputs = [Output(tensor.shape, tensor.dtype, device) for tensor in expected]
    shapes = tuple(tuple(tensor.shape) for tensor in inputs)
    inputs = tuple(tensor.contiguous().to(device) for tensor in inputs)
    apply[(1,)](function, inputs, tuple(output.tensor for output in outputs), constants(shapes), constants(options))
    for position, (output, tensor) in enumerate(zip(outputs, expected)):
        try:
            output.check(tensor, **tolerances)
        except AssertionError as error:
            raise AssertionError(f"result {position} of {function.__name__}: {error}") from None
