"""The dense jobs of the GPU benchmark: a plain TLE kernel, its twins in plain Triton, and perhaps a library."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import gpu_kernels
import gpu_peers
import gpu_role_kernels
import torch
import torch.nn.functional as F
import triton
from torch.nn.attention import SDPBackend, sdpa_kernel
from triton.tools.tensor_descriptor import TensorDescriptor

Run = Callable[[], torch.Tensor]


class Case(NamedTuple):
    """The fastest of ``peers`` counts. ``expected`` holds the result at the indices ``checked`` of its first axis."""

    title: str
    operations: float
    checked: torch.Tensor
    expected: torch.Tensor
    peers: list[Run]
    others: dict[str, Run]
    in_graph: bool = False
    #: Which of the ``others`` is a library's, to which the rest are also compared.
    library: str | None = None
    #: The order of atomic additions differs from launch to launch, and so do the last bits of their sums.
    has_atomics: bool = False


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def sample(size: int, count: int) -> torch.Tensor:
    """The first and the last index, and a random one from each of ``count`` equal stretches."""
    stretches = torch.arange(size).tensor_split(min(count, size))
    return torch.tensor(sorted({0, size - 1, *(random.choice(part.tolist()) for part in stretches)}), device="cuda")


def launch(kernel, grid: tuple[int, ...], like: torch.Tensor, before: tuple, *after: object, **options: int) -> Run:
    """The output stands between the arguments ``before`` and ``after``."""

    def run() -> torch.Tensor:
        out = torch.empty_like(like)
        kernel[grid](*before, out, *after, **options)
        return out

    return run


def tiled(tensor: torch.Tensor, *block: int) -> TensorDescriptor:
    return TensorDescriptor.from_tensor(tensor.flatten(0, -2), list(block))


def matmul() -> Iterator[Case]:
    size = 4096
    a, b = normal(size, size), normal(size, size)

    def run(kernel, inputs: tuple, rows: int, columns: int, *constants: int, **options: int) -> Run:
        grid = (size * size // (rows * columns),)
        return launch(kernel, grid, a, inputs, size, size, size, rows, columns, *constants, **options)

    peers = [
        run(gpu_peers.matmul, inputs, m, n, k, num_warps=warps, num_stages=stages)
        for m, n, k, warps, stages in gpu_peers.MATMUL_CONFIGS
        for inputs in ((a, b), (tiled(a, m, k), tiled(b, k, n)))
    ]
    others = {"TLE": run(gpu_kernels.matmul, (a, b), 128, 256, 64, 4), "cuBLAS": lambda: a @ b}
    expected = a.double() @ b.double()
    yield Case(f"matmul: {size} cubed", 2 * size**3, torch.arange(size), expected, peers, others, library="cuBLAS")


def scaled() -> Iterator[Case]:
    size, depth = 4096, 7168
    a, b = (normal(size, depth).to(torch.float8_e4m3fn) for _ in range(2))
    a_scales, b_scales = (
        torch.rand(shape, device="cuda") + 0.5 for shape in ((depth // 128, size), (size // 128, depth // 128))
    )
    like = normal(size, size)

    def run(kernel, inputs: tuple, rows: int, *constants: int, **options: int) -> Run:
        grid, before = (size * size // (rows * 128),), (*inputs, a_scales, b_scales)
        return launch(kernel, grid, like, before, size, size, depth, rows, *constants, **options)

    peers = [
        run(
            gpu_peers.scaled_matmul,
            (tiled(a, rows, 128), tiled(b, 128, 128)),
            rows,
            num_warps=rows // 16,
            num_stages=stages,
        )
        for rows, stages in ((64, 3), (64, 4), (128, 3), (128, 5))
    ]
    others = {
        "TLE": run(gpu_kernels.scaled_matmul, (a, b), 256, 4),
        "_scaled_mm": lambda: torch._scaled_mm(a, b.T, a_scales.T, b_scales.T, out_dtype=torch.bfloat16),
    }
    left = a.double() * a_scales.T.repeat_interleave(128, 1)
    expected = left @ (b.double() * b_scales.repeat_interleave(128, 0).repeat_interleave(128, 1)).T
    title = f"block-scaled fp8 matmul: {size} x {size} x {depth}"
    yield Case(title, 2 * size**2 * depth, torch.arange(size), expected, peers, others, library="_scaled_mm")


def experts() -> Iterator[Case]:
    weights = normal(64, 2048, 4096)
    yield _experts(weights, 4096, [(128, 256, 64, 8, 4), (128, 256, 64, 8, 3), (128, 128, 64, 4, 3)])
    yield _experts(weights, 64, [(16, 128, 128, 4, 3), (16, 64, 128, 4, 4), (64, 128, 128, 4, 4)])


def _experts(weights: torch.Tensor, tokens: int, configs: list[tuple[int, ...]]) -> Case:
    """TLE takes the tile and the stages of the first configuration."""
    (count, columns, depth), chosen = weights.shape, 8
    x, like = normal(tokens, depth), normal(tokens * chosen, columns)
    choices = torch.rand(tokens, count).topk(chosen).indices.flatten()
    groups = [(choices == expert).nonzero().flatten() for expert in range(count)]

    def run(kernel, source: object, m: int, n: int, *constants: int, **options: int) -> Run:
        routes = torch.cat([F.pad(group, (0, -len(group) % m), value=-1) for group in groups]).int().cuda()
        owners = torch.arange(count).repeat_interleave(torch.tensor([triton.cdiv(len(group), m) for group in groups]))
        after = routes, owners.int().cuda(), columns, depth, chosen, m, n, *constants
        return launch(kernel, (columns // n, len(owners)), like, (x, source), *after, **options)

    peers = [
        run(gpu_peers.experts_matmul, tiled(weights, n, k), m, n, k, num_warps=warps, num_stages=stages)
        for m, n, k, warps, stages in configs
    ]
    checked = sample(tokens * chosen, 128)
    expected = torch.stack(
        [weights[choices[route]].double() @ x[route // chosen].double() for route in checked.tolist()]
    )
    others = {"TLE": run(gpu_kernels.experts_matmul, weights, *configs[0][:3], configs[0][4])}
    title = f"mixture of experts: {tokens} tokens, {chosen} of {count} experts of {columns} x {depth}"
    return Case(title, 2 * tokens * chosen * columns * depth, checked, expected, peers, others)


def attention() -> Iterator[Case]:
    yield from (_attention(128, stages=2), _attention(64, stages=3))


def _attention(width: int, stages: int) -> Case:
    heads, length = 32, 8192
    q, k, v = inputs = tuple(normal(heads, length, width) for _ in range(3))
    scale, cores = width**-0.5 * math.log2(math.e), torch.cuda.get_device_properties().multi_processor_count

    def cudnn() -> torch.Tensor:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return F.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=True)[0]

    peer = partial(launch, gpu_peers.causal_attention)
    peers = [
        peer((length // rows, heads), q, sources, length, scale, rows, keys, width, num_warps=warps, num_stages=depth)
        for rows, keys, warps, depth in gpu_peers.ATTENTION_CONFIGS
        for sources in (inputs, (tiled(q, rows, width), tiled(k, keys, width), tiled(v, keys, width)))
    ]
    by_hand = partial(
        launch, gpu_role_kernels.causal_attention, (cores,), q, inputs, heads, length, scale, 128, width, 2
    )
    others = {
        "TLE": launch(
            gpu_kernels.causal_attention, (length // 128, heads), q, inputs, length, scale, 128, width, stages
        ),
        "roles by hand": by_hand(True),
        "roles by hand, in order": by_hand(False),
        "cuDNN": cudnn,
    }
    exact = (
        F.scaled_dot_product_attention(*(x[head].double() for x in inputs), is_causal=True) for head in range(heads)
    )
    title = f"causal attention: {heads} heads of size {width}, length {length}"
    return Case(
        title,
        2 * heads * length**2 * width,
        torch.arange(heads),
        torch.stack(list(exact)),
        peers,
        others,
        library="cuDNN",
    )


def pages() -> Iterator[Case]:
    groups, count, size = 528, 64, 64
    q, k, v = normal(groups, 16, 128), normal(groups * count, size, 128), normal(groups * count, size, 128)
    table, scale = (
        torch.randperm(groups * count, device="cuda").int().view(groups, count),
        128**-0.5 * math.log2(math.e),
    )
    peers = [
        launch(gpu_peers.paged_decode, (groups,), q, (q, *sources, table), count, scale, size, num_stages=stages)
        for stages in (2, 3, 5)
        for sources in ((k, v), (tiled(k, size, 128), tiled(v, size, 128)))
    ]
    others = {"TLE": launch(gpu_kernels.paged_decode, (groups,), q, (q, k, v, table), count, scale, size, 3)}
    checked = sample(groups, 32)
    keys, values = (x[table[checked].long()].flatten(1, 2).double() for x in (k, v))
    expected = F.scaled_dot_product_attention(q[checked].double(), keys, values)
    title = f"paged decode: {groups} groups of 16 heads, {count * size} keys"
    yield Case(title, 4 * q.numel() * count * size, checked, expected, peers, others)
