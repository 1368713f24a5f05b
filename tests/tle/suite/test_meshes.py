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
