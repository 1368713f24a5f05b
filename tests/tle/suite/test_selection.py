import pytest
import torch

import tle
from helpers import random
from operators import assert_near, integers
from tle.ops import _reference as reference
from tle.ops import _score, _topk

E4M3 = torch.float8_e4m3fn


def indexer(device, dtype, heads=32, width=64, keys=200):
    q, k = random((5, heads, width), dtype, device), random((keys, width), dtype, device)
    scales = torch.rand(keys, device=device) if dtype == E4M3 else None
    bounds = integers([[0, 70, -5, 90, 2**31 - 1], [keys, 150, keys + 9, 20, -(2**31)]], device)
    return q, k, scales, random((5, heads), device=device), *bounds


@pytest.mark.parametrize(("dtype", "heads", "width"), [(E4M3, 64, 128), (torch.bfloat16, 5, 48)], ids=str)
def test_scores_within_bounds(device, dtype, heads, width):
    arguments = indexer(device, dtype, heads, width)
    arguments[1][7, 3] = float("nan")
    assert_near(tle.ops.mqa_logits(*arguments), reference.mqa_logits(*arguments), 1e-3)


@pytest.mark.parametrize("page_size", [64, 24])
def test_paged_scores_with_gaps_between_pages_and_missing_pages(device, page_size):
    q, k, weights = random((2, 2, 32, 64), E4M3), random((5, page_size, 64), E4M3), random((4, 32))
    scales = torch.rand(5, page_size)
    pages = torch.cat([k.flatten(1).view(torch.uint8), scales.view(torch.uint8), random((5, 16), torch.uint8)], 1)
    cache = pages.to(device)[:, :-16].unflatten(1, (page_size, 1, 68))
    table, lengths = integers([[3, 0, 4], [1, 5, -1]]), integers([[2 * page_size + 5, 999], [0, 3 * page_size]])
    rest = weights.to(device), lengths.to(device), table.to(device), 3 * page_size + 7
    logits = tle.ops.paged_mqa_logits(q.to(device), cache, *rest)

    expected = torch.full((2, 2, 3 * page_size + 7), -torch.inf)
    for batch, found in enumerate([[3, 0, 4], [1]]):
        keys = k.float()[found].flatten(0, 1), scales[found].flatten()
        part = reference.mqa_logits(q[batch], *keys, weights.view(2, 2, 32)[batch], integers([0, 0]), lengths[batch])
        expected[batch, :, : part.shape[1]] = part
    assert_near(logits, expected.flatten(0, 1), 1e-3)


def hard_rows(columns):
    normal = random((9, columns))
    special = torch.tensor([torch.nan, torch.inf, -torch.inf, 0.0, -0.0, 1e-42, -3e38, 3e38])
    normal[1], normal[2], normal[3] = normal[1].round(), 1.5, special[torch.randint(8, (columns,))]
    normal[4], normal[5] = (normal[4] * 20).exp(), torch.where(normal[5] > 2, 1.0, -torch.inf)
    starts = integers([0, 3, 11, 0, -4, 0, columns - 20, 50, 2**31 - 1])
    return normal, starts, integers([columns, columns - 5, columns, columns + 1, 2**31 - 1, columns, columns, 50, -7])


@pytest.mark.parametrize(("columns", "k"), [(203, 40), (2500, 37)], ids=["held", "by groups"])
def test_topk_with_ties_infinities_and_short_rows(device, monkeypatch, columns, k):
    monkeypatch.setattr(_topk, "_largest_block", lambda device: 256)
    monkeypatch.setattr(_topk, "_radix_tiles", lambda *_: None)
    scores, starts, ends = (tensor.to(device) for tensor in hard_rows(columns))
    assert torch.equal(tle.ops.topk_indices(scores, k, starts, ends), reference.topk_indices(scores, k, starts, ends))


