from itertools import accumulate

import pytest
import torch

import tle
from helpers import random
from tle.ops._reference import attend

PAGE = 16


def pack(sequences, layout):
    """Sequences of different lengths in a layout, and their lengths as that layout wants them."""
    lengths = [len(sequence) for sequence in sequences]
    if layout == "TND":
        return torch.cat(sequences), torch.tensor(list(accumulate(lengths)), dtype=torch.int32)
    padded = torch.nn.utils.rnn.pad_sequence(sequences, batch_first=True, padding_value=1)
    return padded, torch.tensor(lengths, dtype=torch.int32)


def paginate(padded):
    """Scatters ``[batch, position, ...]`` over shuffled pages."""
    padded = torch.nn.functional.pad(padded, (0, 0, 0, 0, 0, -padded.shape[1] % PAGE))
    pages = padded.reshape(-1, PAGE, *padded.shape[2:])
    order = torch.randperm(len(pages))
    return pages[order], order.argsort().int().view(len(padded), -1)


def run(
    device,
    layouts,
    lengths,
    heads=16,
    topk=64,
    mode=3,
    block=1,
    rope=64,
    own_values=False,
    sinks=None,
    dtype=torch.float16,
):
    layout_query, layout_kv = layouts
    queries = [random((count, heads, 512 + rope), dtype) for count, _ in lengths]
    keys = [random((count, 1, 1024 + rope), dtype) for _, count in lengths]  # key, rope, value
    value_columns = slice(512 + rope, None) if own_values else slice(512)
    # Entries reach past the sequence's end, and every other token has only half of them.
    indices = [torch.randint(rows // block + 9, (count, 1, topk), dtype=torch.int32) for count, rows in lengths]
    for selected in indices:
        selected[::2, :, topk // 2 :] = -1

    expected = []
    for query, key, selected in zip(queries, keys, indices):
        results = []
        for token in range(len(query)):
            positions = (selected[token, 0, :, None] * block + torch.arange(block)).flatten()
            limit = len(key) - len(query) + token + 1 if mode == 3 else len(key)
            rows = key[positions[(positions >= 0) & (positions < limit)], 0]
            out, peak, lse = attend(query[token], rows[:, : 512 + rope], rows[:, value_columns], 0.05, sinks)
            results.append(torch.cat([out, peak[:, None], (lse - peak).exp().nan_to_num(0.0)[:, None]], -1))
        expected.append(torch.stack(results))
    padding = pack([torch.zeros_like(results) for results in expected], layout_query)[0].bool()
    expected = pack(expected, layout_query)[0].masked_fill(padding, 0)
    expected[..., 512].masked_fill_(padding[..., 0], float("-inf"))

    (query, query_lengths), (key, key_lengths), table = pack(queries, layout_query), pack(keys, layout_kv), None
    if layout_kv == "PA_BSND":
        key, table = paginate(key)
    query, key = query.to(device), key.to(device)
    out, peaks, totals = tle.ops.sparse_flash_attention(
        query[..., :512],
        key[..., :512],
        key[..., value_columns],
        pack(indices, layout_query)[0].to(device),
        0.05,
        block_table=None if table is None else table.to(device),
        actual_seq_lengths_query=query_lengths.to(device),
        actual_seq_lengths_kv=key_lengths.to(device),
        query_rope=query[..., 512:] if rope else None,
        key_rope=key[..., 512 : 512 + rope] if rope else None,
        sparse_block_size=block,
        layout_query=layout_query,
        layout_kv=layout_kv,
        sparse_mode=mode,
        return_softmax_lse=True,
        sinks=None if sinks is None else sinks.to(device),
    )
    assert out.dtype == dtype
    torch.testing.assert_close(out.cpu().double(), expected[..., :512], rtol=2e-2, atol=2e-2)
    torch.testing.assert_close(peaks.cpu().double(), expected[..., 512].unsqueeze(-3), rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(totals.cpu().double(), expected[..., 513].unsqueeze(-3), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("mode", [0, 3])
@pytest.mark.parametrize(
    "layouts", [("BSND", "BSND"), ("TND", "TND"), ("TND", "PA_BSND"), ("BSND", "PA_BSND")], ids="-".join
)
def test_layouts_with_sequences_of_different_lengths(device, layouts, mode):
    run(device, layouts, [(2, 40), (1, 7), (3, 2)], mode=mode)


def test_eight_heads_in_bfloat16_with_blocks_of_keys(device):
    run(device, ("TND", "PA_BSND"), [(2, 70), (1, 33)], heads=8, topk=20, block=4, dtype=torch.bfloat16)


def test_values_that_are_not_the_keys_with_sinks_and_no_rope(device):
    run(device, ("BSND", "BSND"), [(2, 50), (2, 30)], rope=0, own_values=True, sinks=random(16) + 3)


def test_paged_decode_with_128_heads(device):
    run(device, ("TND", "PA_BSND"), [(1, 600)], heads=128, topk=256)
