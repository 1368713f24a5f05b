"""``tle demo``: selection, sparse attention and a decode step on the best device present."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import PurePath

import torch

import tle
from tle.ops import _reference
from tle.runtime.launch import Launch, observe_launches
from tle.runtime.targets import default_device_type

_HEADS, _WIDTH, _KEYS, _TOPK, _PAGE_SIZE = 128, 576, 8192, 2048, 64
_INDEX_HEADS, _INDEX_WIDTH = 64, 128
_CHECKED_QUERIES = 4
_TOLERANCE = 5e-3


def demo() -> int:
    device = default_device_type()
    queries, scale, checked = 4096 if device == "cuda" else 16, _WIDTH**-0.5, slice(-_CHECKED_QUERIES, None)
    torch.manual_seed(0)

    def normal(*shape: int) -> torch.Tensor:
        return torch.randn(shape, dtype=torch.bfloat16, device=device)

    index_q, index_k = normal(queries, _INDEX_HEADS, _INDEX_WIDTH), normal(_KEYS, _INDEX_WIDTH)
    weights, ends = normal(queries, _INDEX_HEADS), torch.arange(_KEYS - queries, _KEYS, device=device).int() + 1
    starts, q, kv = torch.zeros_like(ends), normal(queries, _HEADS, _WIDTH), normal(_KEYS, 1, _WIDTH)

    def select() -> torch.Tensor:
        return tle.ops.select_keys(index_q, index_k, None, weights, starts, ends, _TOPK)

    print(f"Selection on {_first_kernel(select).target}: {queries} queries, {_TOPK} of {_KEYS} keys each")
    indices = select()[:, None]
    mine, causal = indices[checked].cpu(), (starts[checked].cpu(), ends[checked].cpu())
    scores = _reference.mqa_logits(index_q[checked].cpu(), index_k.cpu(), None, weights[checked].cpu(), *causal)
    found = scores.gather(1, mine[:, 0].long()).sort(descending=True).values
    verdicts = [_report(select, 2 * index_q.numel() * _KEYS, found, scores.topk(_TOPK).values)]

    def attend() -> torch.Tensor:
        return tle.ops.sparse_mla(q, kv, indices, scale)[0]

    print(f"Sparse attention: q {list(q.shape)}, kv {list(kv.shape)}, bfloat16")
    expected, operations = (
        _reference.sparse_mla(q[checked].cpu(), kv.cpu(), mine, scale)[0],
        2 * _HEADS * _TOPK * (_WIDTH + 512),
    )
    verdicts.append(_report(attend, queries * operations, attend()[checked], expected))
    _print_buffers(_first_kernel(attend))

    cache = tle.ops.quantize_kv(kv.view(-1, _PAGE_SIZE, 1, _WIDTH), "v3.2")

    def decode() -> torch.Tensor:
        return tle.ops.sparse_mla_decode(q[checked, None], cache, indices[checked], scale)[0]

    print(f"A decode step: {_CHECKED_QUERIES} queries, from an fp8 cache {list(cache.shape)}")
    rows = tle.ops.dequantize_kv(cache, "v3.2").view_as(kv).cpu()
    expected = _reference.sparse_mla(q[checked].cpu(), rows, mine, scale)[0]
    verdicts.append(_report(decode, _CHECKED_QUERIES * operations, decode()[:, 0], expected))

    print("\nSparse attention through Huawei's compiler (compiled, not run)")
    try:
        with tle.target("sim"):
            _print_buffers(_first_kernel(lambda: tle.ops.sparse_mla(q.cpu(), kv.cpu(), indices.cpu(), 1.0)))
    except tle.SetupError as missing:
        print(f"  skipped: {missing}")
    return 0 if all(verdicts) else 1


def _report(step: Callable[[], object], operations: int, result: torch.Tensor, expected: torch.Tensor) -> bool:
    error = float((result.cpu() - expected).norm() / expected.norm())
    milliseconds = tle.testing.do_bench(step, return_mode="median")
    print(f"  time   {milliseconds:.2f} ms ({operations / milliseconds / 1e6:,.0f} GFLOP/s)")
    print(f"  error  {error:.1e}, relative to PyTorch in float64 ({'ok' if error < _TOLERANCE else 'WRONG'})")
    return error < _TOLERANCE


def _first_kernel(operator: Callable[[], object]) -> tle.CompiledKernel:
    """The kernel that the operator would launch first."""
    kernels = []

    def record(launch: Launch) -> bool:
        kernels.append(launch.compiled)
        return False

    with observe_launches(record):
        operator()
    return kernels[0]


def _print_buffers(kernel: tle.CompiledKernel) -> None:
    print("  memory " + ", ".join(f"{space} {size:,} bytes" for space, size in kernel.memory.items()))
    for buffer in sorted(kernel.buffers, key=lambda buffer: -buffer.bytes)[:8]:
        site = buffer.location and (buffer.location.caller or buffer.location)
        line = f"{PurePath(site.file).name}:{site.line}" if site else ""
        print(f"    {buffer.name:14.14} {buffer.space:4} {buffer.bytes:9,} bytes  {line:18} {buffer.placement}")
