"""The operators' host side. Their numbers are tested in the suite."""

import pytest
import torch

import tle
from helpers import random
from tle.ops import _reference as reference
from tle.ops import _score, _topk
from tle.ops._devices import Device
from tle_codegen.target import get_target


def mla_arguments(device="cpu"):
    q, kv = random((3, 16, 576), torch.bfloat16, device), random((90, 1, 576), torch.bfloat16, device)
    return {
        "q": q,
        "kv": kv,
        "indices": torch.randint(-5, 90, (3, 1, 64), dtype=torch.int32).to(device),
        "sm_scale": 0.04,
    }


def flash_arguments(device="cpu"):
    q, kv, indices, scale = mla_arguments(device).values()
    key = kv[None, ..., :512]
    return {
        "query": q[None, ..., :512],
        "key": key,
        "value": key,
        "sparse_indices": indices[None],
        "scale_value": scale,
    }


def lengths(*values):
    return torch.tensor(values, dtype=torch.int32)


@pytest.mark.parametrize(
    ("change", "error", "complaint"),
    [
        ({"q": torch.zeros(3, 16, 576)}, TypeError, "`q` must have dtype torch.bfloat16 or torch.float16"),
        ({"kv": torch.zeros(90, 1, 576).half()}, TypeError, "`kv` must have dtype torch.bfloat16, not"),
        ({"kv": torch.zeros(90, 3, 576).bfloat16()}, ValueError, r"`kv` must have shape \[s_kv, 1, 576\]"),
        ({"kv": torch.zeros(90, 1, 576, device="meta").bfloat16()}, ValueError, "`kv` must be on cpu"),
        ({"indices": torch.zeros(3, 1, 8, dtype=torch.int64)}, TypeError, "`indices`"),
        ({"indices": torch.zeros(3, 8, dtype=torch.int32)}, ValueError, "`indices`"),
        ({"d_v": 128}, ValueError, "`d_v`"),
        ({"attn_sink": torch.zeros(15)}, ValueError, "`attn_sink`"),
        ({"topk_length": [1, 2, 3]}, TypeError, "`topk_length` must be a tensor"),
    ],
)
def test_sparse_mla_refuses_by_name(change, error, complaint):
    with pytest.raises(error, match=complaint):
        tle.ops.sparse_mla(**mla_arguments() | change)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"layout_kv": "TND"}, "`layout_kv` must be 'BSND' or 'PA_BSND'"),
        ({"layout_query": "TND", "layout_kv": "TND"}, "`query` must have shape"),
        ({"layout_kv": "PA_BSND", "actual_seq_lengths_kv": lengths(5)}, "`block_table` must be a tensor"),
        ({"layout_kv": "PA_BSND", "block_table": lengths([0])}, "`actual_seq_lengths_kv` must be a tensor"),
        ({"block_table": lengths([0])}, "`block_table` is for"),
        ({"actual_seq_lengths_query": lengths(1, 2)}, "`actual_seq_lengths_query` must have shape"),
        ({"query_rope": torch.zeros(1, 3, 16, 64).bfloat16()}, "`key_rope` must be a tensor"),
        ({"sparse_mode": 1}, "`sparse_mode` must be 0 or 3"),
        ({"sparse_block_size": 3}, "`sparse_block_size`"),
        ({"pre_tokens": 10}, "`pre_tokens`"),
    ],
)
def test_sparse_flash_attention_refuses_by_name(change, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        tle.ops.sparse_flash_attention(**flash_arguments() | change)


def test_a_tangent_is_refused():
    arguments = mla_arguments()
    q = arguments.pop("q")
    with pytest.raises(NotImplementedError, match="`q` has a tangent"), torch.autograd.forward_ad.dual_level():
        tle.ops.sparse_mla(torch.autograd.forward_ad.make_dual(q, q), **arguments)


def test_a_cache_past_two_to_the_31_elements(device):
    """Only the rows that are named get pages of memory."""
    arguments, step = mla_arguments(device), 44_000
    cache = torch.empty(90 * step, 1, 576, dtype=torch.bfloat16, device=device)
    cache[::step] = arguments["kv"]
    assert 89 * step * 576 > 2**31
    out = tle.ops.sparse_mla(**arguments | {"kv": cache, "indices": arguments["indices"] * step})[0]
    torch.testing.assert_close(out.double(), reference.sparse_mla(**arguments)[0], rtol=2e-2, atol=2e-2)


@pytest.mark.parametrize("target", ["cuda:80", "cuda:86", "cuda:89", "cuda:90", "cuda:120"])
@pytest.mark.parametrize("has_few_rows", [False, True])
def test_long_rows_get_the_radix_search_if_their_candidates_fit(target, has_few_rows):
    device = Device(get_target(target).machine, 132)
    tiles = _topk._radix_tiles(device, has_few_rows, 10**6, 4096)
    assert 4096 + tiles.block <= tiles.capacity and 4 * (tiles.capacity + tiles.kept) < device.tile_memory
    assert _topk._radix_tiles(device, has_few_rows, 10**6, 20_000) is None


def test_scores_get_roles_only_on_hopper_and_for_enough_dense_rows():
    def has_roles(target="cuda:90", tokens=8, keys=1024, width=128, offset=0, page_table=None):
        q, k = torch.empty(1, tokens, 64, width).half(), torch.empty(1, keys, offset + width).half()[..., offset:]
        indexer = _score.Indexer(q, None, k, None, None, None, page_table)
        return _score._specialised_tiles(Device(get_target(target).machine, 132), indexer) is not None

    assert has_roles() and has_roles(width=32, offset=16)
    changes = {"target": "cuda:89", "tokens": 7, "keys": 1023, "width": 48, "offset": 1, "page_table": lengths([0])}
    assert [name for name, value in changes.items() if has_roles(**{name: value})] == []
