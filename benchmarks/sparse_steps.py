"""The steps of sparse attention around the forward pass, each with its forms in PyTorch and its peers on Hopper."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch

import tle

WIDTH, VALUES, PAGE_SIZE = 576, 512, 64
SCALE = WIDTH**-0.5
Run = Callable[[], Any]


class Step(NamedTuple):
    ours: Run
    #: What ``comparable`` should make of our result, computed for some queries in float64.
    expected: Callable[[], torch.Tensor]
    comparable: Callable[[Any], torch.Tensor]
    #: Ways to do it in PyTorch.
    forms: list[Run]
    #: Other libraries' kernels, where they can be imported.
    peers: dict[str, Run]
    operations: float = 0


def _installed(name: str) -> Any:
    return (
        importlib.import_module(name)
        if torch.cuda.is_available() and importlib.util.find_spec(name.partition(".")[0])
        else None
    )


cudnn, deep_gemm, flash_mla = map(_installed, ("cudnn.deepseek_sparse_attention", "deep_gemm", "flash_mla"))


def _normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16)


def _chosen(queries: int, keys: int, topk: int) -> torch.Tensor:
    return torch.rand(queries, keys).topk(topk).indices.int()


def _in_chunks(form: Callable[[slice], torch.Tensor], count: int, sizes: tuple[int, ...] = (1, 8)) -> list[Run]:
    """A CPU is fastest on a few queries at a time, whose temporaries stay in its cache."""
    return [lambda size=size: [form(slice(first, first + size)) for first in range(0, count, size)] for size in sizes]


def _attention(q: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    return (q @ rows.mT * SCALE).softmax(-1) @ rows[..., :VALUES]


def _last(result: torch.Tensor) -> torch.Tensor:
    return result[-2:]


def indexer(queries: int, keys: int, topk: int | None = None) -> Step:
    """With ``topk``, the scores and the selection."""
    q, k = _normal(queries, 64, 128).to(torch.float8_e4m3fn), _normal(keys, 128).to(torch.float8_e4m3fn)
    scales, weights, starts = torch.rand(keys), torch.randn(queries, 64), torch.zeros(queries, dtype=torch.int32)
    arguments, ends = (q, k, scales, weights, starts), starts + keys

    def scores(rows: slice, wide_k: torch.Tensor) -> torch.Tensor:
        products = (q[rows].to(wide_k.dtype) @ wide_k.T).relu_()
        return (weights[rows, None].to(wide_k.dtype) @ products)[:, 0] * scales

    def in_pytorch(size: int) -> None:
        wide_k = k.float()
        for first in range(0, queries, size):
            part = scores(slice(first, first + size), wide_k)
            if topk:
                part.topk(topk, sorted=False)

    def their_scores() -> Any:
        return deep_gemm.fp8_mqa_logits(q, (k, scales), weights, starts, ends)

    def their_selection(logits: torch.Tensor) -> Any:
        their_scores()
        return cudnn.indexer_top_k_wrapper(logits, ends, topk, return_val=False)

    forms, operations = [partial(in_pytorch, size) for size in (1, 8)], 2 * q.numel() * keys
    exact = scores(slice(-2, None), k.double())
    if not topk:
        peers = {"DeepGEMM": their_scores} if deep_gemm else {}
        return Step(partial(tle.ops.mqa_logits, *arguments, ends), lambda: exact, _last, forms, peers, operations)
    # DeepGEMM pads its rows, and cuDNN would copy such scores first. The peers are spared that copy.
    peers = {"DeepGEMM and cuDNN": partial(their_selection, their_scores().contiguous())} if deep_gemm and cudnn else {}
    ours = partial(tle.ops.select_keys, *arguments, ends, topk)
    return Step(ours, lambda: exact.topk(topk).values, partial(_sorted_scores, exact), forms, peers, operations)


def _sorted_scores(scores: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
    return scores.gather(1, indices[-len(scores) :].long()).sort(descending=True).values


def top_k(rows: int, keys: int, topk: int) -> Step:
    scores, ends = torch.randn(rows, keys), torch.full((rows,), keys, dtype=torch.int32)
    peers = {"cuDNN": partial(cudnn.indexer_top_k_wrapper, scores, ends, topk, return_val=False)} if cudnn else {}
    ours, forms = partial(tle.ops.topk_indices, scores, topk, None, ends), [partial(scores.topk, topk, sorted=False)]
    return Step(ours, lambda: scores.topk(topk).values, partial(_sorted_scores, scores), forms, peers)


def decode(batch: int, tokens: int, heads: int, topk: int, context: int = 8192) -> Step:
    cache = tle.ops.quantize_kv(_normal(batch * context // PAGE_SIZE, PAGE_SIZE, 1, WIDTH), "v3.2")
    q, first_slots = _normal(batch, tokens, heads, WIDTH), context * torch.arange(batch, dtype=torch.int32)
    indices = _chosen(batch * tokens, context, topk).view(batch, tokens, topk) + first_slots[:, None, None]

    def form(part: slice, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        values, scales, rope = cache.flatten(0, 2)[indices[part].long()].split([512, 16, 128], -1)
        groups = (
            values.view(torch.float8_e4m3fn).to(dtype).unflatten(-1, (4, 128)) * scales.view(torch.float32)[..., None]
        )
        return _attention(q[part].to(dtype), torch.cat([groups.flatten(-2), rope.view(torch.bfloat16).to(dtype)], -1))

    peers = {}
    if flash_mla:
        arguments = q, cache, None, None, VALUES, flash_mla.get_mla_metadata()[0]
        options = {"softmax_scale": SCALE, "is_fp8_kvcache": True, "indices": indices}
        peers["FlashMLA"] = partial(flash_mla.flash_mla_with_kvcache, *arguments, **options)
    ours, expected = (
        lambda: tle.ops.sparse_mla_decode(q, cache, indices, SCALE)[0],
        partial(form, slice(-2, None), torch.float64),
    )
    return Step(ours, expected, _last, _in_chunks(form, batch), peers, 2 * indices.numel() * heads * (WIDTH + VALUES))


def backward(queries: int, heads: int, topk: int, keys: int = 8192) -> Step:
    q, kv = _normal(queries, heads, WIDTH).requires_grad_(), _normal(keys, 1, WIDTH).requires_grad_()
    indices, d_out = _chosen(queries, keys, topk), _normal(queries, heads, VALUES)
    out, _, lse = tle.ops.sparse_mla(q, kv, indices[:, None], SCALE)
    sums = torch.zeros(keys, WIDTH)

    def form(part: slice, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        """The same five products as the kernel's."""
        with torch.no_grad():
            query, rows, d_o = q[part].to(dtype), kv[indices[part].long(), 0].to(dtype), d_out[part].to(dtype)
            weights = (query @ rows.mT).mul_(SCALE).sub_(lse[part, :, None]).exp_()
            d_scores = (d_o @ rows[..., :VALUES].mT).sub_((d_o * out[part]).sum(-1, True)).mul_(weights).mul_(SCALE)
            d_rows = d_scores.mT @ query
            d_rows[..., :VALUES].baddbmm_(weights.mT, d_o)
            sums.index_add_(0, indices[part].flatten(), d_rows.flatten(0, 1).float())
            return d_scores @ rows

    peers = {}
    if cudnn:
        tensors = [tensor.detach() for tensor in (q, kv[:, 0], out, d_out, lse, torch.full((heads,), -1e4), indices)]
        peers["cuDNN"] = partial(cudnn.sparse_attention_backward_wrapper, *tensors, SCALE)

    checked = indices[-1, :2]

    def of_checked_keys(part: slice) -> torch.Tensor:
        with torch.no_grad():
            query, rows, d_o = q[part].double(), kv[checked, 0].double(), d_out[part].double()
            is_chosen = (indices[part, :, None] == checked).any(1, keepdim=True)
            weights = (query @ rows.T * SCALE - lse[part, :, None]).exp() * is_chosen
            d_scores = (d_o @ rows[:, :VALUES].T - (d_o * out[part]).sum(-1, True)) * weights * SCALE
            return (d_scores.mT @ query + torch.nn.functional.pad(weights.mT @ d_o, (0, WIDTH - VALUES))).sum(0)

    exact = form(slice(-2, None), torch.float64), sum(_in_chunks(of_checked_keys, queries, (64,))[0]())

    def joined(*gradients: torch.Tensor) -> torch.Tensor:
        """Those of the queries and of the keys count alike."""
        return torch.cat([found.flatten() / expected.norm() for found, expected in zip(gradients, exact)])

    def comparable(gradients: Any) -> torch.Tensor:
        return joined(_last(gradients[0]), gradients[1][checked])

    ours = partial(torch.autograd.grad, out, (q, kv), d_out, retain_graph=True)
    operations = 2 * indices.numel() * heads * (3 * WIDTH + 2 * VALUES)
    return Step(ours, partial(joined, *exact), comparable, _in_chunks(form, queries), peers, operations)


