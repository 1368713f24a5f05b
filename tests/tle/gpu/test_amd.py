"""AMD's preshuffles and hints: their numbers on the chosen target, and the code that is compiled for gfx950."""

import re

import pytest
import torch
import triton.language as tl

import tle
from gpu.amd_kernels import product, scaled_product
from helpers import Output, line_of, random
from tle.amd import preshuffle_operand, preshuffle_scales

HALVES, BYTES, FLOATS = torch.float16, torch.uint8, torch.float32
FP4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])


@pytest.mark.parametrize("mfma", [16, 32])
def test_each_scale_lands_in_its_column(mfma):
    row, group = torch.meshgrid(torch.arange(64), torch.arange(16), indexing="ij")
    if mfma == 16:
        within = 64 * (group % 4) + 4 * (row % 16) + 2 * (group % 8 // 4) + row % 32 // 16
    else:
        within = 128 * (group % 2) + 4 * (row % 32) + group % 8 // 2
    scales = row * 16 + group
    assert torch.equal(preshuffle_scales(scales, mfma)[row // 32, 256 * (group // 8) + within], scales)


@pytest.mark.parametrize(
    ("shuffle", "shape", "mfma", "complaint"),
    [
        (preshuffle_scales, (48, 8), 16, "multiple of 32 rows"),
        (preshuffle_scales, (32, 8), 8, "16 or 32"),
        (preshuffle_operand, (16, 48), 16, "of 64 columns"),
        (preshuffle_operand, (2, 32, 64), 32, r"\[2, 32, 64\]"),
    ],
)
def test_a_matrix_of_the_wrong_shape_is_refused(shuffle, shape, mfma, complaint):
    with pytest.raises(ValueError, match=complaint):
        shuffle(torch.empty(shape, dtype=BYTES), mfma)


@pytest.mark.parametrize("mfma", [16, 32])
def test_a_preshuffled_operand_gives_the_product(device, mfma):
    a, b, out = random((16, 128), HALVES, device), random((64, 128), HALVES, device), Output((16, 64), device=device)
    product[(1,)](a, preshuffle_operand(b, mfma), out.tensor, 128, 16, 64, 64, mfma)
    out.check(a.double() @ b.double().T, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("mfma", [16, 32])
def test_preshuffled_scales_give_the_product(device, mfma):
    def operand(rows):
        packed, scales = torch.randint(0, 256, (rows, 256)), torch.randint(125, 129, (rows, 16))
        codes = torch.stack([packed & 15, packed >> 4], -1).flatten(1)
        exact = FP4[codes & 7] * (1 - 2 * (codes >> 3)) * torch.exp2(scales - 127.0).repeat_interleave(32, 1)
        return exact, (packed.to(device, BYTES), preshuffle_scales(scales.to(device, BYTES), mfma))

    (a, a_parts), (b, b_parts), out = operand(32), operand(64), Output((32, 64), device=device)
    scaled_product[(1,)](*a_parts, *b_parts, out.tensor, 512, 32, 64, 256, mfma)
    out.check(a.double() @ b.double().T, atol=1e-2, rtol=1e-5)


def compile_product(rows=128, **constants):
    sizes = {"M": rows, "N": 128, "BLOCK_K": 128}
    options = {"target": "hip:gfx950", "matrix_instr_nonkdim": 16}
    return tle.compile(product, HALVES, HALVES, FLOATS, 1024, **sizes, **constants, **options)


def compile_scaled(**constants):
    sizes = {"M": 128, "N": 128, "BLOCK_K": 256}
    options = {"target": "hip:gfx950", "matrix_instr_nonkdim": 16}
    return tle.compile(scaled_product, *[BYTES] * 4, FLOATS, 1024, **sizes, **constants, **options)


def took_effect(compiled):
    return [message.split("'")[1] for message, _ in compiled.remarks if "took effect" in message]


def test_preshuffled_scales_get_two_tiles_per_warp_unasked():
    plain, shuffled = compile_scaled(), compile_scaled(MFMA=16)
    assert "tilesPerWarp" not in plain.asm["ttgir"]
    assert "ds_read_u8" in plain.asm["amdgcn"]
    assert "tilesPerWarp = [2, 2]" in shuffled.asm["ttgir"]
    assert "ds_read_u8" not in shuffled.asm["amdgcn"]
    assert "v_mfma_scale_f32_16x16x128" in shuffled.asm["amdgcn"]


@pytest.mark.parametrize(
    ("compile", "tiles", "text"), [(compile_product, (4, 2), "[4, 2]"), (compile_scaled, 2, "[2, 2]")]
)
def test_tiles_per_warp(compile, tiles, text):
    compiled = compile(TILES=tiles)
    assert f"tilesPerWarp = {text}" in compiled.asm["ttgir"]
    assert "v_mfma" in compiled.asm["amdgcn"]
    assert took_effect(compiled) == ["tiles_per_warp"]


def test_scales_get_the_layouts_that_triton_would_give_them():
    def scale_layouts(compiled):
        ttgir = compiled.asm["ttgir"]
        dot = next(line for line in ttgir.splitlines() if "tt.dot_scaled" in line)
        return [re.search(rf"^{alias} = (.*)", ttgir, re.M)[1] for alias in re.findall(r"x8xi8, (#\w+)", dot)]

    ours = scale_layouts(compile_scaled(TILES=2))
    assert len(ours) == 2
    assert ours == scale_layouts(compile_scaled(MFMA=16))


def test_bypass_lds_frees_the_operands_memory():
    plain, bypassed = compile_product(MFMA=16), compile_product(MFMA=16, BYPASS=True)
    assert [compiled.asm["ttgir"].count("ttg.local_alloc") for compiled in (plain, bypassed)] == [2, 1]
    assert bypassed.memory["shared"] <= plain.memory["shared"] - 128 * 128 * 2
    assert took_effect(bypassed) == ["bypass_lds"]


@pytest.mark.parametrize(
    ("constants", "marker", "reason"),
    [
        ({"TILES": 3}, "# tiled", "power of two"),
        ({"TILES": 2, "rows": 16}, "# tiled", r"at least \[32, 128\]"),
        ({"BYPASS": True, "MFMA": 16, "num_stages": 1}, "right = tl.load", "pipelined loop"),
    ],
)
def test_a_hint_without_effect_says_why(constants, marker, reason):
    with pytest.warns(tle.KernelWarning, match=reason) as warnings:
        compiled = compile_product(**constants)
    assert warnings[0].lineno == line_of(product, marker)
    assert "has no effect" in compiled.remarks[0].message


@tle.jit
def squared(x, out):
    tile = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    tl.store(out + tile, tl.dot(tl.load(x + tile), tl.load(x + tile), input_precision="tf32"))


@pytest.mark.parametrize(("dtype", "operands"), [(torch.float8_e4m3fnuz, "f16"), (torch.float32, "f32")])
def test_a_dot_that_the_matrix_cores_lack_is_computed_exactly(dtype, operands):
    assembly = tle.compile(squared, dtype, torch.float32, target="hip:gfx950").asm["amdgcn"]
    assert {word.rpartition("_")[2] for word in assembly.split() if word.startswith("v_mfma")} == {operands}
