"""Work that changes nothing, as constexprs often leave it. A compiler that drops it must still get the rest right."""

import pytest
import torch
import triton
import triton.language as tl

import tle
from tle import dsa


@triton.jit
def tile(ROWS: tl.constexpr = 32):
    return tl.arange(0, ROWS)[:, None] * 32 + tl.arange(0, 32)[None, :]


def small(*shape, device):
    return torch.randint(-3, 4, shape).to(device, torch.float16)


@triton.jit
def plus_zero(x):
    return 0 + x - 0


@triton.jit
def times_one(x):
    return 1.0 * x * 1.0


@triton.jit
def widened_and_back(x):
    return x.to(tl.float32).to(x.dtype)


@triton.jit
def flattened_and_back(x):
    return tl.reshape(tl.reshape(x, [x.numel]), x.shape)


@triton.jit
def either_itself(x):
    return tl.where(x > 0, x, x)


@triton.jit
def plus_a_computed_zero(x):
    return (tl.full(x.shape, 3, x.dtype) * 0.5 - 1.5) + x


@triton.jit
def summed_along_one(x):
    return tl.sum(tl.expand_dims(x, 0), 0)


@triton.jit
def up_and_down(x):
    return x + 5 - 5


@triton.jit
def as_a_column_and_back(x):
    return tl.reshape(tl.trans(x[None, :]), x.shape)


IDENTITIES = [
    plus_zero, times_one, widened_and_back, flattened_and_back, either_itself, plus_a_computed_zero, summed_along_one,
]  # fmt: skip
each_identity = pytest.mark.parametrize("identity", IDENTITIES, ids=lambda f: f.__name__)


@tle.jit
def powers(x, y, w, n, IDENTITY: tl.constexpr, WHERE: tl.constexpr):
    for _ in range(n):
        left = tl.load(x + tile())
        product = tl.dot(IDENTITY(left) if WHERE == "operand" else left, tl.load(w + tile())).to(tl.float16)
        tl.store(y + tile(), IDENTITY(product) if WHERE == "result" else product)


@each_identity
@pytest.mark.parametrize("where", ["operand", "result"])
def test_a_product_feeds_the_next_through_memory(device, identity, where):
    x, w = small(32, 32, device=device), torch.eye(32, device=device).roll(1, 0).half()
    expected = x.roll(-4, 1)
    powers[(1,)](x, x, w, 4, identity, where)
    assert torch.equal(x, expected)


@tle.jit
def part_of_a_product(a, out, IDENTITY: tl.constexpr):
    product = IDENTITY(tl.dot(tl.load(a + tile()), tl.load(a + tile())))
    tl.store(out + tile(8), dsa.extract_slice(product, [3, 0], [8, 32], [2, 1]))


@each_identity
def test_a_slice_of_a_product(device, identity):
    a, out = small(32, 32, device=device), torch.empty(8, 32, device=device)
    part_of_a_product[(1,)](a, out, identity, schedule=False)
    assert torch.equal(out, (a.float() @ a.float())[3:19:2])


@tle.jit
def carried_beside_its_copy(x, out, count, IDENTITY: tl.constexpr):
    offsets = tl.arange(0, 8)
    loaded = tl.load(x + offsets)
    copy = dsa.to_buffer(loaded)
    tl.store(dsa.local_ptr(copy, [count]), -1)
    carried = IDENTITY(loaded)
    for _ in range(count - 2):
        tl.store(out + offsets, carried)
        carried = tl.zeros([8], tl.int32)
    tl.store(out + 8 + offsets, dsa.to_tensor(copy))


@pytest.mark.parametrize("identity", [summed_along_one, up_and_down, as_a_column_and_back], ids=lambda f: f.__name__)
def test_what_equals_a_load_outlives_changes_to_its_copy(device, identity):
    x, out = torch.arange(8, dtype=torch.int32, device=device), torch.empty(16, dtype=torch.int32, device=device)
    carried_beside_its_copy[(1,)](x, out, 3, identity)
    assert torch.equal(out, torch.cat([x, torch.where(x == 3, -1, x)]))


@tle.jit
def beside_an_unused_product(x, out, DIVISION: tl.constexpr):
    dsa.to_buffer(tl.dot(tl.load(x + tile()), tl.load(x + tile())))
    if DIVISION == "by the compiler":
        tl.store(out + tile(), tl.load(x + tile()) + 1)
    elif DIVISION == "by id":
        half = dsa.ascend.sub_vec_id() * 512 + tile(16)
        tl.store(out + half, tl.load(x + half) + 1)
    else:
        for part in dsa.parallel(0, 2, bind_sub_block=True):
            tl.store(out + part * 512 + tile(16), tl.load(x + part * 512 + tile(16)) + 1)


SERIALISED = pytest.mark.falls_back("sim", "Ascend", match="no matrix product is used")


@pytest.mark.parametrize("division", ["by the compiler", pytest.param("by id", marks=SERIALISED), "by a hint"])
def test_all_is_stored_beside_a_product_that_nothing_uses(device, division):
    x, out = small(32, 32, device=device), small(32, 32, device=device)
    beside_an_unused_product[(1,)](x, out, division)
    assert torch.equal(out, x + 1)
