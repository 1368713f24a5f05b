"""Both attention operators on logits that are huge, infinite or NaN."""

from math import inf, nan

import pytest
import torch

import tle
from helpers import random
from tle.ops import _attend, _plans
from tle.ops import _reference as reference

WIDTH, ROPE, TOPK = 128, 16, 256
#: The first rope column of each key, and of each head's query. Their product is the logit.
KEYS = {"one": 1.0, "two": 2.0, "low": -3e33, "lower": -6e33, "high": 3e33, "-inf": -inf, "inf": inf, "nan": nan}
HEADS = [1.0, 1.0, 1.0, 1.0, 1.0, -1.0, 0.5, nan]
SINKS = [-inf, inf, 1.0, nan, -1e32, 0.0, 1e32, 0.0]
#: The keys of each query, in the first and the second half of its slots.
SELECTIONS = [
    ("", ""),
    ("one", "two"),
    ("lower low", ""),
    ("lower", "low low"),
    ("", "-inf"),
    ("-inf", "low"),
    ("one", "-inf"),
    ("high", "one inf"),
    ("inf", "two"),
    ("nan", "inf"),
    ("", "one nan"),
]


def check_extremes(device):
    q, kv = torch.zeros(len(SELECTIONS), len(HEADS), WIDTH + ROPE), random((len(KEYS), 1, WIDTH + ROPE))
    q[..., WIDTH], kv[:, 0, WIDTH] = torch.tensor(HEADS), torch.tensor(list(KEYS.values()))
    indices = torch.full((len(SELECTIONS), 1, TOPK), -1, dtype=torch.int32)
    for row, halves in zip(indices[:, 0], SELECTIONS):
        for first, names in zip((0, TOPK // 2), halves):
            for number, name in enumerate(names.split()):
                row[first + 70 * number] = list(KEYS).index(name)
    q, kv, sinks = q.bfloat16(), kv.bfloat16(), torch.tensor(SINKS)
    expected = reference.sparse_mla(q, kv, indices, 0.7, WIDTH, sinks)

    q, kv, indices, sinks = (tensor.to(device) for tensor in (q, kv, indices, sinks))
    key, ropes = kv[None, ..., :WIDTH], {"query_rope": q[None, ..., WIDTH:], "key_rope": kv[None, ..., WIDTH:]}
    out, peaks, totals = tle.ops.sparse_flash_attention(
        q[None, ..., :WIDTH], key, key, indices[None], 0.7, sparse_mode=0, return_softmax_lse=True, sinks=sinks, **ropes
    )
    out, peaks, totals = out[0].cpu(), peaks[0, 0].cpu(), totals[0, 0].cpu()
    flash = out, peaks, torch.where(totals == 0, inf, peaks + totals.log())
    for results in tle.ops.sparse_mla(q, kv, indices, 0.7, WIDTH, sinks), flash:
        for result, want, tolerance in zip(results, expected, (2e-2, 1e-4, 1e-4)):
            torch.testing.assert_close(result.cpu().double(), want, rtol=tolerance, atol=tolerance, equal_nan=True)


@pytest.mark.parametrize("programs", [2, 64], ids=["whole", "split"])
def test_extreme_logits_and_sinks(device, monkeypatch, programs):
    plan_on = _attend.plan_on
    monkeypatch.setattr(_attend, "plan_on", lambda *problem: plan_on(*problem)._replace(busy_programs=programs))
    check_extremes(device)


@pytest.mark.parametrize("programs", [2, 64], ids=["whole", "split"])
def test_extreme_logits_and_sinks_with_the_kernel_for_hopper(monkeypatch, programs):
    monkeypatch.setattr(_attend, "plan_on", lambda device, problem: _plans.plan_for("cuda:90", programs, problem))
    with tle.target("check"):
        check_extremes("cpu")
