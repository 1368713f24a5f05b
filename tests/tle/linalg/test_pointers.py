"""What the pointer analysis says of each access."""

import pytest
import torch
import triton
import triton.language as tl

import tle
from helpers import line_of
from tle_codegen.analysis.pointers import PointerAnalysis, describe


@triton.jit
def patterns(x, y, indices, flags, n, stride, CASE: tl.constexpr):
    lanes = tl.arange(0, 16)
    row, column, start = tl.arange(0, 8)[:, None], lanes[None, :], tl.program_id(0) * 16
    picked = tl.load(indices + row)  # picks rows
    if CASE == "tail":
        value = tl.load(x + start + lanes, start + lanes < n)
    elif CASE == "tile":
        value = tl.load(x + row * stride + column, (row < n) & (column >= n))
    elif CASE == "transposed":
        value = tl.load(x + tl.trans(row * stride + column))
    elif CASE == "reversed":
        value = tl.load(x + n - (lanes << 1))
    elif CASE == "widened":
        value = tl.load(x + row.to(tl.int64) * stride + column)
    elif CASE == "flattened":
        value = tl.load(x + tl.reshape(row * 16 + column, [4, 32]))
    elif CASE == "sliced":
        value = tl.load(tle.dsa.extract_slice(x + row * stride + column, (n, 1), (2, 4), (1, 3)))
    elif CASE == "gathered":
        value = tl.load(x + picked * stride + column, (picked >= 0) & (column < n))
    elif CASE == "triangle":
        value = tl.load(x + row * stride + column, column <= row)
    elif CASE == "wrapped":
        value = tl.load(x + (start + lanes) % n)
    elif CASE == "narrow":
        value = tl.load(x + (start + lanes).to(tl.int8))
    elif CASE == "discrete":
        value = tl.load(x + lanes, tl.load(flags + lanes))
    elif CASE == "uneven":
        value = tl.load(x + tl.ravel(row * stride + column))
    elif CASE == "advanced" or CASE == "spreading":
        pointers, value = x + row * stride + column, tl.zeros([8, 16], tl.float32)
        for step in range(n):
            value += tl.load(pointers)
            pointers += step if CASE == "advanced" else row
    elif CASE == "either":
        value = tl.load((x if n > 3 else y + 1) + lanes)
    elif CASE == "unaligned":
        value = tl.load(x + lanes, stride + lanes < n)
    tl.store(y, tl.sum(value))


def access_of(case):
    x, indices, flags = torch.zeros(1), torch.zeros(1, dtype=torch.int32), torch.zeros(1, dtype=torch.bool)
    function = tle.compile(patterns, x, x, indices, flags, 5, 7, case, target="check")._source.function
    return PointerAnalysis(function).accesses()[-2]


@pytest.mark.parametrize(
    ("case", "kind", "strides"),
    [
        ("tail", "contiguous", ["1"]),
        ("tile", "contiguous", ["stride", "1"]),
        ("transposed", "strided", ["1", "stride"]),
        ("reversed", "strided", ["-2"]),
        ("widened", "contiguous", ["stride", "1"]),
        ("flattened", "contiguous", ["32", "1"]),
        ("sliced", "strided", ["stride", "3"]),
        ("advanced", "contiguous", ["stride", "1"]),
        ("gathered", "row gather", ["irregular", "1"]),
        ("triangle", "row gather", ["stride", "1"]),
        ("spreading", "row gather", ["irregular", "1"]),
        ("wrapped", "scalar fallback", ["irregular"]),
        ("narrow", "scalar fallback", ["irregular"]),
        ("discrete", "scalar fallback", ["1"]),
        ("uneven", "scalar fallback", ["irregular"]),
    ],
)
def test_kind_base_and_strides(case, kind, strides):
    access = access_of(case)
    assert (access.kind.value, access.base.name, list(map(describe, access.strides))) == (kind, "x", strides)


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ("gathered", f"along axis 0, `picked` (line {line_of(patterns, 'picks rows')}) is read from memory"),
        ("tile", "strides [stride, 1], masked to a box"),
        ("triangle", "gives each row a length of its own"),
        ("wrapped", "is a remainder"),
        ("narrow", "may wrap"),
        ("discrete", "may turn off any element"),
        ("spreading", "changes its pattern in a loop"),
    ],
)
def test_reasons_are_in_the_authors_words(case, reason):
    assert reason in access_of(case).reason


def test_a_branch_gives_two_sources_and_no_base():
    access = access_of("either")
    assert ([source.name for source in access.sources], access.base) == (["x", "y"], None)


@pytest.mark.parametrize(("case", "may_wrap"), [("tail", False), ("tile", False), ("unaligned", True)])
def test_aligned_tiles_are_known_not_to_wrap(case, may_wrap):
    bounds = [bound for condition in access_of(case).conditions for bound in condition.bounds.values()]
    assert {bound.may_wrap for bound in bounds} == {may_wrap}
