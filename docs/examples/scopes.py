"""The API reference's examples of scopes, pipes and events."""

import torch
import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa


def example_scope__pipe():
    @triton.jit
    def kernel(out, steps):
        ring = tle.pipe(capacity=2, item=dsa.alloc([2, 8], tl.int32, dsa.UB))
        with tle.scope(role="consumer"):
            for step in range(steps):
                tl.store(out + step, tl.sum(dsa.to_tensor(ring.reader().wait(step).slot.item)))
                ring.reader().release(step)
        with tle.scope(role="producer"):
            for step in range(steps):
                dsa.to_buffer(tl.full([8], step, tl.int32), bind_buffer=ring.writer().acquire(step).item)
                ring.writer().commit(step)

    out = torch.zeros(4)
    kernel[(1,)](out, 4)
    assert out.tolist() == [0, 8, 16, 24]


def example_workspace():
    @triton.jit
    def kernel(scratch, out):
        ring = tle.pipe(capacity=1, item=dsa.workspace(scratch, capacity=1, shape=[4]))
        with tle.scope(role="producer"):
            tl.store(ring.writer().acquire(0).item, tl.arange(0, 4))
            ring.writer().commit(0)
        with tle.scope(role="consumer"):
            tl.store(out, tl.sum(tl.load(ring.reader().wait(0).slot.item)))

    out = torch.zeros(1)
    kernel[(1,)](torch.empty(4), out)
    assert out.item() == 6


def example_sync_block_set__sync_block_wait():
    @triton.jit
    def kernel(a, product, out):
        tile = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
        with tle.scope(core_mode="vector"):
            dsa.sync_block_wait("cube", "vector", 0)
            tl.store(out + tile, tl.sqrt(tl.load(product + tile)))
        with tle.scope(core_mode="cube"):
            tl.store(product + tile, tl.dot(tl.load(a + tile), tl.load(a + tile)))
            dsa.sync_block_set("cube", "vector", 0)

    out = torch.zeros(16, 16)
    kernel[(1,)](torch.ones(16, 16).half(), torch.empty(16, 16), out)
    assert (out == 4).all()


def example_sub_vec_id__sub_vec_num__sync_block_all():
    @triton.jit
    def kernel(scratch, out):
        with tle.scope(core_mode="vector"):
            unit = dsa.sub_vec_id()
            tl.store(scratch + unit, unit + 10)
            dsa.sync_block_all("all_sub_vector", 0)
            tl.store(out + unit, tl.load(scratch + dsa.sub_vec_num() - 1 - unit))

    out = torch.zeros(2)
    kernel[(1,)](torch.empty(2), out)
    assert out.tolist() == [11, 10]


def example_device_mesh__shard_id__distributed_barrier__remote():
    @triton.jit
    def kernel(out, MESH: tl.constexpr):
        rank = tle.shard_id(MESH, "x")
        mine = dsa.to_buffer(tl.full([1], rank * 10, tl.int32))
        tle.distributed_barrier(MESH)
        tl.store(out + rank, tl.load(dsa.local_ptr(tle.remote(mine, 1 - rank), (0,))))

    out = torch.zeros(2)
    kernel[(1,)](out, tle.device_mesh({"block_cluster": [("x", 2)]}))
    assert out.tolist() == [10, 0]
