import re

import torch
import triton
import triton.language as tl

import tle
from suite.test_regressions import filled_tail


@triton.jit
def short_arithmetic(x, y):
    lanes = tl.arange(0, 1024)
    tl.store(x + lanes, tl.maximum(tl.load(x + lanes) + tl.load(y + lanes), 13))


def test_ptxas_is_given_no_arithmetic_on_packed_halves():
    ptx = tle.compile(short_arithmetic, torch.int16, torch.int16, target="cuda:90").asm["ptx"]
    assert "add.s16 half0" in ptx
    assert not re.search(r"[su]16x2", ptx)


def test_a_negative_other_is_not_packed_into_words():
    compiled = tle.compile(filled_tail, torch.int8, torch.int8, 1024, -3, target="cuda:90")
    assert "arith.select" in compiled.asm["ttir"]
    assert "0xfffffffffffffffd" not in compiled.asm["ptx"].lower()
