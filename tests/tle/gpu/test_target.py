"""What a GPU target reports, and how it fails."""

import pytest
import torch
import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa
from helpers import line_of
from suite.test_regressions import transposed_each_trip
from tle_codegen import ir
from tle_codegen.compat import gpu_worker
from tle_codegen.gpu import lowering
from tle_codegen.gpu import target as gpu_target
from tle_codegen.location import Location
from tle_codegen.target import KernelSource, get_target

FLOATS, HALVES = torch.float32, torch.float16


@triton.jit
def doubled(x, out, SIZE: tl.constexpr):
    tile = dsa.alloc([SIZE], tl.float32, dsa.UB)
    dsa.copy(x + tl.arange(0, SIZE), tile)
    dsa.add(tile, tile, tile)
    dsa.copy(tile, out + tl.arange(0, SIZE))


@pytest.mark.parametrize(("target", "code"), [("cuda:80", "ptx"), ("cuda:100", "ptx"), ("hip:gfx950", "amdgcn")])
def test_stages_and_buffers(target, code):
    compiled = tle.compile(doubled, FLOATS, FLOATS, 576, target=target)
    assert list(compiled.asm) == ["tle", "ttir", "ttgir", "llir", code]
    assert f'test_target.py":{line_of(doubled, "dsa.add")}:' in compiled.asm["ttir"]
    assert compiled.memory == {"shared": 0}
    (tile,) = compiled.buffers
    assert (tile.name, tile.space, tile.bytes, tile.placement) == ("tile", "UB", 2304, "registers")
    assert "padded to [1024]" in tile.reason


def test_large_tiles_get_more_warps_unless_told():
    for options, warps in (({}, 8), ({"num_warps": 16}, 16)):
        compiled = tle.compile(doubled, FLOATS, FLOATS, 20000, target="cuda:80", **options)
        assert f'"ttg.num-warps" = {warps} ' in compiled.asm["ttgir"]


def test_a_buffer_that_fits_nowhere():
    with pytest.raises(tle.CapacityError, match="tile holds 400,000 bytes") as raised:
        tle.compile(doubled, FLOATS, FLOATS, 100_000, target="cuda:80")
    assert raised.value.line == line_of(doubled, "dsa.alloc")


@triton.jit
def one_product(a, out, SIZE: tl.constexpr, DEPTH: tl.constexpr):
    across, along = tl.arange(0, SIZE), tl.arange(0, DEPTH)
    tile = tl.load(a + across[:, None] * DEPTH + along[None, :])
    tl.store(out + across[:, None] * SIZE + across[None, :], tl.dot(tile, tl.trans(tile)))


@pytest.mark.parametrize("target", ["cuda:80", "cuda:90", "hip:gfx942"])
@pytest.mark.parametrize(("size", "depth", "space"), [(128, 2048, "shared"), (640, 16, "registers")])
def test_a_tile_that_cannot_fit_is_refused_before_its_code_is_made(monkeypatch, tmp_path, target, size, depth, space):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    with pytest.raises(tle.CapacityError) as raised:
        tle.compile(one_product, HALVES, FLOATS, size, depth, target=target)
    assert (raised.value.space, bool(raised.value.line)) == (space, True)
    assert not list(tmp_path.rglob("*.llir"))


@triton.jit
def staged(a, out, n):
    lanes = tl.arange(0, 64)
    pointers = a + lanes[:, None] * 64 + lanes[None, :]
    total = tl.zeros([64, 64], tl.float32)
    for step in dsa.pipeline(n, num_stages=16):
        total = tl.dot(tl.load(pointers + step * 4096), tl.load(pointers - step * 4096), total)
    tl.store(out + lanes[:, None] * 64 + lanes[None, :], total)


@pytest.mark.falls_back(match="their stages do not fit")
def test_stages_that_do_not_fit_are_dropped():
    compiled = tle.compile(staged, HALVES, FLOATS, 100, target="cuda:80")
    assert compiled.memory["shared"] <= 16384
    assert "do not fit" in compiled.remarks[0].message
    with pytest.raises(tle.CapacityError, match="shared memory") as raised:
        tle.compile(staged, HALVES, FLOATS, 100, target="cuda:80", num_stages=3)
    assert raised.value.required > raised.value.limit == 163 * 1024


@triton.jit
def square(a, out):
    offsets = tl.arange(0, 256)[:, None] * 64 + tl.arange(0, 64)[None, :]
    tile = tl.load(a + offsets)
    tl.store(out + tl.arange(0, 256), tl.max(tl.dot(tile, tile.T), 1))


def test_too_few_registers_are_a_matter_of_capacity():
    with pytest.raises(tle.CapacityError, match="fewer warps") as raised:
        tle.compile(square, HALVES, FLOATS, target="cuda:90", num_warps=16)
    assert raised.value.space == "registers"


@triton.jit
def narrowed(x):
    tl.store(x, tl.load(x).to(tl.float8e4nv).to(tl.float32))


