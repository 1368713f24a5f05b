import pytest
import torch

import tle
from helpers import random
from tle.ops import _reference as reference


def problem(device, queries=2, heads=16, topk=64, rows=100, width=576, dtype=torch.bfloat16):
    indices = torch.randint(rows, (queries, 1, topk), dtype=torch.int32).to(device)
    return random((queries, heads, width), dtype, device), random((rows, 1, width), dtype, device), indices


def check(*arguments, **keywords):
    out, max_logits, lse = (result.cpu().double() for result in tle.ops.sparse_mla(*arguments, **keywords))
    expected = [result.cpu() for result in reference.sparse_mla(*arguments, **keywords)]
    assert out.shape == expected[0].shape
    assert (out - expected[0]).norm() <= 5e-3 * expected[0].norm()
    torch.testing.assert_close(out, expected[0], rtol=2e-2, atol=2e-2)
    torch.testing.assert_close(max_logits, expected[1], rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(lse, expected[2], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("heads", "topk", "width", "dtype"),
    [
        (128, 256, 576, torch.bfloat16),
        (64, 192, 512, torch.float16),
        (5, 1, 576, torch.float16),
        (70, 77, 576, torch.bfloat16),
    ],
    ids=str,
)
def test_any_head_count_and_topk(device, heads, topk, width, dtype):
    check(*problem(device, heads=heads, topk=topk, width=width, dtype=dtype), width**-0.5)


def test_invalid_indices_anywhere_and_rows_with_none_valid(device):
    q, kv, indices = problem(device, queries=4, heads=64, topk=160)
    indices[0, 0, ::2] = -1
    indices[1, 0, :130] = torch.tensor([100, 2**31 - 1, -(2**31), -7, 101], dtype=torch.int32).repeat(26)
    indices[2] = -1
    kv[0] = float("nan")  # what a careless kernel reads in place of an invalid row
    indices[indices == 0] = 1
    check(q, kv, indices, 0.04)


def test_one_query_with_2048_keys_is_split(device):
    q, kv, indices = problem(device, queries=1, topk=2048, rows=3000)
    indices[0, 0, 900:] = torch.where(torch.arange(1148) % 7 == 0, 5, -1)
    check(q, kv, indices, 0.04, attn_sink=random(16, device=device) + 6)


def test_sinks_and_lengths(device):
    q, kv, indices = problem(device, queries=4, heads=64, topk=128)
    sinks = random(64, device=device) * 4
    sinks[:2] = torch.tensor([float("-inf"), float("inf")])
    lengths = torch.tensor([0, 37, 128, 500], dtype=torch.int32, device=device)
    check(q, kv, indices, 0.04, attn_sink=sinks, topk_length=lengths)


@pytest.mark.parametrize("scale", [1.5, -0.04, 0.0])
def test_large_negative_and_zero_scales(device, scale):
    check(*problem(device, queries=4, heads=64, topk=256), scale)


def test_strided_inputs(device):
    q, kv, indices = problem(device, queries=4, heads=32, topk=128, width=640)
    check(q[::2, ::2, 64:], kv[::2, :, :576], indices[::2, :, ::2], 0.04)


def test_nothing_to_do(device):
    q, kv, indices = problem(device)
    check(q, kv, indices[..., :0], 0.04)
    assert tle.ops.sparse_mla(q[:0], kv, indices[:0], 0.04)[0].shape == (0, 16, 512)
