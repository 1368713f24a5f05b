import pytest
import torch
import triton
import triton.language as tl

import tle
from helpers import Output, random
from tle import dsa

NEEDS_CLUSTERS = pytest.mark.refused("Ascend", "sim", "hip", "cuda:8", match="clusters")


@triton.jit
def cluster_histogram(x, out, MESH: tl.constexpr):
    rank, bins = tle.shard_id(MESH, "cluster_x"), tl.arange(0, 24)
    counts = dsa.to_buffer(tl.zeros([24], tl.int32))
    tle.distributed_barrier(MESH)
    values = tl.load(x + tl.program_id(0) * 200 + tl.arange(0, 200))
    tl.atomic_add(dsa.local_ptr(tle.remote(counts, MESH.size - 1, MESH), (values,)), 1)
    tle.distributed_barrier(MESH)
    if rank == MESH.size - 1:
        tl.store(out + tl.program_id(0) // MESH.size * 24 + bins, dsa.to_tensor(counts))


@NEEDS_CLUSTERS
def test_a_cluster_counts_in_one_programs_buffer(device):
    x, out = torch.randint(24, (3, 800), dtype=torch.int32, device=device), Output((3, 24), torch.int32, device)
    cluster_histogram[(3,)](x, out.tensor, tle.device_mesh({"block_cluster": [("cluster_x", 4)]}))
    out.check(torch.stack([row.bincount(minlength=24) for row in x]))


@triton.jit
def pass_around(x, out, steps, MESH: tl.constexpr):
    rank = tle.shard_id(MESH, "row") * 2 + tle.shard_id(MESH, 1)
    offsets = tl.arange(0, 16)[:, None] * 32 + tl.arange(0, 32)[None, :]
    start = (tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)) * 512
    ring = dsa.alloc([2, 16, 32], tl.float16, dsa.SHARED)
    dsa.copy(x + start + offsets, ring.slot(0))
    for step in range(steps):
        next = tle.remote(dsa.local_ptr(ring.slot((step + 1) % 2)), (rank + 1) % 4)
        tl.store(next, dsa.to_tensor(ring.slot(step % 2)))
        tle.distributed_barrier()
    last = ring.slot(steps % 2)
    mixed = tl.where(offsets < 100, dsa.local_ptr(tle.remote(last, (1, 0), MESH)), dsa.local_ptr(last))
    tl.store(out + start + offsets, tl.load(mixed))


@NEEDS_CLUSTERS
def test_programs_pass_tiles_around_their_cluster(device):
    x, out = random((4, 4, 512), torch.float16, device), Output((4, 4, 512), torch.float16, device)
    pass_around[(2, 2)](x, out.tensor, 3, tle.device_mesh({"block_cluster": [("row", 2), ("column", 2)]}))
    expected = x.roll(3, 1)
    expected[..., :100] = expected[:, 2:3, :100].clone()
    out.check(expected)


@triton.jit
def smooth(x, steps, MESH: tl.constexpr):
    count = tl.num_programs(0) * 64
    offsets = tle.shard_id(MESH, 0) * 64 + tl.arange(0, 64)
    for _ in range(steps):
        total = tl.load(x + offsets) + tl.load(x + (offsets + 100) % count)
        tle.distributed_barrier(MESH)
        tl.store(x + offsets, total)
        tle.distributed_barrier(MESH)


@pytest.mark.refused("Ascend", "sim", match="cooperative grids")
def test_a_barrier_over_the_grid(device):
    x, mesh = random(7 * 64, torch.int32, device), tle.device_mesh({"block": 7})
    expected = x.clone()
    for _ in range(3):
        expected = expected + expected.roll(-100)
    smooth[(7,)](x, 3, mesh)
    assert torch.equal(x, expected)
    with pytest.raises(tle.LaunchError, match="cooperative grid of 100000 programs"):
        smooth[(100000,)](x, 3, mesh)


@triton.jit
def pass_on(out, flags, MESH: tl.constexpr, FLAG: tl.constexpr):
    rank, offsets = tle.shard_id(MESH, 0), tl.arange(0, 1024)
    row, flag = dsa.to_buffer(offsets), dsa.local_ptr(dsa.to_buffer(tl.zeros([1], tl.int32)), (0,))
    if FLAG == "global":
        flag, next_flag = flags + tl.program_id(0), flags + tl.program_id(0) + 1
    else:
        next_flag = tle.remote(flag, (rank + 1) % MESH.size)
    tle.distributed_barrier(MESH)
    if rank > 0:
        while tl.atomic_add(flag, 0, sem="acquire") == 0:
            pass
    if rank < MESH.size - 1:
        tl.store(dsa.local_ptr(tle.remote(row, rank + 1), (1023 - offsets,)), dsa.to_tensor(row) * 2)
        tl.atomic_xchg(next_flag, 1, sem="release")
    else:
        tl.store(out + tl.program_id(0) // MESH.size * 1024 + offsets, dsa.to_tensor(row))


@NEEDS_CLUSTERS
@pytest.mark.parametrize("flag", ["remote", "global"])
def test_an_atomic_hands_a_buffer_to_another_program(device, flag):
    out, flags = Output((3, 1024), torch.int32, device), torch.zeros(12, dtype=torch.int32, device=device)
    pass_on[(3,)](out.tensor, flags, tle.device_mesh({"block_cluster": 4}), flag)
    out.check(8 * torch.arange(1024).flip(0).expand(3, -1))


@triton.jit
def shared_left_matmul(a, b, out, depth, MESH: tl.constexpr):
    rows = tl.program_id(0) // MESH.size * 64 + tl.arange(0, 64)[:, None]
    columns, along = tle.shard_id(MESH, 0) * 64 + tl.arange(0, 64)[None, :], tl.arange(0, 128)
    left, right = dsa.alloc([64, 128], tl.float16, dsa.SHARED), dsa.alloc([128, 64], tl.float16, dsa.SHARED)
    total = tl.zeros([64, 64], tl.float32)
    for start in dsa.pipeline(0, depth, 128, num_stages=3):
        dsa.copy(a + rows * depth + start + along[None, :], left)  # @hint: multicast
        dsa.copy(b + (start + along[:, None]) * (MESH.size * 64) + columns, right)
        total += tl.dot(dsa.to_tensor(left), dsa.to_tensor(right))
    tl.store(out + rows * (MESH.size * 64) + columns, total)


@NEEDS_CLUSTERS
@pytest.mark.falls_back("cuda:10", match="not multicast")
@pytest.mark.parametrize("size", [2, 4])
def test_a_copy_is_multicast_to_a_cluster(device, size):
    a, b = (random(shape, torch.int8, device).half() for shape in ((128, 640), (640, size * 64)))
    out = Output((128, size * 64), device=device)
    shared_left_matmul[(2,)](a, b, out.tensor, 640, tle.device_mesh({"block_cluster": size}))
    out.check(a.double() @ b.double())
