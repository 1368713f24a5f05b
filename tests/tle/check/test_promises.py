"""What a kernel promises the compiler: alignment, contiguity, constancy and independent copies."""

import pytest
import torch
import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa


@triton.jit
def promised(x, DIVISOR: tl.constexpr, RUN: tl.constexpr, SAME: tl.constexpr):
    if DIVISOR is not None:
        x = tl.multiple_of(x, DIVISOR)
    if RUN is not None:
        x = tl.max_contiguous(x, RUN)
    if SAME is not None:
        x = tl.max_constancy(x, SAME)
    return x


@triton.jit
def gathered(x, indices, out, ON: tl.constexpr, DIVISOR: tl.constexpr, RUN: tl.constexpr, SAME: tl.constexpr):
    lanes = tl.arange(0, 8)
    index = tl.load(indices + lanes)
    if ON == "pointers":
        pointers = promised(x + index, DIVISOR, RUN, SAME)
    else:
        pointers = x + promised(index if ON == "loaded" else index + tl.program_id(0), DIVISOR, RUN, SAME)
    tl.store(out + lanes, tl.load(pointers))


TWO_RUNS = [8, 9, 10, 11, 4, 5, 6, 7]


@pytest.mark.parametrize(
    ("indices", "on", "promises", "broken"),
    [
        (TWO_RUNS, "loaded", (4, 4, None), None),
        (TWO_RUNS, "loaded", (8, 4, None), "element .4. .* tl.multiple_of.*, 8"),
        (TWO_RUNS, "loaded", (4, 8, None), "element .4. .* tl.max_contiguous.*, 8"),
        (TWO_RUNS, "loaded", (4, None, None), "element .1. .* tl.multiple_of"),
        (TWO_RUNS, "computed", (4, None, None), None),
        (TWO_RUNS, "pointers", (16, 4, None), None),
        (TWO_RUNS, "pointers", (32, 4, None), "tl.multiple_of"),
        ([0, 2, 4, 6] * 2, "pointers", (None, 2, None), "tl.max_contiguous"),
        ([0, 6, 12, 3] * 2, "computed", (3, None, None), None),
        ([0, 6, 12, 4] * 2, "computed", (3, None, None), "element .3. .* tl.multiple_of"),
        ([5, 5, 5, 5, 2, 2, 2, 2], "loaded", (None, None, 4), None),
        ([5, 5, 2, 2, 2, 2, 1, 1], "loaded", (None, None, 4), "element .2. .* tl.max_constancy"),
    ],
)
def test_promises_about_a_vector(caught, indices, on, promises, broken):
    out = torch.zeros(8)
    arguments = torch.arange(16.0), torch.tensor(indices), out, on, *promises
    if broken:
        with caught("undefined-value", gathered, "tl.store", broken):
            gathered[(1,)](*arguments)
    else:
        gathered[(1,)](*arguments)
        assert out.tolist() == indices


@triton.jit
def from_start(x, starts, out, start, ON: tl.constexpr):
    lanes, buffer = tl.arange(0, 4), dsa.alloc([4], tl.float32, dsa.UB)
    if ON == "argument":
        first = x + tl.multiple_of(start, 4)
    elif ON == "pointer":
        first = tl.multiple_of(x + start, 16)
    else:
        first = x + tl.multiple_of(tl.load(starts), 4)
    dsa.copy(first + lanes, buffer)
    dsa.copy(buffer, out + lanes)


@pytest.mark.parametrize(("on", "note"), [("argument", None), ("pointer", "x + start"), ("loaded", "tl.load")])
def test_promises_about_a_scalar(caught, on, note):
    x, out = torch.arange(16.0), torch.zeros(4)
    from_start[(1,)](x, torch.tensor([12]), out, 12, on)
    assert out.tolist() == [12, 13, 14, 15]
    with caught("undefined-value", from_start, "out + lanes", "false promise tl.multiple_of", note):
        from_start[(1,)](x, torch.tensor([6]), out, 6, on)


@triton.jit
def sum_either_way(x, n):
    if n % 8 == 0:
        n = tl.multiple_of(n, 8)
    return tl.sum(tl.load(x + tl.arange(0, 16), tl.arange(0, 16) < n, 0))


