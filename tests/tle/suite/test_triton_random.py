import math

import pytest
import torch
import triton
import triton.language as tl

from tiles import check

WORD = 2**32 - 1
SEEDS = [0, 42, 0x1234_5678_9ABC_DEF0]


def philox(counter, key):
    """Philox 4x32-10, on Python's integers."""
    for _ in range(10):
        first, second = 0xD2511F53 * counter[0], 0xCD9E8D57 * counter[2]
        counter = second >> 32 ^ counter[1] ^ key[0], second & WORD, first >> 32 ^ counter[3] ^ key[1], first & WORD
        key = (key[0] + 0x9E3779B9) & WORD, (key[1] + 0xBB67AE85) & WORD
    return counter


def words(seed, offsets):
    """The four streams of random words, as signed integers."""
    return torch.tensor([philox((offset, 0, 0, 0), (seed & WORD, seed >> 32)) for offset in offsets.tolist()]).T.int()


def uniform(word):
    return torch.where(word < 0, ~word, word).float() * 4.6566127342e-10


def normal(first, second):
    radius, angle = (-2 * first.clamp(min=1e-7).log()).sqrt(), 2 * math.pi * second
    return [radius * angle.cos(), radius * angle.sin()]


@triton.jit
def rounds(zero):
    return tl.philox_impl(zero, zero, zero, zero, zero, zero)


def test_philox_gives_its_published_answer(device):
    answer = (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
    assert philox((0, 0, 0, 0), (0, 0)) == answer
    check(device, rounds, [torch.zeros(8, dtype=torch.uint32)], [torch.full([8], word) for word in answer])


@triton.jit
def integers(seed, offsets):
    zero = offsets * 0
    return tl.randint4x(seed, offsets) + (tl.randint(seed, offsets), tl.philox(seed, offsets, zero, zero, zero)[3])


@triton.jit
def uniforms(seed, offsets):
    return tl.rand4x(seed, offsets) + (tl.rand(seed, offsets), tl.uint_to_uniform_float(offsets.to(tl.uint32)))


@triton.jit
def normals(seed, offsets):
    first, second, _, _ = tl.rand4x(seed, offsets)
    return tl.randn4x(seed, offsets) + (tl.randn(seed, offsets), tl.pair_uniform_to_normal(first, second)[1])


@pytest.mark.parametrize("seed", SEEDS)
def test_integers_and_uniform_floats_are_exact(device, seed):
    offsets = torch.randint(0, 2**31, (32,), dtype=torch.int32)
    streams = words(seed, offsets)
    check(device, integers, [torch.tensor(seed), offsets], [*streams, streams[0], streams[3]])
    check(device, uniforms, [torch.tensor(seed), offsets], [*uniform(streams), uniform(streams[0]), uniform(offsets)])


def test_normal_floats(device):
    offsets = torch.arange(32, dtype=torch.int32)
    streams = uniform(words(7, offsets))
    expected = normal(*streams[:2]) + normal(*streams[2:])
    check(device, normals, [torch.tensor(7), offsets], expected + expected[:2], atol=1e-5)
