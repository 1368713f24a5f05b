import re

import pytest
import torch
import triton
import triton.language as tl

import tensor_cores
import tle
from generated import sass
from suite.test_regressions import chained_products, filled_tail
from tle_codegen.compat import ptx
from tle_codegen.compat.gpu_worker import TritonFailure
from tle_codegen.gpu import target
from tle_codegen.target import get_target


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


def test_ptxas_keeps_every_wgmma():
    halves = torch.float16
    compiled = tle.compile(tensor_cores.one_instruction_deep, halves, halves, torch.float32, 3, target="cuda:90")
    assert sass.sass_of(compiled).count("HGMMA") >= compiled.asm["ptx"].count("wgmma.mma_async") >= 2


@pytest.mark.parametrize("warps", [4, 8])
def test_ptxas_keeps_a_shallow_product_in_each_trip_that_it_unrolls(warps):
    types = torch.float16, torch.float16, torch.float32
    compiled = tle.compile(chained_products, *types, 64, 16, 16, 4, target="cuda:90", num_warps=warps)
    assert "wgmma" in compiled.asm["ptx"]
    sass.check(compiled)


def test_zeros_do_not_replace_a_value_that_is_still_read():
    fence, product = "wgmma.fence.sync.aligned;", "wgmma.mma_async.sync {%r1,%r2}, %rd1, %rd2, 0, 1, 1;"
    zeros, end = "mov.b32 %r1, 0; mov.b32 %r2, 0; ", "wgmma.commit_group.sync.aligned;"
    adding, read = product.replace("0,", "1,"), "add.f32 %r3, %r2, %r2;"
    assert ptx.avoid_faults(f"{fence}{product}{end}") == f"{zeros}{fence}{adding}{end}"
    assert ptx.avoid_faults(f"{fence}{read}{product}{end}") == f"{fence}{read}{zeros}{fence} {adding}{end}"
    assert ptx.avoid_faults(f"{fence}{product}{adding}{end}") == f"{fence}{product}{adding}{end}"


def test_a_descriptor_is_summed_in_its_low_half():
    code = "cvt.u64.u32 %rd1, %r1;\nadd.s64 %rd2, %rd1, -4611685949707911136;\nadd.s64 %rd3, %rd1, 32;\n"
    code = ptx.avoid_faults(code + "wgmma.mma_async.sync {%r2}, {%r3}, %rd2, %p1, 1, 1;")
    assert "add.s32 low, low, 32; mov.b64 %rd2, {low, 0xc0000010};" in code
    assert re.findall(r"add\.s64 (%rd\d)", code) == ["%rd3"]


def test_ptxas_12_cannot_merge_a_conversion_that_has_two_uses():
    code = "cvt.rn.satfinite.e4m3x2.f16x2 %rs1, %r1;\nshr.u16 %rs3, %rs1, 8;\ncvt.rn.satfinite.e4m3x2.f16x2 %rs2, %r2;"
    code += "\nst.shared.v2.b16 [%r3], {%rs1, %rs2};"
    assert re.findall(r"xor\.b16 (%rs\d)", ptx.avoid_faults(f".version 8.7\n{code}")) == ["%rs1"]
    assert "xor" not in ptx.avoid_faults(f".version 9.0\n{code}")


@pytest.mark.falls_back(match="optimiser fails")
def test_a_kernel_that_breaks_the_optimiser_is_compiled_without_it(monkeypatch):
    def fail_to_optimise(job, compile=target.compile_module):
        if job.optimises:
            raise TritonFailure("its compiler crashed", "PHI node has multiple entries for the same basic block")
        return compile(job)

    monkeypatch.setattr(target, "compile_module", fail_to_optimise)
    monkeypatch.setattr(get_target("cuda:90"), "fingerprint", lambda: __name__)
    compiled = tle.compile(triton.jit(short_arithmetic.fn), torch.int32, torch.int32, target="cuda:90")
    assert "max.s32" in compiled.asm["ptx"]