@triton.jit
def calls_either_way(x, out, n):
    tl.store(out, sum_either_way(x, n))


def test_a_promise_about_a_parameter_does_not_leave_its_branch():
    out = torch.zeros(1)
    calls_either_way[(1,)](torch.ones(16), out, 5)
    assert out.item() == 5


@triton.jit
def in_steps(x, out, first, end, STEP: tl.constexpr):
    lanes = tl.arange(0, 4)
    for start in range(first, end, STEP):
        start = tl.multiple_of(start, 4)
        tl.store(out + lanes, tl.load(x + start + lanes))


@pytest.mark.parametrize(("first", "end", "step"), [(0, 9, 4), (16, 7, -4)])
def test_a_promise_about_the_index_of_a_loop(caught, first, end, step):
    x, out = torch.arange(32.0), torch.zeros(4)
    in_steps[(1,)](x, out, first, end, step)
    assert out.tolist() == [8, 9, 10, 11]
    with caught("undefined-value", in_steps, "out + lanes", "false promise tl.multiple_of", "range(first"):
        in_steps[(1,)](x, out, first, end, step // 2)


@triton.jit
def aligned_rows(x, out, stride):
    rows, columns = tl.arange(0, 4)[:, None], tl.arange(0, 8)[None, :]
    pointers = tl.max_contiguous(tl.multiple_of(x + rows * stride + columns, [16, 16]), [1, 8])
    tl.store(out + rows * 8 + columns, tl.load(pointers))


def test_the_alignment_of_a_tile_is_that_of_its_rows(caught):
    x, out = torch.randn(4, 12), torch.zeros(4, 8)
    aligned_rows[(1,)](x, out, 12)
    assert torch.equal(out, x[:, :8])
    with caught("undefined-value", aligned_rows, "tl.store", r"element \[1, 0\]"):
        aligned_rows[(1,)](x, out, 10)


@triton.jit
def ragged(x, out, n, limit, WRAP: tl.constexpr):
    rows = tl.program_id(0) * 8 + tl.arange(0, 8)
    kept = tl.max_contiguous(tl.multiple_of(rows % n if WRAP else tl.where(rows < n, rows, 0), 8), 8)
    tl.store(out + rows, tl.load(x + kept, kept < n), rows < limit)


@pytest.mark.parametrize("wrap", [False, True])
def test_a_tail_that_is_masked_off_may_break_a_promise(caught, wrap):
    x, out = torch.randn(13), torch.zeros(16)
    ragged[(2,)](x, out, 13, 13, wrap)
    assert torch.equal(out[:13], x)
    with caught("undefined-value", ragged, "tl.store", r"element \[5\].*max_contiguous", note="kept ="):
        ragged[(2,)](x, out, 13, 16, wrap)


@triton.jit
def double_row(x, row, shift, PROMISE: tl.constexpr):
    lanes, buffer = tl.arange(0, 4), dsa.alloc([4], tl.float32, dsa.UB)
    dsa.copy(x + row * 4 + lanes, buffer, inter_no_alias=True)
    dsa.add(buffer, buffer, buffer)
    dsa.copy(buffer, x + row * 4 + shift + lanes, inter_no_alias=PROMISE)


@triton.jit
def double_rows(x, shift, PROMISE: tl.constexpr, WHILE: tl.constexpr):
    if WHILE:
        row = 0
        while row < 3:
            double_row(x, row, shift, PROMISE)
            row += 1
    else:
        for row in range(3):
            double_row(x, row, shift, PROMISE)


@pytest.mark.parametrize("keyword", ["for", "while"])
def test_copies_that_promise_not_to_meet_across_iterations(keyword):
    x = torch.ones(16)
    double_rows[(1,)](x, 0, True, keyword == "while")
    assert x.tolist() == [2] * 12 + [1] * 4
    double_rows[(1,)](x, 4, False, keyword == "while")
    assert x[::4].tolist() == [2, 4, 8, 16]
    with pytest.raises(tle.CheckError, match="race: iteration 1 of a copy with inter_no_alias reads element 4 of `x`"):
        double_rows[(1,)](x, 2, True, keyword == "while")
