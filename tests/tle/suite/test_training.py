import pytest
import torch

import tle
from helpers import random
from operators import assert_near, deterministic, integers
from tle.ops import _reference as reference
from tle.ops import _row_sums


def gradients(function, inputs, dtype=None, device="cpu"):
    """The results, and the gradients of a random sum of their finite elements."""
    inputs = [tensor.to(device, dtype, copy=True).requires_grad_() for tensor in inputs]
    results, generator = function(*inputs), torch.Generator().manual_seed(1)
    slopes = [torch.randn(result.shape, generator=generator).bfloat16().to(result) for result in results]
    total = sum(torch.where(result.isfinite(), result * slope, 0).sum() for result, slope in zip(results, slopes))
    return *results, *torch.autograd.grad(total, inputs)


def compare(ours, theirs, inputs, device):
    found = gradients(ours, inputs, device=device)
    for actual, expected in zip(found, gradients(theirs, inputs, torch.float64), strict=True):
        assert_near(actual, expected, 2e-2)
    return found


def holes(queries, kv_heads, rows, topk=48):
    """Indices with repeats and invalid entries, and none for query 1."""
    indices = torch.randint(-3, rows + 3, (queries, kv_heads, topk), dtype=torch.int32)
    indices[1], indices[0, 0, :2] = -1, integers([2**31 - 1, -(2**31)])
    return indices


def test_sparse_mla_with_sinks_lengths_and_padding(device):
    q, kv, sinks = random((3, 20, 576), torch.bfloat16), random((40, 1, 576), torch.bfloat16), random(20) + 3
    q[1], sinks[:2] = torch.nan, torch.tensor([torch.inf, -torch.inf])
    indices, lengths = holes(3, 1, 40), integers([99, 48, 21])

    def using(attention):
        return lambda q, kv, sinks: attention(q, kv, indices.to(q.device), 0.05, 512, sinks, lengths.to(q.device))[::2]

    compare(using(tle.ops.sparse_mla), using(reference.sparse_mla), (q, kv, sinks), device)


@pytest.mark.parametrize(("heads", "kv_heads", "width"), [(70, 1, 192), (6, 2, 128)])
def test_several_blocks_and_an_empty_query_whose_slope_is_nan(device, heads, kv_heads, width):
    inputs = random((3, heads, width), torch.half), random((30, kv_heads, width), torch.half)
    indices, factors = holes(3, kv_heads, 30, 80), torch.tensor([1, torch.nan, 1])[:, None, None]

    def using(attention, factors):
        def attend(q, kv):
            out, _, lse = attention(q, kv, indices.to(q.device), 0.1, 128)
            out.register_hook(lambda slope: slope * factors.to(slope))
            return out, lse

        return attend

    compare(using(tle.ops.sparse_mla, factors), using(reference.sparse_mla, factors.nan_to_num()), inputs, device)


def test_several_kv_heads_deterministically(device, monkeypatch):
    for name in "_HOST_BATCH_BYTES", "_DEVICE_BATCH_BYTES":
        monkeypatch.setattr(_row_sums, name, 0)
    inputs, indices = (random((3, 6, 64), torch.half), random((10, 2, 64), torch.half), random(6)), holes(3, 2, 10)

    def using(attention):
        return lambda q, kv, sinks: attention(q, kv, indices.to(q.device), 0.1, 64, sinks)[::2]

    with deterministic():
        first = compare(using(tle.ops.sparse_mla), using(reference.sparse_mla), inputs, device)
        assert all(map(torch.equal, first, gradients(using(tle.ops.sparse_mla), inputs, device=device)))


def test_sparse_flash_attention_with_pages_values_and_two_kv_heads(device):
    shapes = (2, 2, 8, 64), (3, 8, 2, 64), (3, 8, 2, 64), (2, 2, 8, 64), (3, 8, 2, 64)
    indices, table, lengths = holes(4, 2, 16, 16).view(2, 2, 2, 16), integers([[2, 0], [1, 2]]), integers([16, 11])

    def ours(query, key, value, query_rope, key_rope):
        paging = {"layout_kv": "PA_BSND", "block_table": table.to(device), "actual_seq_lengths_kv": lengths.to(device)}
        rope = {"query_rope": query_rope, "key_rope": key_rope}
        out, peaks, totals = tle.ops.sparse_flash_attention(
            query, key, value, indices.to(device), 0.1, return_softmax_lse=True, **paging, **rope
        )
        return out, (peaks + totals.log()).transpose(1, 2).flatten(2)

    def theirs(query, key, value, query_rope, key_rope):
        q, k, results = torch.cat([query, query_rope], -1), torch.cat([key, key_rope], -1), []
        for batch, token, head in torch.cartesian_prod(*[torch.arange(2)] * 3):
            row = indices[batch, token, head]
            row = row[(row >= 0) & (row < lengths[batch] - 1 + token)]
            rows = table[batch, row // 8], row % 8, head
            results.append(reference.attend(q[batch, token].chunk(2)[head], k[rows], value[rows], 0.1, None)[::2])
        out, lse = map(torch.stack, zip(*results))
        return out.view(2, 2, 8, 64), lse.view(2, 2, 8)

    compare(ours, theirs, [random(shape, torch.bfloat16) for shape in shapes], device)


def test_indexer_loss(device):
    q, kv, indices = random((3, 20, 576), torch.bfloat16), random((40, 1, 576), torch.bfloat16), holes(3, 1, 40)
    lse = reference.sparse_mla(q, kv, indices, 0.1)[2].float()
    attention = [tensor.to(device) for tensor in (q, kv, indices, lse)]
    compare(
        lambda *indexer: [tle.ops.indexer_loss(*indexer, *attention, 0.1)],
        lambda *indexer: [reference.indexer_loss(*indexer, q, kv, indices, 0.1)],
        (random((3, 20, 64), torch.half), random((40, 64), torch.half), random((3, 20)) / 20),
        device,
    )


@pytest.mark.parametrize("empty", [torch.inf, -torch.inf])
def test_merging_ignores_sets_with_no_keys(device, empty):
    outs, lses = random((3, 2, 5, 48), torch.bfloat16), random((3, 2, 5)) * 2 + 500
    lses[0, 0], lses[:, 1, 1], outs[0, 0] = empty, empty, torch.nan
    is_empty = lses.isinf()

    def theirs(outs, lses):
        lses, outs = lses.masked_fill(is_empty, -1e9), outs.masked_fill(is_empty[..., None], 0)
        return (lses.softmax(0)[..., None] * outs).sum(0), lses.logsumexp(0).masked_fill(is_empty.all(0), torch.inf)

    compare(lambda outs, lses: tle.ops.merge_attention(list(outs), lses), theirs, (outs, lses), device)


def test_merging_ignores_a_set_whose_share_rounds_to_zero_in_one_tile_of_several(device):
    outs, lses = random((3, 150, 48), torch.bfloat16), random((3, 150))
    lses[1, 70] = -200
    expected = (lses.softmax(0)[..., None] * outs).sum(0)
    outs[1, 70] = torch.nan
    out, lse = tle.ops.merge_attention(outs.to(device), lses.to(device))
    torch.testing.assert_close(out.cpu().float(), expected, rtol=1e-2, atol=1e-2)
    torch.testing.assert_close(lse.cpu(), lses.logsumexp(0))