@triton.jit
def mistyped(x):
    tl.store(x, tl.inline_asm_elementwise("nonsense $0, $1;", "=r,r", [tl.load(x)], tl.float32, True, 1))


@pytest.mark.parametrize(
    ("kernel", "target", "complaint"),
    [(narrowed, "cuda:80", "fp8e4nv"), (mistyped, "cuda:80", "inline assembly"), (mistyped, "hip:gfx950", "inline")],
)
def test_what_a_gpu_lacks_is_refused_at_its_line(capfd, kernel, target, complaint):
    with pytest.raises(tle.CompileError, match=complaint) as raised:
        tle.compile(kernel, FLOATS, target=target)
    assert raised.value.line == line_of(kernel, "tl.store")
    assert capfd.readouterr() == ("", "")


def test_an_edited_file_replaces_a_stage(tmp_path):
    compiled, path = tle.compile(doubled, FLOATS, FLOATS, 32, target="cuda:80"), tmp_path / "edited.ttgir"
    for operation in ("mul", "sub"):
        path.write_text(compiled.asm["ttgir"].replace("arith.addf", f"arith.{operation}f"))
        artifact = get_target("cuda:80").compile(compiled._source, {"ir_override": str(path)})
        assert f"{operation}.f32" in artifact.asm["ptx"]


def test_an_invalid_option():
    with pytest.raises(tle.CompileError, match="num_warps must be a power of 2"):
        tle.compile(doubled, FLOATS, FLOATS, 64, target="cuda:80", num_warps=3)


def test_an_unknown_gpu():
    with pytest.raises(ValueError, match="cuda:90"):
        tle.compile(doubled, FLOATS, FLOATS, 64, target="cuda:hopper")


def test_a_diagnostic_of_triton_finds_its_line(capfd):
    builder = ir.Builder(ir.Block(), Location(__file__, 7))
    builder.op("tt.assert", [builder.constant(1.0, ir.F32)], message="no boolean")
    builder.op("tt.return")
    function = ir.Function("malformed", builder.block, Location(__file__, 1))
    with pytest.raises(tle.CompileError, match="Triton cannot compile this for cuda:80") as raised:
        get_target("cuda:80").compile(KernelSource(function.name, function.location, [], lambda: function), {})
    assert raised.value.line == 7
    assert capfd.readouterr() == ("", "")


class Crash:
    """Ends the process that unpickles it."""

    target, optimises = get_target("cuda:80").architecture.stock, True

    def __reduce__(self):
        return exec, ("import os; os._exit(134)",)


def test_a_hang_of_the_compiler_is_an_error_at_the_kernel(monkeypatch):
    source = tle.compile(transposed_each_trip, torch.int32, torch.int32, 2, 9, 8, target="check")._source
    monkeypatch.setattr(gpu_target, "PASSES", [step for step in lowering.PASSES if "transposing" not in step.name])
    monkeypatch.setattr(gpu_worker, "TIMEOUT_SECONDS", 1)
    with pytest.raises(tle.CompileError, match="its compiler ran for 1 s") as raised:
        get_target("cuda:80").compile(source, {})
    assert raised.value.location == source.location


def test_tritons_variables_reach_a_running_worker_and_its_hooks_do_not(monkeypatch, tmp_path, capsys):
    source, heard = tle.compile(doubled, FLOATS, FLOATS, 32, target="check")._source, []
    get_target("cuda:80").compile(source, {})
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("MLIR_ENABLE_DUMP", "1")
    monkeypatch.setattr(triton.knobs.compilation, "listener", lambda **event: heard.append(event))
    get_target("cuda:80").compile(source, {})
    assert "IR Dump" in capsys.readouterr().err and list(tmp_path.glob("*/triton.tle")) and not heard


def test_a_crash_of_the_compiler_is_an_exception():
    with pytest.raises(gpu_worker.TritonFailure, match="crashed with status 134"):
        gpu_worker.compile_module(Crash())
    source = tle.compile(doubled, FLOATS, FLOATS, 32, target="check")._source
    assert "st.global" in get_target("cuda:80").compile(source, {}).asm["ptx"]


@tle.jit
def reversed_in_place(x):
    tl.store(x + tl.arange(0, 512), 1.0)
    tl.store(x + 512 + tl.arange(0, 512), tl.load(x + 511 - tl.arange(0, 512)))


@pytest.mark.falls_back(match="num_ctas is 1")
def test_only_a_kernel_with_a_barrier_loses_its_num_ctas():
    assert '"ttg.num-ctas" = 2 ' in tle.compile(doubled, FLOATS, FLOATS, 512, target="cuda:90", num_ctas=2).asm["ttgir"]
    assert '"ttg.num-ctas" = 1 ' in tle.compile(reversed_in_place, FLOATS, target="cuda:90", num_ctas=2).asm["ttgir"]
