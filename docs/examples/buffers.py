"""The API reference's examples of buffers, slices, loops and hints."""

import torch
import triton
import triton.language as tl

import tle.dsa.ascend as dsa


def example_alloc():
    @triton.jit
    def kernel(x, out):
        buffer = dsa.alloc([3], tl.float32, dsa.UB)
        dsa.copy(x + tl.arange(0, 3), buffer)
        tl.store(out, tl.sum(dsa.to_tensor(buffer)))

    out = torch.zeros(1)
    kernel[(1,)](torch.tensor([1.0, 2.0, 3.0]), out)
    assert out.item() == 6


def example_local_ptr():
    @triton.jit
    def kernel(x, out):
        offsets = tl.arange(0, 4)
        sums = dsa.to_buffer(tl.zeros([2], tl.int64))
        tl.atomic_add(dsa.local_ptr(sums, (offsets % 2,)), tl.load(x + offsets))
        tl.store(out, tl.load(dsa.local_ptr(sums, (1,))))

    out = torch.zeros(1, dtype=torch.int64)
    kernel[(1,)](torch.tensor([1, 2, 3, 4]), out)
    assert out.item() == 6


def example_copy():
    @triton.jit
    def kernel(x, out, n):
        offsets = tl.arange(0, 5)
        buffer = dsa.to_buffer(tl.full([5], 9, tl.int64))
        dsa.copy(x + offsets, buffer, [n], mask=offsets != 1, other=-1)
        dsa.copy(buffer, out + offsets)

    out = torch.zeros(5, dtype=torch.int64)
    kernel[(1,)](torch.arange(3), out, 3)
    assert out.tolist() == [0, -1, 2, 9, 9]


def example_to_tensor__to_buffer():
    @triton.jit
    def kernel(out):
        offsets = tl.arange(0, 3)
        buffer = dsa.to_buffer(offsets)
        before = dsa.to_tensor(buffer)
        dsa.to_buffer(offsets * 10, bind_buffer=buffer)
        tl.store(out + offsets, before + dsa.to_tensor(buffer))

    out = torch.zeros(3)
    kernel[(1,)](out)
    assert out.tolist() == [0, 11, 22]


def example_subview():
    @triton.jit
    def kernel(out, start):
        buffer = dsa.to_buffer(tl.arange(0, 6))
        every_other = dsa.subview(buffer, [start], [2], [2])
        dsa.to_buffer(tl.zeros([2], tl.int32), bind_buffer=every_other)
        tl.store(out + tl.arange(0, 6), dsa.to_tensor(buffer))

    out = torch.zeros(6)
    kernel[(1,)](out, 3)
    assert out.tolist() == [0, 1, 2, 0, 4, 0]


def example_add__sub__mul():
    @triton.jit
    def kernel(out):
        a, b = dsa.to_buffer(tl.arange(0, 3)), dsa.to_buffer(tl.full([3], 2, tl.int32))
        dsa.add(a, b, a)  # 2, 3, 4
        dsa.mul(a, a, a)  # 4, 9, 16
        dsa.sub(a, b, a)
        tl.store(out + tl.arange(0, 3), dsa.to_tensor(a))

    out = torch.zeros(3)
    kernel[(1,)](out)
    assert out.tolist() == [2, 7, 14]


def example_div__max__min():
    @triton.jit
    def kernel(out):
        a = dsa.to_buffer(tl.arange(0, 4) * 5 - 9)
        low, high = dsa.to_buffer(tl.full([4], -3, tl.int32)), dsa.to_buffer(tl.full([4], 2, tl.int32))
        dsa.div(a, high, a)  # -4, -2, 0, 3
        dsa.max(a, low, a)
        dsa.min(a, high, a)
        tl.store(out + tl.arange(0, 4), dsa.to_tensor(a))

    out = torch.zeros(4)
    kernel[(1,)](out)
    assert out.tolist() == [-3, -2, 0, 2]


def example_extract_slice__insert_slice():
    @triton.jit
    def kernel(out, start):
        offsets = tl.arange(0, 6)
        pair = dsa.extract_slice(offsets, [start], [2], [1])
        tl.store(out + offsets, dsa.insert_slice(offsets, pair, [0], [2], [1]))

    out = torch.zeros(6)
    kernel[(1,)](out, 4)
    assert out.tolist() == [4, 5, 2, 3, 4, 5]


def example_extract_element():
    @triton.jit
    def kernel(out, row):
        table = tl.arange(0, 3)[:, None] * 10 + tl.arange(0, 5)[None, :]
        tl.store(out, dsa.extract_element(table, [row, 4]))

    out = torch.zeros(1)
    kernel[(1,)](out, 2)
    assert out.item() == 24


def example_pipeline():
    @triton.jit
    def kernel(x, out, rows):
        offsets, total = tl.arange(0, 8), tl.zeros([8], tl.float32)
        for row in dsa.pipeline(rows, num_stages=3):
            buffer = dsa.alloc([8], tl.float32, dsa.UB)
            dsa.copy(x + row * 8 + offsets, buffer)
            total += dsa.to_tensor(buffer)
        tl.store(out + offsets, total)

    out = torch.zeros(8)
    kernel[(1,)](torch.ones(5, 8), out, 5)
    assert out.tolist() == [5] * 8


def example_parallel():
    @triton.jit
    def kernel(out, n):
        for index in dsa.parallel(n):
            tl.store(out + index, index * index)

    out = torch.zeros(4)
    kernel[(1,)](out, 4)
    assert out.tolist() == [0, 1, 4, 9]


def example_hint():
    @triton.jit
    def kernel(out):
        with dsa.hint(inter_no_alias=True):
            dsa.copy(dsa.to_buffer(tl.arange(0, 3)), out + tl.arange(0, 3))

    out = torch.zeros(3, dtype=torch.int32)
    assert "inter_no_alias" in kernel[(1,)](out).asm["tle"]


def example_compile_hint__multibuffer():
    @triton.jit
    def kernel(x):
        values = tl.load(x + tl.arange(0, 8))
        dsa.compile_hint(values, "mayDiscretememaccess")
        dsa.multibuffer(values, 2)
        tl.store(x + tl.arange(0, 8), values + 1)

    x = torch.zeros(8)
    kernel[(1,)](x)
    assert x.tolist() == [1] * 8
