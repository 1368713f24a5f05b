import pytest
import torch

import tle
from helpers import random
from operators import assert_near, integers
from tle.ops import _reference as reference

WIDTHS = {"v3.2": 576, "v4": 512}


def packed(kv, format):
    """FlashMLA's bytes, and the rows that they stand for."""
    values, rope = kv[:, :, 0, :-64].double(), kv[:, :, 0, -64:].contiguous()
    groups = values.unflatten(-1, (4, 128) if format == "v3.2" else (7, 64))
    exponents = (groups.abs().amax(-1) / 448).clamp_min(1e-4).log2().ceil()
    codes = (groups / exponents.exp2()[..., None]).to(torch.float8_e4m3fn)
    rows = torch.cat([(codes.double() * exponents.exp2()[..., None]).flatten(2).bfloat16(), rope], -1)[:, :, None]
    codes, rope = codes.flatten(2).view(torch.uint8), rope.view(torch.uint8)
    if format == "v3.2":
        return torch.cat([codes, exponents.exp2().float().view(torch.uint8), rope], -1)[:, :, None], rows
    scales = torch.nn.functional.pad(exponents + 127, (0, 1)).to(torch.uint8)
    pages = torch.cat([torch.cat([codes, rope], -1).flatten(1), scales.flatten(1)], 1)
    return pages.view(*kv.shape[:3], 584), rows


@pytest.mark.parametrize("format", WIDTHS)
def test_quantising_gives_flash_mlas_bytes_and_back(device, format):
    kv = (random((3, 4, 1, WIDTHS[format])) * (random((3, 4, 1, WIDTHS[format])) * 4).exp()).bfloat16()
    kv[0, 0], kv[0, 1], kv[0, 2], kv[0, 3, 0, :2] = 0, 448 / 64, kv[0, 2] * 1e-9, torch.tensor([1e38, -0.0])
    expected, rows = packed(kv, format)
    cache = tle.ops.quantize_kv(kv.to(device), format)
    assert torch.equal(cache.cpu(), expected)
    assert format == "v3.2" or cache.stride(0) % 576 == 0
    assert torch.equal(tle.ops.dequantize_kv(cache, format).cpu(), rows)

    kv[1, 0, 0, 0], kv[1, 1, 0, 0], group = torch.inf, torch.nan, 128 if format == "v3.2" else 64
    spoilt = tle.ops.dequantize_kv(tle.ops.quantize_kv(kv.to(device), format), format).isnan().cpu()
    assert spoilt[1, :2, 0, :group].all() and spoilt.sum() == 2 * group


def test_stored_tokens_skip_invalid_slots_and_the_last_of_a_slot_wins(device):
    kv, new = random((3, 4, 1, 512), torch.bfloat16), random((20, 1, 512), torch.bfloat16)
    storage = torch.full((5, 4 * 584 + 16), 77, dtype=torch.uint8)
    slots = [5, -1, 12, 0, 0, 2**40 + 1, *[-(2**31)] * 12, 11, 5]
    expected, storage[1:4, :-16] = storage.clone(), packed(kv, "v4")[0].flatten(1)
    kv.view(12, 1, 512)[[0, 11, 5]] = new[[4, 18, 19]]
    expected[1:4, :-16], storage = packed(kv, "v4")[0].flatten(1), storage.to(device)
    cache = storage[1:4, :-16].unflatten(1, (4, 1, 584))
    tle.ops.store_kv(cache, torch.tensor(slots, device=device), new.to(device), "v4")
    assert torch.equal(storage.cpu(), expected)


def cache_of(format, width, pages, page_size, device):
    """With gaps between the pages."""
    rows = random((pages, page_size, 1, width), torch.bfloat16)
    cache, rows = packed(rows, format) if format else (rows, rows)
    padded = torch.nn.functional.pad(cache.flatten(1), (0, 64)).to(device)
    return padded[:, :-64].unflatten(1, cache.shape[1:]), rows.flatten(0, 1)


@pytest.mark.parametrize(("format", "extra_format"), [("v3.2", None), ("v4", "v4")])
def test_decode_with_sinks_lengths_and_a_second_cache(device, format, extra_format):
    width = WIDTHS[format]
    q, sinks = random((2, 2, 16, width), torch.bfloat16), random(16)
    (cache, rows), (extra, extra_rows) = (
        cache_of(format, width, 3, 16, device),
        cache_of(extra_format, width, 5, 16, device),
    )
    indices, extra_indices = torch.randint(-4, 52, (2, 2, 48)).int(), torch.randint(-4, 84, (2, 2, 16)).int()
    indices[1, 1], extra_indices[1, 1], sinks[:2] = 2**31 - 1, -1, torch.tensor([torch.inf, -torch.inf])
    lengths, extra_lengths = integers([99, 35]), integers([0, 11])

    def chosen(indices, lengths, count, first):
        valid = (indices >= 0) & (indices < count) & (torch.arange(indices.shape[-1]) < lengths[:, None, None])
        return torch.where(valid, indices + first, -1).flatten(0, 1)[:, None]

    both = torch.cat([chosen(indices, lengths, 48, 0), chosen(extra_indices, extra_lengths, 80, 48)], -1)
    expected = reference.sparse_mla(q.flatten(0, 1), torch.cat([rows, extra_rows]), both, 0.05, attn_sink=sinks)
    q, *rest = (tensor.to(device) for tensor in (q, indices, sinks, lengths, extra, extra_indices, extra_lengths))
    out, lse = tle.ops.sparse_mla_decode(q, cache, rest[0], 0.05, *rest[1:])
    assert_near(out, expected[0].view(2, 2, 16, 512))
    assert_near(lse, expected[2].view(2, 2, 16).mT, 1e-4)
