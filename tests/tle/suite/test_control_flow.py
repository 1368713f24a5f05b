import pytest
import torch
import triton
import triton.language as tl

import tle.dsa.ascend as dsa
from helpers import SENTINEL, Output, random


@triton.jit
def filled(value):
    return dsa.to_buffer(tl.full([16], value, tl.float32))


@triton.jit(do_not_specialize=["steps"])
def fibonacci(out, steps):
    older, newer = filled(0.0), filled(1.0)
    for _ in range(steps):
        dsa.add(older, newer, older)
        older, newer = newer, older
    dsa.copy(older, out + tl.arange(0, 16))


@pytest.mark.parametrize(("steps", "expected"), [(0, 0), (1, 1), (10, 55)])
def test_a_loop_swaps_two_buffers(device, steps, expected):
    out = Output(16, device=device)
    fibonacci[(1,)](out.tensor, steps)
    out.check(torch.full((16,), expected))


@triton.jit
def sliding_sum(x, out, rows):
    lanes = tl.arange(0, 16)
    history = (filled(0.0), filled(0.0))
    for row in range(rows):
        fresh = dsa.alloc([16], tl.float32, dsa.UB)
        dsa.copy(x + row * 16 + lanes, fresh)
        tl.store(out + row * 16 + lanes, dsa.to_tensor(fresh) + dsa.to_tensor(history[0]) + dsa.to_tensor(history[1]))
        history = (history[1], fresh)


def test_each_iteration_allocates_a_buffer_that_later_ones_read(device):
    x, out = random((7, 16), torch.int32, device).float(), Output((7, 16), device=device)
    sliding_sum[(1,)](x, out.tensor, 7)
    out.check(torch.nn.functional.pad(x, (0, 0, 2, 0)).unfold(0, 3, 1).sum(-1))


@triton.jit(do_not_specialize=["choice"])
def choose(x, out, choice):
    wide, narrow = dsa.to_buffer(tl.load(x + tl.arange(0, 40))), filled(3.0)
    if choice == 0:
        chosen = narrow
    elif choice == 1:
        chosen = dsa.subview(wide, [8], [16], [2])
    else:
        chosen = filled(5.0)
    dsa.add(chosen, chosen, chosen)
    dsa.copy(wide, out + tl.arange(0, 40))
    dsa.copy(narrow, out + 40 + tl.arange(0, 16))
    dsa.copy(chosen, out + 56 + tl.arange(0, 16))


@pytest.mark.parametrize("choice", [0, 1, 2])
def test_a_branch_chooses_a_buffer_or_a_view(device, choice):
    x, out = random(40, device=device), Output(72, device=device)
    choose[(1,)](x, out.tensor, choice)
    wide, narrow = x.cpu(), torch.full((16,), 3.0)
    chosen = (narrow, wide[8::2], torch.full((16,), 5.0))[choice].mul_(2)
    out.check(torch.cat([wide, narrow, chosen]))


@triton.jit
def ping_pong(x, out, rows):
    even, odd = filled(0.0), filled(0.0)
    for row in range(rows):
        dsa.copy(x + row * 16 + tl.arange(0, 16), even if row % 2 == 0 else odd)
        previous, sign = odd if row % 2 == 0 else even, 1.0 if row > 2 else -1.0
        tl.store(out + row * 16 + tl.arange(0, 16), dsa.to_tensor(previous) * sign)


def test_a_conditional_expression_chooses_a_buffer(device):
    x, out = random((5, 16), device=device), Output((5, 16), device=device)
    ping_pong[(1,)](x, out.tensor, 5)
    out.check(torch.cat([torch.zeros_like(x[:1]), -x[:2], x[2:4]]))


@triton.jit
def halve_until_small(x, out, steps):
    buffer, halves = dsa.to_buffer(tl.load(x + tl.arange(0, 16))), filled(0.5)
    count = 0
    while tl.max(dsa.to_tensor(buffer)) > 1.0:
        dsa.mul(buffer, halves, buffer)
        count += 1
    dsa.copy(buffer, out + tl.arange(0, 16))
    tl.store(steps, count)


