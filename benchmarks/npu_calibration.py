"""Times kernels on an NPU, beside the times that ``tle.estimate`` gives for them. ``make npu-report`` runs this.

Each kernel leans on one of the model's rates, so the ratios show which rates are off, and by how much.
"""

import ascend_speed_kernels as kernels
import torch
import torch_npu  # noqa: F401
import triton
import triton.language as tl

import tle
from tle_codegen.ascend.chips import chip_of_device

BLOCK = 4096


@triton.jit
def stream(x, out, steps, EXPONENTIALS: tl.constexpr, BLOCK: tl.constexpr):
    for step in range(steps):
        offsets = (tl.program_id(0) * steps + step) * BLOCK + tl.arange(0, BLOCK)
        values = tl.load(x + offsets)
        for _ in tl.static_range(EXPONENTIALS):
            values = tl.exp(-values)
        tl.store(out + offsets, values)


@triton.jit
def gather_rows(table, indices, out, steps):
    columns = tl.arange(0, 256)[None, :]
    for step in range(steps):
        rows = (tl.program_id(0) * steps + step) * 32 + tl.arange(0, 32)
        tl.store(out + rows[:, None] * 256 + columns, tl.load(table + tl.load(indices + rows)[:, None] * 256 + columns))


def cases(cores):
    """Each has a name, a kernel, a grid and the arguments, on the CPU."""
    x, rows = torch.rand(cores * 512 * BLOCK), cores * 16 * 32
    a, heads = torch.randn(2048, 2048).half(), torch.randn(8, 1024, 128).half()
    indices = torch.randint(a.numel() // 256, (rows,), dtype=torch.int32)
    yield "launch", stream, (1,), (x[:8], torch.empty(8), 0, 0, 8)
    yield "global memory", stream, (cores,), (x, torch.empty_like(x), 512, 0, BLOCK)
    yield "vector", stream, (cores,), (x, torch.empty_like(x), 32, 16, BLOCK)
    yield "gathered rows", gather_rows, (cores,), (a, indices, a.new_empty(rows, 256), 16)
    yield "cube", kernels.matmul, (8, 16), (a, a, torch.empty_like(a), 2048, 2048, 2048, 128, 256, 256)
    attention = heads, heads, heads, torch.empty_like(heads), 1024, 0.1, 64, 128, 128
    yield "cube and vector", kernels.causal_attention, (16, 8), attention


def measure(kernel, grid, arguments):
    moved = [each.npu() if isinstance(each, torch.Tensor) else each for each in arguments]
    return tle.testing.do_bench(lambda: kernel[grid](*moved), return_mode="median", device="npu") / 1e3


def model(chip, kernel, grid, arguments):
    with tle.estimate(chip) as estimate:
        kernel[grid](*arguments)
    return estimate


def main():
    torch.manual_seed(0)
    chip = chip_of_device(torch.npu.get_device_name())
    print(f"{chip.name:18}{'measured, us':>14}{'model, us':>12}{'ratio':>8}  busiest pipe in the model")
    for name, *launch in cases(chip.vector_cores):
        print(f"{name:18}", end="")
        try:
            measured = measure(*launch)
            print(f"{measured * 1e6:14.1f}", end="")
            estimate = model(chip.name, *launch)
            busiest = max(estimate.busy, key=estimate.busy.get)
            print(f"{estimate.seconds * 1e6:12.1f}{measured / estimate.seconds:8.2f}  {busiest}")
        except Exception as error:  # One owner's run should tell all that it can.
            print(f"  {type(error).__name__}: {error}")


if __name__ == "__main__":
    main()
