"""``tle demo``: sparse attention on the best device present."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import PurePath

import torch

import tle
from tle.ops import _reference
from tle.runtime.launch import Launch, observe_launches
from tle.runtime.targets import default_device_type

_HEADS, _WIDTH, _KEYS, _TOPK = 128, 576, 8192, 2048
_CHECKED_QUERIES = 4
_TOLERANCE = 5e-3


def demo() -> int:
    device = default_device_type()
    queries = 4096 if device == "cuda" else 16
    torch.manual_seed(0)
    q = torch.randn(queries, _HEADS, _WIDTH, dtype=torch.bfloat16, device=device)
    kv = torch.randn(_KEYS, 1, _WIDTH, dtype=torch.bfloat16, device=device)
    indices = torch.randint(_KEYS, (queries, 1, _TOPK), dtype=torch.int32, device=device)

    def attend() -> torch.Tensor:
        return tle.ops.sparse_mla(q, kv, indices, _WIDTH**-0.5)[0]

    kernel = _first_kernel(attend)
    print(f"Sparse attention on {kernel.target}: q {list(q.shape)}, kv {list(kv.shape)}, topk {_TOPK}, bfloat16")
    checked = slice(_CHECKED_QUERIES)
    expected = _reference.sparse_mla(q[checked].cpu(), kv.cpu(), indices[checked].cpu(), _WIDTH**-0.5)[0]
    error = float((attend()[checked].cpu() - expected).norm() / expected.norm())
    milliseconds = tle.testing.do_bench(attend, return_mode="median")
    operations = 2 * queries * _HEADS * _TOPK * (_WIDTH + 512)
    print(f"  time   {milliseconds:.2f} ms ({operations / milliseconds / 1e6:,.0f} GFLOP/s)")
    print(f"  error  {error:.1e}, relative to PyTorch in float64 ({'ok' if error < _TOLERANCE else 'WRONG'})")
    _print_buffers(kernel)

    print("\nThe same operator through Huawei's compiler (compiled, not run)")
    try:
        with tle.target("sim"):
            _print_buffers(_first_kernel(lambda: tle.ops.sparse_mla(q.cpu(), kv.cpu(), indices.cpu(), 1.0)))
    except tle.SetupError as missing:
        print(f"  skipped: {missing}")
    return 0 if error < _TOLERANCE else 1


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
