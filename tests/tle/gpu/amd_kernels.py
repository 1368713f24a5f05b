"""Matrix products with preshuffled scales and operands. The hints are on when a flag says so."""

import triton
import triton.language as tl

import tle
from tle.amd import unshuffle_operand, unshuffle_scales


@triton.jit
def tile(base, stride, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    return base + tl.arange(0, ROWS)[:, None] * stride + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def product(
    a, b, out, K, M: tl.constexpr, N: tl.constexpr, BLOCK_K: tl.constexpr, MFMA: tl.constexpr = 0,
    BYPASS: tl.constexpr = False, TILES: tl.constexpr = None,
):  # fmt: skip
    """`a @ b.T`, where `b` is preshuffled unless MFMA is 0."""
    total = tl.zeros([M, N], tl.float32)
    for k in range(0, K, BLOCK_K):
        left = tl.load(tile(a + k, K, M, BLOCK_K))
        ROWS: tl.constexpr = MFMA if MFMA else 1
        with tle.dsa.hint(bypass_lds=BYPASS):
            right = tl.load(tile(b + k * ROWS, K * ROWS, N // ROWS, BLOCK_K * ROWS))
        if MFMA:
            right = unshuffle_operand(right, MFMA)
        if TILES is None:
            total = tl.dot(left, right.T, total)
        else:
            with tle.dsa.hint(tiles_per_warp=TILES):
                total = tl.dot(left, right.T, total)  # tiled
    tl.store(tile(out, N, M, N), total)


@triton.jit
def scaled_product(
    a, a_scales, b, b_scales, out, K, M: tl.constexpr, N: tl.constexpr, BLOCK_K: tl.constexpr, MFMA: tl.constexpr = 0,
    TILES: tl.constexpr = None,
):  # fmt: skip
    """`a @ b.T` in MXFP4, where the scales are preshuffled unless MFMA is 0."""
    total = tl.zeros([M, N], tl.float32)
    for k in range(0, K, BLOCK_K):
        left = tl.load(tile(a + k // 2, K // 2, M, BLOCK_K // 2))
        right = tl.load(tile(b + k // 2, K // 2, N, BLOCK_K // 2)).T
        if MFMA:
            left_scales = unshuffle_scales(tl.load(tile(a_scales + k, K, M // 32, BLOCK_K)), MFMA)
            right_scales = unshuffle_scales(tl.load(tile(b_scales + k, K, N // 32, BLOCK_K)), MFMA)
        else:
            left_scales = tl.load(tile(a_scales + k // 32, K // 32, M, BLOCK_K // 32))
            right_scales = tl.load(tile(b_scales + k // 32, K // 32, N, BLOCK_K // 32))
        if TILES is None:
            total = tl.dot_scaled(left, left_scales, "e2m1", right, right_scales, "e2m1", total)
        else:
            with tle.dsa.hint(tiles_per_warp=TILES):
                total = tl.dot_scaled(left, left_scales, "e2m1", right, right_scales, "e2m1", total)
    tl.store(tile(out, N, M, N), total)
