"""The API reference's examples of the vendor extensions."""

import torch
import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa


def example_sort__flip__get_element():
    @triton.jit
    def kernel(x, smallest):
        ordered = dsa.sort(tl.load(x + tl.arange(0, 3)))
        tl.store(smallest, dsa.get_element(ordered, [0]))
        tl.store(x + tl.arange(0, 3), dsa.flip(ordered))

    x, smallest = torch.tensor([2.0, 3.0, 1.0]), torch.zeros(1)
    kernel[(1,)](x, smallest)
    assert x.tolist() == [3, 2, 1] and smallest.item() == 1


def example_cast():
    @triton.jit
    def kernel(out, number):
        tl.store(out, dsa.cast(number, tl.int8, overflow_mode="saturate"))

    out = torch.zeros(1)
    kernel[(1,)](out, 300)
    assert out.item() == 127


def example_fixpipe():
    @triton.jit
    def kernel(a):
        tile = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
        product = dsa.alloc([16, 16], tl.float16, dsa.UB)
        dsa.fixpipe(tl.dot(tl.load(a + tile), tl.load(a + tile)), product)
        dsa.copy(product, a + tile)

    a = torch.ones(16, 16).half()
    kernel[(1,)](a)
    assert (a == 16).all()


def example_gather_out_to_ub__scatter_ub_to_out():
    @triton.jit
    def kernel(x, out):
        index = tl.arange(0, 3) * 2  # 0, 2, and 4, which is past the boundary
        values = dsa.gather_out_to_ub(x, index, 4, 0, src_stride=[1], end_offset=[3], start_offset=[0], other=-1)
        dsa.scatter_ub_to_out(out, values, index, 5, 0, dst_stride=[1], end_offset=[3], start_offset=[0])

    out = torch.zeros(5)
    kernel[(1,)](torch.tensor([5.0, 6.0, 7.0, 8.0]), out)
    assert out.tolist() == [5, 0, 7, 0, -1]


def example_index_select_simd__index_put():
    @triton.jit
    def kernel(x, out):
        index = tl.arange(0, 2)
        rows = dsa.index_select_simd(x, 0, index * 2, src_shape=[3, 2], src_offset=[-1, 0], read_shape=[-1, 2])
        dsa.index_put(out, 1 - index, rows, 0, 2, end_offset=[2, 2], start_offset=[0, 0], dst_stride=[2, 1])

    out = torch.zeros(2, 2)
    kernel[(1,)](torch.arange(6.0), out)
    assert out.tolist() == [[4, 5], [0, 1]]


def example_run_pipe__pipe_scheduler():
    @triton.jit
    def produce(writer, step):
        tl.store(writer.acquire(step).item, step)
        writer.commit(step)

    @triton.jit
    def consume(reader, step, out):
        tl.store(out + step, tl.sum(tl.load(reader.wait(step).slot.item)))
        reader.release(step)

    @triton.jit
    def kernel(scratch, out):
        ring = tle.pipe(capacity=2, item=dsa.workspace(scratch, 2, [8]))
        scheduler = dsa.pipe_scheduler(ready_sync=dsa.SyncSpec("cube", "vector"))
        for step in range(3):
            dsa.run_pipe([(produce, (ring.writer(), step)), (consume, (ring.reader(), step, out))], scheduler)

    out = torch.zeros(3)
    kernel[(1,)](torch.empty(16), out)
    assert out.tolist() == [0, 8, 16]


def example_custom__int64():
    @triton.jit
    def add_portably(values, amount):
        return values + amount

    @dsa.register_custom_op
    class add_amount:
        core, pipe, mode = dsa.CORE.VECTOR, dsa.PIPE.PIPE_V, dsa.MODE.SIMD
        symbol, bitcode = "add_amount_f32", "add_amount.bc"
        portable = add_portably

    @triton.jit
    def kernel(x):
        values = tl.load(x + tl.arange(0, 2))
        tl.store(x + tl.arange(0, 2), dsa.custom("add_amount", values, dsa.int64(5), out=values))

    x = torch.zeros(2)
    kernel[(1,)](x)
    assert x.tolist() == [5, 5]
