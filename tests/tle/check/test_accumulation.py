"""Sums that several programs build with atomics, where one of them has to clear or seed the sum first."""

import pytest
import torch
import triton
import triton.language as tl

import tle
from helpers import line_of


@triton.jit
def split_sum(other, out, who, HOW: tl.constexpr):
    lanes = tl.arange(0, 16)
    if HOW == "late":
        tl.atomic_add(out + lanes, 1.0)  # early
    if tl.program_id(0) == who:
        tl.store(out + lanes, 0.0)
    if HOW == "another sum first":
        tl.atomic_add(other + lanes, 1.0)
    if HOW == "maximum":
        tl.atomic_max(out + lanes, 1.0)
    elif HOW == "observed":
        tl.store(other + 16 * tl.program_id(0) + lanes, tl.atomic_add(out + lanes, 1.0))
    elif HOW != "late":
        tl.atomic_add(out + lanes, 1.0)


@pytest.mark.parametrize("how", ["plain", "another sum first", "maximum", "observed", "late"])
def test_one_program_clears_and_all_add(how):
    split_sum[(1,)](torch.zeros(64), torch.zeros(16), 0, how)
    for who in (0, 2, 3):
        with pytest.raises(tle.CheckError, match="element 0 of `out`") as raised:
            split_sum[(4,)](torch.zeros(64), torch.zeros(16), who, how)
        error = raised.value
        assert error.kind == "race"
        assert line_of(split_sum, "tl.store(out") in (error.line, error.notes[0].location.line)


@triton.jit
def stream_k(flag, out, who, POLL: tl.constexpr):
    lanes = tl.arange(0, 16)
    if tl.program_id(0) == who:
        tl.store(out + lanes, 1.0)
        tl.atomic_xchg(flag, 1)
    else:
        if POLL == "volatile":
            while tl.load(flag, volatile=True) == 0:
                pass
        else:
            while tl.atomic_cas(flag, 1, 1, sem="acquire" if POLL == "acquire" else "relaxed") != 1:
                pass
        if POLL == "fenced":
            tl.atomic_add(flag, 0, sem="acquire")
        tl.atomic_add(out + lanes, 1.0)


@pytest.mark.parametrize("poll", ["acquire", "volatile", "fenced"])
def test_a_flag_orders_the_first_store_before_the_additions(poll):
    for who in (0, 2, 3):
        out = torch.full((16,), 7.0)
        stream_k[(4,)](torch.zeros(1, dtype=torch.int32), out, who, poll)
        assert out.tolist() == [4] * 16


def test_a_relaxed_flag_does_not(caught):
    with caught("race", stream_k, "tl.atomic_add(out", note="tl.store"):
        stream_k[(4,)](torch.zeros(1, dtype=torch.int32), torch.zeros(16), 0, "relaxed")


@triton.jit
def first_to_lock_stores(lock, count, out):
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    if tl.load(count) == 0:
        tl.atomic_xchg(count, 1)
        tl.store(out, 1)
    else:
        tl.atomic_add(out, 1)
    tl.atomic_xchg(lock, 0)


@triton.jit
def last_to_arrive_clears(arrived, total, out):
    tl.atomic_add(total, 1, sem="relaxed")
    if tl.atomic_add(arrived, 1) == tl.num_programs(0) - 1:
        tl.store(out, tl.load(total))
        tl.store(total, 0)
        tl.store(arrived, 0)


@pytest.mark.parametrize("kernel", [first_to_lock_stores, last_to_arrive_clears], ids=lambda kernel: kernel.__name__)
def test_a_lock_or_a_count_orders_plain_stores_among_atomics(kernel):
    first, second, out = torch.zeros(3, 1, dtype=torch.int32)
    kernel[(5,)](first, second, out)
    assert out.item() == 5
