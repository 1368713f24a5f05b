"""Arguments that a kernel would misread are refused."""

from typing import NamedTuple

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

import tle
from helpers import line_of
from tle_codegen.target import get_target


class Pair(NamedTuple):
    first: object
    second: object


class Swapped(NamedTuple):
    second: object
    first: object


@triton.jit
def put(out, value, SCALE: tl.constexpr):
    tl.store(out, value * SCALE)


@triton.jit
def put_second(out, pair, SCALE: tl.constexpr):
    tl.store(out, pair.second * SCALE)


@pytest.mark.parametrize(
    ("kernel", "first", "second", "complaint"),
    [
        (put, (5, 2), (5, 3), "the constant `SCALE` = 2, not 3"),
        (put, (5, 2), (5, 2.0), "the constant `SCALE` = 2, not 2.0"),
        (put, (1, 2), (8, 2), "the constant `value` = 1, not 8"),
        (put, (5, 2), (2**32 + 2, 2), "`value` of type i32, which cannot hold 4294967298"),
        (put, (5, 2), (2.5, 2), "cannot hold 2.5"),
        (put, (True, 2), (2, 2), "u1, which cannot hold 2"),
        (put, (2**63, 2), (-1, 2), "u64, which cannot hold -1"),
        (put, (0.5, 2), (None, 2), "fp32, not None"),
        (put_second, (Pair(2, 1), 2), (Pair(2, 3), 2), r"the constant `pair\[1\]` = 1"),
        (put_second, (Pair(2, 3), 2), (Pair(2, 2**40), 2), "cannot hold"),
        (put_second, (Pair(2, 3), 2), (Swapped(2, 3), 2), "with the fields"),
        (put_second, (Pair(2, 3), 2), ((2,), 2), "a tuple of 2"),
        (put_second, (Pair(torch.zeros(1), 3), 2), (Pair(torch.zeros(1).half(), 3), 2), "not of torch.float16"),
    ],
)
def test_a_compiled_kernel_refuses_what_it_was_not_compiled_for(kernel, first, second, complaint):
    out = torch.zeros(1)
    compiled = tle.compile(kernel, out, *first, target="check")
    with pytest.raises(TypeError, match=complaint) as raised:
        compiled[(1,)](out, *second)
    assert raised.value.line == line_of(kernel, "def ") and out.item() == 0


@pytest.mark.parametrize(("first", "second"), [(5, 1), (5, np.int64(7)), (2**40, 3), (0.5, 3), (32, 33)])
def test_a_compiled_kernel_takes_what_its_types_hold(first, second):
    out = torch.zeros(1)
    put[(1,)](out, first, 2)[(1,)](out, second, 2)
    assert out.item() == 2 * second


def test_a_compiled_kernel_assumes_only_the_alignment_that_still_holds(monkeypatch):
    facts = []

    def load(artifact, source):
        return lambda grid, arguments: facts.append([bool(argument.facts) for argument in source.function.args])

    monkeypatch.setattr(get_target("cuda:80"), "load", load)
    out = torch.zeros(2)
    compiled = tle.compile(put_second, out, Pair(1, 32), 2, target="cuda:80")
    for pointer, number in [(out, 48), (out, 33), (out[1:], 32)]:
        compiled[(1,)](pointer, Pair(1, number), 2)
    assert facts == [[True, True], [True, False], [False, True]]


@triton.jit
def narrow(out, value: tl.int32):
    tl.store(out, value)


def test_an_annotation_drops_no_bits():
    out = torch.zeros(1)
    narrow[(1,)](out, -7)
    with pytest.raises(tle.LaunchError, match="cannot hold 4294967298"):
        narrow[(1,)](out, 2**32 + 2)
    assert out.item() == -7


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        (np.int64(2), r"`value` .* numpy.int64.*int\(\.\.\.\)"),
        (np.float32(2), r"float\(\.\.\.\)"),
        ((1, np.int32(2)), r"`value\[1\]`"),
        (np.zeros(2), "torch.from_numpy"),
        ([1, 2], r"tuple\(\.\.\.\)"),
        (2**64, "does not fit in 64 bits"),
        (object(), "annotate the parameter with `: tl.constexpr`"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_an_argument_with_no_type_is_named_with_its_fix(value, complaint):
    with pytest.raises(TypeError, match=complaint) as raised:
        put[(1,)](torch.zeros(1), value, 2)
    assert raised.value.line == line_of(put, "def ")


def test_a_constexpr_argument_is_hashable():
    with pytest.raises(TypeError, match="hashable, and `SCALE` is a list"):
        put[(1,)](torch.zeros(1), 2, [2])


@triton.jit
def store_size(out, TILES: tl.constexpr):
    tl.store(out, TILES.size)


def test_a_compiled_kernel_refuses_an_object_that_has_changed_since():
    class Tiles:
        size = 2

    out, tiles = torch.zeros(1), Tiles()
    compiled = store_size[(1,)](out, tiles)
    compiled[(1,)](out, tiles)
    tiles.size = 3
    with pytest.raises(TypeError, match="the constant `TILES` before `size` changed"):
        compiled[(1,)](out, tiles)
