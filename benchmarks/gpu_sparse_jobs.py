"""The GPU benchmark's steps of sparse attention: a plain TLE kernel, and its twins in plain Triton."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

import gpu_sparse_kernels as kernels
import torch
from gpu_jobs import Case, Run, launch, normal, sample, tiled
from sparse_steps import PAGE_SIZE, SCALE, VALUES, WIDTH, flash_mla

import tle

HEADS, TOPK, KEYS = 64, 2048, 8192


def _chosen(queries: int) -> torch.Tensor:
    return torch.rand(queries, KEYS, device="cuda").topk(TOPK).indices.int()


def scores(tokens: int = 4096) -> Iterator[Case]:
    q, k = (normal(*shape, 128).to(torch.float8_e4m3fn) for shape in ((tokens, HEADS), (KEYS,)))
    scales, weights = torch.rand(KEYS, device="cuda"), torch.randn(tokens, HEADS, device="cuda")
    like, checked = weights.new_empty(tokens, KEYS), sample(tokens, 32)

    def run(kernel, inputs: tuple, *tile: int, **options: int) -> Run:
        return launch(kernel, (tokens // tile[0],), like, (*inputs, scales, weights), KEYS, *tile, **options)

    peers = [
        run(kernels.scores_peer, (tiled(q, count * HEADS, 128), tiled(k, keys, 128)), count, keys, num_warps=warps)
        for count, keys, warps in ((2, 64, 4), (2, 128, 4), (2, 128, 8), (4, 64, 4))
    ]
    products = (q.float()[checked].double() @ k.double().T).relu()
    expected = (weights[checked, :, None] * products).sum(1) * scales
    others = {"TLE": run(kernels.scores, (q, k), 2, 64)}
    yield Case(f"indexer scores: {tokens} x {KEYS}", 2 * q.numel() * KEYS, checked, expected, peers, others)


def quantised(batch: int = 128) -> Iterator[Case]:
    cache = tle.ops.quantize_kv(normal(batch * KEYS // PAGE_SIZE, PAGE_SIZE, 1, WIDTH), "v3.2")
    q, checked = normal(2 * batch, 2 * HEADS, WIDTH), sample(2 * batch, 16)
    indices = _chosen(2 * batch) + torch.arange(2 * batch, dtype=torch.int32, device="cuda")[:, None] // 2 * KEYS

    def run(kernel, keys: int, **options: int) -> Run:
        like, scale = normal(2 * batch, 2 * HEADS, VALUES), SCALE * math.log2(math.e)
        return launch(kernel, (4 * batch,), like, (q, cache, indices), TOPK, scale, keys, **options)

    peers = [
        run(kernels.decode_peer, keys, num_warps=8, num_stages=stages) for keys, stages in ((64, 1), (64, 2), (32, 3))
    ]
    others = {"TLE": run(kernels.decode, 64)}
    if flash_mla:
        arguments = q.unflatten(0, (batch, 2)), cache, None, None, VALUES, flash_mla.get_mla_metadata()[0]
        options = {"softmax_scale": SCALE, "is_fp8_kvcache": True, "indices": indices.view(batch, 2, TOPK)}
        others["FlashMLA"] = lambda: flash_mla.flash_mla_with_kvcache(*arguments, **options)[0].flatten(0, 1)
    rows = tle.ops.dequantize_kv(cache, "v3.2").view(-1, WIDTH)[indices[checked].long()].double()
    expected = (q[checked].double() @ rows.mT * SCALE).softmax(-1) @ rows[..., :VALUES]
    title, operations = f"decode from an fp8 cache: {batch} x 2 queries", 4 * indices.numel() * HEADS * (WIDTH + VALUES)
    yield Case(title, operations, checked, expected, peers, others, library="FlashMLA")


def backward(queries: int = 528) -> Iterator[Case]:
    """The result holds the gradient of the queries, and then that of the keys."""
    q, kv, d_out = normal(queries, HEADS, WIDTH), normal(KEYS, WIDTH), normal(queries, HEADS, VALUES)
    indices, exact = _chosen(queries), [tensor.double().requires_grad_() for tensor in (q, kv)]
    lse, delta = torch.empty(2, queries, HEADS, device="cuda")
    for part in torch.arange(queries).split(32):
        rows = exact[1][indices[part].long()]
        products = exact[0][part] @ rows.mT * SCALE
        weighted = (products.softmax(-1) @ rows[..., :VALUES] * d_out[part]).sum(-1)
        lse[part], delta[part] = products.detach().logsumexp(-1).float(), weighted.detach().float()
        weighted.sum().backward()

    def run(kernel, *tile: int, **options: int) -> torch.Tensor:
        out = lse.new_empty(queries + KEYS // HEADS, HEADS, WIDTH)
        kernel[(queries,)](q, kv, d_out, indices, lse, delta, out, out[queries:].zero_(), TOPK, SCALE, *tile, **options)
        return out

    peers = [
        partial(run, kernels.backward_peer, keys, chunk, num_warps=8, num_stages=stages)
        for keys, chunk, stages in ((32, 128, 1), (32, 256, 1), (16, 128, 2))
    ]
    expected = torch.cat([tensor.grad.view(-1, HEADS, WIDTH) for tensor in exact])
    title, operations = f"backward: {queries} queries", 2 * indices.numel() * HEADS * (3 * WIDTH + 2 * VALUES)
    others = {"TLE": partial(run, kernels.backward, 32, 128)}
    yield Case(title, operations, torch.arange(len(expected)), expected, peers, others, has_atomics=True)
