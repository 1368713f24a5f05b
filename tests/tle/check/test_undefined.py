"""Undefined values that reach a store, an address or a branch, each beside a twin that passes."""

import pytest
import torch
import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa


@triton.jit
def padded_sum(x, out, n, FIX: tl.constexpr):
    lanes = tl.arange(0, 16)
    values = tl.load(x + lanes, lanes < n, other=0.0 if FIX == "other" else None)
    if FIX == "where":
        values = tl.where(lanes < n, values * 1.0, 0.0)
    elif FIX == "multiply":
        values *= lanes < n
    tl.store(out, tl.sum(values))


@pytest.mark.parametrize("fix", ["other", "where"])
def test_masked_elements_that_are_filled_or_dropped(fix):
    out = torch.zeros(1)
    padded_sum[(1,)](torch.ones(11), out, 11, fix)
    assert out.item() == 11


@pytest.mark.parametrize("fix", ["none", "multiply"])
def test_masked_elements_without_other(caught, fix):
    padded_sum[(1,)](torch.ones(16), torch.zeros(1), 16, fix)
    with caught("undefined-value", padded_sum, "tl.store", "no `other`", note="tl.load"):
        padded_sum[(1,)](torch.ones(11), torch.zeros(1), 11, fix)


@triton.jit
def copy_with_tail(x, out, copied_in, copied_out):
    lanes = tl.arange(0, 12)
    staging = dsa.alloc([12], tl.float32, dsa.UB)
    doubled = dsa.alloc([12], tl.float32, dsa.UB)
    dsa.copy(x + lanes, staging, [copied_in])
    dsa.add(staging, staging, doubled)
    dsa.copy(doubled, out + lanes, [copied_out])


def test_the_tail_of_a_copy(caught):
    x, out = torch.randn(12), torch.zeros(12)
    copy_with_tail[(1,)](x, out, 7, 7)
    assert torch.equal(out[:7], 2 * x[:7])
    with caught(
        "undefined-value", copy_with_tail, "out + lanes", r"element \[7\].*\n(.|\n)*`staging`", note="staging ="
    ):
        copy_with_tail[(1,)](x, out, 7, 8)


@triton.jit
def reuse(x, out, FRESH: tl.constexpr):
    lanes = tl.arange(0, 4)
    buffer = dsa.alloc([4], tl.float32, dsa.UB)
    for trip in range(2):
        if FRESH:
            buffer = dsa.alloc([4], tl.float32, dsa.UB)  # each trip
        dsa.copy(x + trip * 4 + lanes, buffer, [4 - trip])
        tl.store(out + trip * 4 + lanes, dsa.to_tensor(buffer))


def test_an_allocation_in_a_loop_keeps_nothing(caught):
    x, out = torch.arange(8.0), torch.zeros(8)
    reuse[(1,)](x, out, FRESH=False)
    assert out.tolist() == [0, 1, 2, 3, 4, 5, 6, 3]
    with caught("undefined-value", reuse, "tl.store", note="each trip"):
        reuse[(1,)](x, out, FRESH=True)


@triton.jit
def use(indices, x, n, AS: tl.constexpr):
    lanes = tl.arange(0, 4)
    index = tl.load(indices + lanes, lanes < n)
    last = dsa.extract_element(index, [3])
    if AS == "address":
        tl.store(x + index, 1)  # address
    elif AS == "mask":
        tl.store(x + lanes, 1, index >= 0)  # mask
    elif AS == "branch":
        if last > 0:  # branch
            tl.store(x + lanes, 1)
    elif AS == "bound":
        for trip in range(last + 1):  # bound
            tl.store(x + trip, 1)
    elif AS == "while":
        while last >= 0:  # while
            tl.store(x + last, 1)
            last -= 1
    elif AS == "extent":
        dsa.copy(dsa.to_buffer(lanes * 0 + 1), x + lanes, [last + 1])  # extent
    elif AS == "offset":
        tl.store(x + lanes, dsa.extract_element(lanes - 2, [last]))  # offset
    else:
        tl.atomic_max(x + lanes, tl.minimum(index + 1, 1))  # atomic