def loss(queries: int, heads: int, topk: int, keys: int = 8192) -> Step:
    """The indexer's loss with its gradients."""
    q, kv, indices = _normal(queries, heads, WIDTH), _normal(keys, 1, WIDTH), _chosen(queries, keys, topk)
    trained = [
        tensor.requires_grad_()
        for tensor in (_normal(queries, 64, 128), _normal(keys, 128), torch.randn(queries, 64) / 64)
    ]
    lse, sums = tle.ops.sparse_mla(q, kv, indices[:, None], SCALE)[2], torch.zeros(keys, 128)

    def form(part: slice, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        rows = indices[part].long()
        target = (q[part].to(dtype) @ kv[rows, 0].to(dtype).mT).mul_(SCALE).sub_(lse[part, :, None]).exp_().mean(1)
        inputs = [tensor.detach()[at].to(dtype).requires_grad_() for tensor, at in zip(trained, (part, rows, part))]
        prediction = (inputs[2][:, None] @ (inputs[0] @ inputs[1].mT).relu())[:, 0].log_softmax(-1)
        d_q, d_rows, _ = torch.autograd.grad((target * (target.log() - prediction)).sum() / queries, inputs)
        sums.index_add_(0, rows.flatten(), d_rows.flatten(0, 1).float())
        return d_q

    def ours() -> torch.Tensor:
        return torch.autograd.grad(tle.ops.indexer_loss(*trained, q, kv, indices, lse, SCALE), trained)[0]

    operations = 2 * indices.numel() * (heads * WIDTH + 3 * 64 * 128)
    return Step(ours, partial(form, slice(-2, None), torch.float64), _last, _in_chunks(form, queries), {}, operations)


def quantise(tokens: int) -> Step:
    """To a cache and back."""
    kv = _normal(tokens // PAGE_SIZE, PAGE_SIZE, 1, WIDTH)

    def form(part: slice) -> torch.Tensor:
        groups = kv[part, ..., :VALUES].float().unflatten(-1, (4, 128))
        scales = groups.abs().amax(-1, keepdim=True).div_(448).clamp_min_(1e-4).log2_().ceil_().exp2_()
        values = groups.div_(scales).to(torch.float8_e4m3fn).float().mul_(scales)
        return torch.cat([values.flatten(-2).bfloat16(), kv[part, ..., VALUES:]], -1)

    def ours() -> torch.Tensor:
        return tle.ops.dequantize_kv(tle.ops.quantize_kv(kv, "v3.2"), "v3.2")

    return Step(ours, partial(form, slice(-2, None)), _last, _in_chunks(form, len(kv), (8, len(kv))), {})


def merge(queries: int) -> Step:
    outs, lses = _normal(2, queries, 128, VALUES), torch.randn(2, queries, 128)

    def form(part: slice) -> torch.Tensor:
        return torch.lerp(
            outs[0, part], outs[1, part], (lses[1, part] - lses[0, part]).sigmoid_()[..., None].bfloat16()
        )

    def expected() -> torch.Tensor:
        return (lses[:, -2:, :, None].double().softmax(0) * outs[:, -2:]).sum(0)

    return Step(
        lambda: tle.ops.merge_attention(outs, lses)[0], expected, _last, _in_chunks(form, queries, (8, queries)), {}
    )