def test_while_reads_a_buffer_in_its_condition(device):
    x, out, steps = torch.arange(16.0, device=device) * 3, Output(16, device=device), Output(1, torch.int32, device)
    halve_until_small[(1,)](x, out.tensor, steps.tensor)
    out.check(x / 64)
    steps.check([6])


@triton.jit
def classify(buffer, number):
    if number % 2 == 0:
        if number % 4 == 0:
            return dsa.to_tensor(buffer)
        dsa.add(buffer, buffer, buffer)
    else:
        if number == 3:
            return -dsa.to_tensor(buffer)
        number += 100
    return dsa.to_tensor(buffer) + number


@triton.jit
def early_returns(out, limit):
    number = tl.program_id(0)
    if number >= limit:
        return
    values = classify(filled(1.0), number)
    if number == 5:
        return
    tl.store(out + number * 16 + tl.arange(0, 16), values)


def test_early_returns_in_kernels_and_helpers(device):
    out = Output((8, 16), device=device)
    early_returns[(8,)](out.tensor, 7)
    out.check(torch.tensor([1, 102, 4, -1, 1, SENTINEL, 8, SENTINEL])[:, None].expand(8, 16))


@triton.jit(do_not_specialize=["n"])
def pipelined_sum(x, out, n, STAGES: tl.constexpr):
    lanes = tl.arange(0, 24)
    buffer, total = dsa.to_buffer(tl.zeros([24], tl.float32)), tl.zeros([24], tl.float32)
    for start in dsa.pipeline(0, n, 24, num_stages=STAGES):
        dsa.copy(x + start + lanes, buffer, [n - start])
        total += dsa.to_tensor(buffer)
    tl.store(out + lanes, total)
    dsa.copy(buffer, out + 24 + lanes)


@pytest.mark.parametrize("stages", [1, 2, 4])
def test_a_pipeline_keeps_stale_tails_at_any_trip_count(device, stages):
    for n in (0, 10, 48, 130):
        x, out = random(max(n, 1), torch.int32, device).float(), Output((2, 24), device=device)
        pipelined_sum[(1,)](x, out.tensor, n, stages)
        buffer, total = torch.zeros(24), torch.zeros(24)
        for chunk in x[:n].cpu().split(24):
            buffer[: len(chunk)] = chunk
            total += buffer
        out.check(torch.stack([total, buffer]))


@triton.jit
def running_double(data, rows):
    lanes = tl.arange(0, 16)
    for row in dsa.pipeline(1, rows, num_stages=3):
        buffer = dsa.alloc([16], tl.float32, dsa.UB)
        dsa.copy(data + (row - 1) * 16 + lanes, buffer)
        dsa.add(buffer, buffer, buffer)
        dsa.copy(buffer, data + row * 16 + lanes)


@pytest.mark.falls_back("cuda", "hip", match="may read what the loop has written")
def test_a_pipeline_sees_what_its_earlier_iterations_stored(device):
    data = Output((6, 16), device=device)
    running_double[(1,)](data.tensor, 6)
    data.check(SENTINEL * 2 ** torch.arange(6)[:, None].expand(6, 16))


@triton.jit
def parallel_rows(x, out, rows):
    lanes = tl.arange(0, 24)
    scratch = dsa.alloc([24], tl.float32, dsa.UB)
    for row in dsa.parallel(rows - 1, -1, -1):
        with dsa.hint(inter_no_alias=True):
            dsa.copy(x + row * 24 + lanes, scratch)
            with dsa.hint(inter_no_alias=False):
                dsa.mul(scratch, scratch, scratch)
                dsa.copy(scratch, out + row * 24 + lanes)


def test_parallel_downward_with_nested_hints(device):
    x, out = random((5, 24), device=device), Output((5, 24), device=device)
    parallel_rows[(1,)](x, out.tensor, 5)
    out.check(x * x)