@pytest.mark.parametrize("how", ["address", "mask", "branch", "bound", "while", "extent", "offset", "atomic"])
def test_each_use_of_an_undefined_value(caught, how):
    indices, x = torch.arange(4, dtype=torch.int32), torch.zeros(4, dtype=torch.int32)
    use[(1,)](indices, x, 4, how)
    assert x.tolist() == [1] * 4
    with caught("undefined-value", use, f"# {how}", note="tl.load"):
        use[(1,)](indices, x, 3, how)


@triton.jit
def guarded_gather(indices, x, out, n):
    lanes = tl.arange(0, 8)
    index = tl.load(indices + lanes, lanes < n)
    first = tl.load(x + index, (index >= 0) & (lanes < n), other=0)
    second = tl.load(x + index, ~((lanes >= n) | (index < 0)), other=0)
    tl.store(out + lanes, first + second + index * (lanes < n))


def test_and_with_false_or_with_true_and_times_zero_are_defined():
    out = torch.zeros(8, dtype=torch.int64)
    guarded_gather[(1,)](torch.tensor([2, -1, 0]), torch.tensor([10, 20, 30]), out, 3)
    assert out.tolist() == [62, -1, 20, 0, 0, 0, 0, 0]


@triton.jit
def product(a, b, out, rows, inner):
    i, j = tl.arange(0, 16)[:, None], tl.arange(0, 16)[None, :]
    left = tl.load(a + i * 16 + j, (i < rows) & (j < inner))
    right = tl.load(b + i * 16 + j, i < inner, other=0.0)
    tl.store(out + i * 16 + j, tl.cumsum(tl.dot(left, right), 0), i < rows)


def test_a_dot_keeps_undefined_rows_apart_but_not_an_undefined_depth(caught):
    a, b, out = torch.randn(3, 16, 16)
    product[(1,)](a, b, out, 5, 16)
    torch.testing.assert_close(out[:5], (a @ b).cumsum(0)[:5])
    with caught("undefined-value", product, "tl.store", note="left ="):
        product[(1,)](a, b, out, 5, 12)


@triton.jit
def partial_operation(x, out, n, OPERATION: tl.constexpr):
    lanes = tl.arange(0, 2)
    operand = tl.load(x + lanes)
    if OPERATION == "divide":
        result = 6 // operand  # divide
    elif OPERATION == "shift":
        result = 1 << operand  # shift
    else:
        result = (operand * 10.0).to(tl.int8)  # convert
    tl.store(out + lanes, result, lanes < n)


@pytest.mark.parametrize("operation, bad, expected", [("divide", 0, 2), ("shift", 32, 8), ("convert", 13, 30)])
def test_operations_with_no_result(caught, operation, bad, expected):
    x, out = torch.tensor([3, bad], dtype=torch.int32), torch.zeros(2, dtype=torch.int32)
    partial_operation[(1,)](x, out, 1, operation)
    assert out.tolist() == [expected, 0]
    with caught("undefined-value", partial_operation, "tl.store", note=f"# {operation}"):
        partial_operation[(1,)](x, out, 2, operation)


@triton.jit
def promises(n):
    tl.device_assert(n < 10, "n is small")
    tl.assume(n > 2)


def test_assertions_and_assumptions(caught):
    promises[(1,)](5)
    with pytest.raises(tle.LaunchError, match="n is small"):
        promises[(1,)](10)
    with caught("undefined-value", promises, "tl.assume", "assumption is false"):
        promises[(1,)](2)


@triton.jit
def show(x, n):
    lanes = tl.arange(0, 2)
    tl.device_print("x", tl.load(x + lanes, lanes < n))


def test_printing_an_undefined_element_says_so(capsys):
    show[(1,)](torch.tensor([1.5]), 1)
    assert capsys.readouterr().out == "pid (0, 0, 0) idx (0) x: 1.500000\npid (0, 0, 0) idx (1) x: undefined\n"


@triton.jit
def count_down(out, step):
    for index in range(3, 0, step):
        tl.store(out + index, index)


def test_only_a_constant_step_may_be_negative(caught):
    out = torch.zeros(4)
    count_down[(1,)](out, tl.constexpr(-1))
    assert out.tolist() == [0, 1, 2, 3]
    with caught("undefined-value", count_down, "for index", "only a constant step"):
        count_down[(1,)](out, -1)
