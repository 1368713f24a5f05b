import pytest
import torch
import triton
import triton.language as tl

from tle import dsa

SIZE = 64
MATRIX_ORDERS = {"same": [(0, 1)], "twice": [(1, 0), (1, 0)], "thrice": [(1, 0)] * 3, "turned_same": [(1, 0), (0, 1)]}
OLDER_VECTORISER = pytest.mark.falls_back("Ascend950", match="older vectoriser")
BATCH_ORDERS = {
    "same": [(0, 1, 2)],
    "matrices": [(0, 2, 1)],
    "batch": [(1, 0, 2)],
    "in_turn": pytest.param([(1, 0, 2), (0, 2, 1)], marks=OLDER_VECTORISER),
}


@triton.jit
def permuted(tile, ORDERS: tl.constexpr):
    for step in tl.static_range(len(ORDERS)):
        tile = tl.permute(tile, ORDERS[step])
    return tile


@triton.jit
def matrix_at(pointer, SIZE: tl.constexpr, SOURCE: tl.constexpr):
    pointers = pointer + tl.arange(0, SIZE)[:, None] * SIZE + tl.arange(0, SIZE)[None, :]
    if SOURCE == "buffer":
        buffer = dsa.alloc([SIZE, SIZE], tl.float16, dsa.ascend.L1)
        dsa.copy(pointers, buffer, [SIZE, SIZE])
        matrix = dsa.to_tensor(buffer)
    elif SOURCE == "computed":
        matrix = -tl.load(pointers)
    else:
        matrix = tl.load(pointers)
    return matrix


@triton.jit
def sum_of_products(left, right, out, steps, SIZE: tl.constexpr, SOURCE: tl.constexpr, ORDERS: tl.constexpr):
    total = tl.zeros([SIZE, SIZE], tl.float32)
    for step in dsa.pipeline(0, steps, 1, num_stages=2):
        a, b = matrix_at(left + step * SIZE * SIZE, SIZE, SOURCE), matrix_at(right + step * SIZE * SIZE, SIZE, SOURCE)
        total = tl.dot(permuted(a, ORDERS), permuted(b, ORDERS), total)
    tl.store(out + tl.arange(0, SIZE)[:, None] * SIZE + tl.arange(0, SIZE)[None, :], total)


@triton.jit
def batched_product(left, right, out, ORDERS: tl.constexpr):
    offsets = tl.reshape(tl.arange(0, 16 * 16 * 16), [16, 16, 16])
    a, b = tl.load(left + offsets), tl.load(right + offsets)
    tl.store(out + offsets, tl.dot(permuted(a, ORDERS), permuted(b, ORDERS)))


def permute(tensor, orders):
    for order in orders:
        tensor = tensor.permute(order)
    return tensor.float()


@pytest.mark.parametrize("source", ["load", "buffer", "computed"])
@pytest.mark.parametrize("orders", MATRIX_ORDERS.values(), ids=MATRIX_ORDERS)
def test_only_the_permutations_that_turn_a_matrix_transpose_it(device, orders, source):
    left, right = torch.randint(-3, 4, (2, 3, SIZE, SIZE)).half()
    out = torch.empty(SIZE, SIZE, device=device)
    sum_of_products[(1,)](left.to(device), right.to(device), out, 3, SIZE, source, tuple(orders))
    assert torch.equal(out.cpu(), sum(permute(a, orders) @ permute(b, orders) for a, b in zip(left, right)))


@pytest.mark.parametrize("orders", BATCH_ORDERS.values(), ids=BATCH_ORDERS)
def test_any_axes_of_a_batch_may_change_places(device, orders):
    left, right = torch.randint(-3, 4, (2, 16, 16, 16)).half()
    out = torch.empty(16, 16, 16, device=device)
    batched_product[(1,)](left.to(device), right.to(device), out, tuple(orders))
    assert torch.equal(out.cpu(), permute(left, orders) @ permute(right, orders))
