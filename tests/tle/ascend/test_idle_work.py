"""What TLE foresees of the cores' work must hold after the vendor compiler has simplified the kernel."""

import pytest
import torch
import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa
from suite import test_idle_work as idle
from suite.test_idle_work import small, tile


@triton.jit
def doubled(x):
    return 2 * x


@idle.each_identity
@pytest.mark.parametrize("where", ["operand", "result"])
def test_an_identity_leaves_the_vector_cores_nothing_to_do(identity, where):
    def uses_vector_cores(function):
        compiled = tle.compile(idle.powers, *[torch.half] * 3, 4, function, where, target="Ascend910B4")
        return "_mix_aiv" in compiled.asm["hivm"]

    assert uses_vector_cores(doubled)
    assert not uses_vector_cores(identity)


@tle.jit
def add_zero(x):
    tl.store(x + tile(), tl.load(x + tile()) + 0.0)


def test_a_negative_zero_keeps_its_sign_when_zero_is_added():
    with tle.target("sim"):
        add_zero[(1,)](x := torch.full((32, 32), -0.0))
    assert x.signbit().all()


@triton.jit
def plus_what_one_trip_gives(x):
    """Only the vendor compiler sees that this adds zero."""
    zero = tl.full(x.shape, 1, x.dtype)
    for _ in range(1):
        zero = tl.zeros(x.shape, x.dtype)
    return x + zero


@pytest.mark.falls_back(match="copies each computed operand")
@pytest.mark.parametrize("where", ["operand", "result"])
def test_an_access_that_the_cube_has_taken_is_given_back(where):
    with tle.target("sim"):
        idle.test_a_product_feeds_the_next_through_memory("cpu", plus_what_one_trip_gives, where)


@tle.jit
def halves_of_a_reshaped_product(a, b, scratch, out, steps, EVENTS: tl.constexpr):
    half = dsa.sub_vec_id() * 512 + tile(16)
    for step in range(steps):
        product = tl.dot(tl.load(a + step * 1024 + tile()), tl.load(b + tile()))
        tl.store(scratch + tile()[None, :, :], tl.reshape(product, [1, 32, 32]))
        if EVENTS:
            dsa.sync_block_set("cube", "vector", 0)
            dsa.sync_block_wait("cube", "vector", 0)
        tl.store(out + step * 1024 + half, tl.load(scratch + half) + 1)
        if EVENTS:
            dsa.sync_block_set("vector", "cube", 1)
            dsa.sync_block_wait("vector", "cube", 1)


@pytest.mark.falls_back(match="both vector cores would do this store")
@pytest.mark.parametrize("events", [False, True])
def test_a_product_that_the_cube_cannot_store_is_not_stored_by_both_vector_cores(events):
    a, b, out = small(3, 32, 32, device="cpu"), small(32, 32, device="cpu"), torch.empty(3, 32, 32)
    with tle.target("sim"):
        halves_of_a_reshaped_product[(1,)](a, b, torch.empty(32, 32), out, 3, events)
    assert torch.equal(out, a.float() @ b.float() + 1)


@tle.jit
def halves_exchanged(a, scratch, out):
    own, other = dsa.sub_vec_id() * 512 + tile(16), (1 - dsa.sub_vec_id()) * 512 + tile(16)
    product = tl.dot(tl.load(a + tile()), tl.load(a + tile()))
    tl.store(scratch + own, dsa.extract_slice(product, [dsa.sub_vec_id() * 16, 0], [16, 32], [1, 1]) + 1)
    dsa.sync_block_set("vector", "cube", 0)
    dsa.sync_block_wait("vector", "cube", 0)
    dsa.sync_block_set("cube", "vector", 1)
    dsa.sync_block_wait("cube", "vector", 1)
    tl.store(out + other, tl.load(scratch + other))


@pytest.mark.falls_back(match="the work of the two vector cores is serialised")
def test_events_that_order_the_vector_cores_are_never_dropped():
    a = small(32, 32, device="cpu")
    for target in "check", "sim":
        with tle.target(target):
            halves_exchanged[(1,)](a, torch.empty(32, 32), out := torch.empty(32, 32))
        assert torch.equal(out, a.float() @ a.float() + 1)