@pytest.mark.parametrize(("columns", "k"), [(203, 40), (2500, 37)], ids=["held", "streamed"])
def test_topk_by_radix(device, monkeypatch, columns, k):
    tiles = _topk._RadixTiles(capacity=512, kept=512, block=256, streams=columns > 512)
    monkeypatch.setattr(_topk, "_radix_tiles", lambda device, *_: None if "UB" in device.machine.memories else tiles)
    scores, starts, ends = hard_rows(columns)
    scores[0], scores[4] = scores[0].sort().values, 1 + torch.randint(3000, (columns,)) * 2.0**-23
    arguments = scores.to(device), k, starts.to(device), ends.to(device)
    assert torch.equal(tle.ops.topk_indices(*arguments), reference.topk_indices(*arguments))


def test_topk_of_more_than_there_are_with_no_bounds(device):
    scores = random((2, 60), torch.bfloat16, device)
    assert tle.ops.topk_indices(scores, 70).tolist() == [[*range(60), *[-1] * 10]] * 2
    assert tle.ops.topk_indices(scores[:, :0], 2).tolist() == [[-1, -1]] * 2


def test_select_keys_in_chunks(device, monkeypatch):
    for name in "_HOST_CHUNK_BYTES", "_DEVICE_CHUNK_BYTES":
        monkeypatch.setattr(_score, name, 3 * 256 * 4)
    q, k, scales, weights, *bounds = indexer(device, E4M3)
    q, k = (tensor.float().round().to(E4M3) for tensor in (q, k))  # so that the scores are exact
    arguments = q, k, scales.mul(4).ceil(), weights.round(), *bounds
    expected = reference.topk_indices(reference.mqa_logits(*arguments), 90, *bounds)
    assert torch.equal(tle.ops.select_keys(*arguments, 90), expected)


@pytest.mark.parametrize(
    ("layout_query", "layout_key", "mode"),
    [("BSND", "BSND", 3), ("BSND", "PA_BSND", 0), ("TND", "TND", 3), ("TND", "PA_BSND", 3)],
)
def test_lightning_indexer(device, layout_query, layout_key, mode):
    q, k, w = (random(shape).round().half() for shape in ((2, 3, 16, 32), (2, 128, 1, 32), (2, 3, 16)))
    queries, keys = integers([2, 3]), integers([100, 9])
    indices, values = torch.full((2, 3, 1, 16), -1, dtype=torch.int32), torch.full((2, 3, 1, 16), -torch.inf)
    for batch, (tokens, length) in enumerate(zip(queries, keys)):
        ends = length - (torch.arange(tokens).flip(0) if mode else torch.zeros(tokens))
        scores = reference.mqa_logits(q[batch, :tokens], k[batch, :, 0], None, w[batch, :tokens], 0 * ends, ends)
        best, order = (part[:, :16] for part in scores.sort(descending=True, stable=True))
        values[batch, :tokens, 0], indices[batch, :tokens, 0] = best, order.masked_fill(best.isinf(), -1)

    def pack(tensor, lengths):
        return torch.cat([rows[:length] for rows, length in zip(tensor, lengths)])

    if layout_query == "TND":
        (q, w, indices, values), queries = [pack(x, queries) for x in (q, w, indices, values)], queries.cumsum(0).int()
    if layout_key == "TND":
        k, keys = pack(k, keys), keys.cumsum(0).int()
    table = None
    if layout_key == "PA_BSND":
        k, table = k.view(4, 64, 1, 32).flip(0), integers([[3, 2], [1, -1]], device)
    results = tle.ops.lightning_indexer(
        *(tensor.to(device) for tensor in (q, k, w)),
        actual_seq_lengths_query=queries.to(device),
        actual_seq_lengths_key=keys.to(device),
        block_table=table,
        layout_query=layout_query,
        layout_key=layout_key,
        sparse_count=16,
        sparse_mode=mode,
        return_value=True,
    )
    assert torch.equal(results[0].cpu(), indices)
    assert torch.equal(results[1].cpu(), values.half())
