"""Events and waits that go wrong on a chip. The checker and the simulator must agree on them."""

import signal

import pytest
import torch
import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa
from helpers import line_of


@pytest.fixture(params=["check", "sim"])
def oracle(request, on_the_checker):
    with tle.target(request.param):
        yield request.param


@triton.jit
def produce(a, middle, step):
    tile = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    tl.store(middle + step * 256 + tile, tl.dot(tl.load(a + tile), tl.load(a + tile)))
    dsa.sync_block_set("cube", "vector", 0)


@triton.jit
def consume(middle, out, step):
    dsa.sync_block_wait("cube", "vector", 0)
    half = step * 256 + dsa.sub_vec_id() * 128 + tl.arange(0, 128)
    tl.store(out + half, tl.load(middle + half) + 1)


@triton.jit(do_not_specialize=["steps", "lead", "taken"])
def throttled(a, middle, out, steps, lead, taken):
    """The cube is at most ``lead`` steps ahead."""
    with tle.scope(core_mode="vector"):
        for step in range(taken):
            consume(middle, out, step)
            if step + lead < steps:
                dsa.sync_block_set("vector", "cube", 1)
    with tle.scope(core_mode="cube"):
        for step in range(steps):
            if step >= lead:
                dsa.sync_block_wait("vector", "cube", 1)
            produce(a, middle, step)


@triton.jit(do_not_specialize=["steps"])
def unscoped(a, middle, out, steps, ANSWERS: tl.constexpr):
    for step in range(steps):
        produce(a, middle, step)
        consume(middle, out, step)
        if ANSWERS:
            dsa.sync_block_set("vector", "cube", 1)
            dsa.sync_block_wait("vector", "cube", 1)


def run(kernel, steps, *arguments):
    out = torch.zeros(steps, 256)
    kernel[(1,)](torch.ones(16, 16).half(), torch.zeros(steps, 256), out, steps, *arguments)
    assert (out == 17).all()


def test_an_event_counts_to_15(oracle, caught):
    run(throttled, 40, 15, 40)
    with caught("overflow", produce, "sync_block_set", "can be set 16 times"):
        run(throttled, 40, 16, 40)


def test_an_event_that_overflows_only_if_the_receiver_is_slow(oracle, caught):
    run(unscoped, 15, False)
    run(unscoped, 20, True)
    with caught("overflow", produce, "sync_block_set", "can be set 16 times"):
        run(unscoped, 16, False)


def test_an_event_that_is_left_set(oracle, caught):
    with caught("race", produce, "sync_block_set", "(?s)would pass early.*for 2 of its sets"):
        run(throttled, 5, 5, 3)


@triton.jit
def spare_set(a, middle, out, steps):
    with tle.scope(core_mode="cube"):
        for step in range(steps):
            produce(a, middle, step)
        dsa.sync_block_set("cube", "vector", 2)
    with tle.scope(core_mode="vector"):
        for step in range(steps):
            consume(middle, out, step)


def test_only_compiling_for_ascend_warns_of_an_event_left_set():
    with tle.target("cpu"):
        run(spare_set, 3)
    with pytest.warns(tle.KernelWarning, match="the next program on the core finds it set") as warned:
        tle.compile(spare_set, torch.float16, torch.float32, torch.float32, 3, target="Ascend910B4")
    assert warned.pop(tle.KernelWarning).lineno == line_of(spare_set, "sync_block_set")


@triton.jit
def barrier(arrived, out, HOW: tl.constexpr):
    tl.atomic_add(arrived, 1)
    spins = 0
    while tl.load(arrived, volatile=True) < tl.num_programs(0):
        if HOW == "counts":
            spins += 1
        if HOW == "stores":
            tl.store(out + tl.program_id(0), 2)
    tl.store(out + tl.program_id(0), 1 + tl.minimum(spins, 0))


@pytest.mark.parametrize("how", ["spins", "counts", "stores"])
def test_a_barrier_over_more_programs_than_run_at_once(oracle, caught, how):
    resident = {"check": 1024, "sim": 40}[oracle]
    out = torch.zeros(resident + 1, dtype=torch.int32)
    fitting = resident if how == "spins" else 3
    barrier[(fitting,)](torch.zeros(1, dtype=torch.int32), out, how)
    assert out.sum() == out[:fitting].count_nonzero() == fitting
    with caught("deadlock", barrier, "while", "1 more cannot start"):
        barrier[(resident + 1,)](torch.zeros(1, dtype=torch.int32), out, how)


@triton.jit
def gated_product(flag, a, out):
    tile = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    while tl.load(flag, volatile=True) == 0:
        pass
    tl.store(out + tile, tl.dot(tl.load(a + tile), tl.load(a + tile)) + 1)


def test_a_kernel_with_a_product_polls_on_every_core(oracle, caught):
    a, out = torch.ones(16, 16).half(), torch.zeros(16, 16)
    with caught("deadlock", gated_product, "while"):
        gated_product[(1,)](torch.tensor([0]), a, out)
    assert not out.any()
    gated_product[(1,)](torch.tensor([1]), a, out)
    assert (out == 17).all()


@triton.jit
def count_in_memory(x, n, WHILE: tl.constexpr):
    if WHILE:
        while tl.load(x) != n:
            tl.store(x, tl.load(x) + 1)
    else:
        for _ in range(n):
            tl.store(x, tl.load(x) + 1)


@pytest.mark.parametrize("keyword", ["for", "while"])
def test_an_interrupt_stops_a_long_loop(oracle, keyword):
    x = torch.tensor([0])
    count_in_memory[(1,)](x, 96, keyword == "while")
    assert x.item() == 96

    def interrupt(*_):
        if x.item() > 96:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            raise KeyboardInterrupt

    previous = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.02, 0.02)
    try:
        with pytest.raises(KeyboardInterrupt):
            count_in_memory[(1,)](x, 2**30, keyword == "while")
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
