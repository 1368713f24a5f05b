import pytest
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

import tle
import tle.dsa.ascend as dsa
from helpers import kernel_from, line_of, run_python
from tle.runtime.dependencies import adopts_after_refusal, uses_tle

# An import, and an expression in its terms for the middle four of `lanes`.
SLICE = "extract_slice(lanes, [2], [4], [1])"
SPELLINGS = {
    "import triton.experimental.tle as t": f"t.dsa.{SLICE}",
    "import triton.experimental.tle.language as t": f"t.dsa.to_tensor(t.dsa.to_buffer(t.dsa.{SLICE}, t.dsa.ascend.UB))",
    "from triton.experimental import tle as t": f"t.language.dsa.ascend.{SLICE}",
    "from triton.experimental.tle.language.dsa.ascend import extract_slice, PIPE": SLICE,
    "import triton.language.extra.cann.extension as al": "al.get_element(lanes, (2,)) + tl.arange(0, 4)",
    "from triton.language.extra.cann import extension, libdevice": f"libdevice.relu(extension.{SLICE})",
    "import triton.extension.buffer.language as bl": (
        "bl.to_buffer(lanes, bind_buffer=bl.alloc(tl.int32, [8])).subview([2], [4], [1]).to_tensor()"
    ),
    "import triton.language.extra.deeplink as dl": "dl.alloc([4], 2, tl.int32, dl.ND, dl.UB) + tl.arange(0, 4)",
    "import triton.language.extra.deeplink as d": "d.alloc([4], 2, tl.int32, d.layout('NZ')) + tl.arange(0, 4)",
    "from triton.language.extra.deeplink.cann import extension as dl": f"dl.{SLICE}",
    "import triton.language.extra.deeplink.libdevice as math": "math.trunc(tl.arange(2, 6) + 0.5)",
    "from triton.language.extra.deeplink.cann.buffer import to_buffer": "to_buffer(tl.arange(2, 6)).to_tensor()",
    "from triton.language.extra.cann.libdevice import flip": "flip(5 - tl.arange(0, 4), 0)",
    "from triton.backends.ascend.testing import do_bench_npu": f"tl.{SLICE}",
    "import triton.language.extra.cann.libdevice": "tl.extra.cann.libdevice.trunc(tl.arange(2, 6) + 0.5)",
}


@pytest.mark.parametrize(("statement", "expression"), SPELLINGS.items(), ids=list(SPELLINGS))
def test_spelling(tmp_path, statement, expression):
    body = f"    lanes = tl.arange(0, 8)\n    tl.store(out + tl.arange(0, 4), {expression})"
    kernel, out = kernel_from(f"{statement}\n@triton.jit\ndef kernel(out):\n{body}", tmp_path), torch.zeros(4)
    kernel[(1,)](out)
    assert out.tolist() == [2, 3, 4, 5] and uses_tle(kernel)


def test_deeplink_flags(tmp_path):
    source = """import triton.language.extra.deeplink as dl
@triton.jit
def kernel(out):
    with dl.scope("vector"):
        dl.wait_cross_flag(dl.SyncFlag.C2V, 3)
        tl.store(out, tl.load(out) * 2)
    with dl.async_task(scope=dl.async_task.cube):
        tl.store(out, 21.0)
        dl.set_cross_flag(dl.SyncFlag.C2V, 3)
"""
    out = torch.zeros(1)
    kernel_from(source, tmp_path)[(1,)](out)
    assert out.item() == 42


def test_a_librarys_builtin_calls_a_custom_op(tmp_path):
    source = """import triton.language.extra.cann.extension as al
@triton.jit
def double(x):
    return 2 * x
@al.register_custom_op
class doubled_by_a_library:
    core, pipe, mode, portable = al.CORE.VECTOR, al.PIPE.PIPE_V, al.MODE.SIMD, double
    def __init__(self, x, out=None):
        self.indexing_map = [al.affine_map.get_identity(1)] * 2
@al.builtin
def doubled(x, _semantic=None):
    return al.custom_semantic("doubled_by_a_library", x, out=[x], _semantic=_semantic)
@triton.jit
def kernel(out):
    tl.store(out + tl.arange(0, 4), doubled(tl.arange(0, 4)))
"""
    out = torch.zeros(4)
    kernel_from(source, tmp_path)[(1,)](out)
    assert out.tolist() == [0, 2, 4, 6]


def test_the_extensions_own_names_for_spaces_copies_and_barriers(tmp_path):
    source = """import triton.language.extra.cann.extension as al
@triton.jit
def kernel(out):
    tile = dsa.alloc([4], tl.int32, al.ascend_address_space.L1)
    al.copy_from_ub_to_l1(dsa.to_buffer(tl.arange(2, 6)), tile)
    al.debug_barrier(al.SYNC_IN_VF.VV_ALL)
    tl.store(out + tl.arange(0, 4), dsa.to_tensor(tile))
"""
    out = torch.zeros(4)
    assert [buffer.space for buffer in kernel_from(source, tmp_path)[(1,)](out).buffers] == ["L1", "UB"]
    assert out.tolist() == [2, 3, 4, 5]


def test_care_padding_promises_zeros_to_the_checker():
    @triton.jit
    def total(x, CARE: tl.constexpr):
        offsets = tl.arange(0, 8)
        tl.store(x, tl.sum(tl.load(x + offsets, offsets < 3, care_padding=CARE)))

    x = torch.ones(8)
    with tle.target("check"):
        total[(1,)](x, True)
        with pytest.raises(tle.CheckError, match="undefined-value"):
            total[(1,)](x, False)
    assert x[0] == 3


def test_the_other_modules_for_host_code():
    from triton.backends.ascend.driver import NPUUtils
    from triton.backends.dicp_triton import npu
    from triton.runtime.libentry import libtuner

    assert npu.NPUUtils is NPUUtils and libtuner is triton.autotune


def test_a_real_module_is_never_shadowed(tmp_path):
    (tmp_path / "cann").mkdir()
    (tmp_path / "cann" / "__init__.py").write_text("ORIGIN = 'vendor'")
    script = f"""
import triton.language.extra as extra
extra.__path__.append({str(tmp_path)!r})
import tle
import triton.language.extra.cann as cann
print(cann.ORIGIN, hasattr(cann, "extension"), extra.deeplink.copy is tle.dsa.copy)
"""
    assert run_python(script, tmp_path) == "vendor False True\n"


def test_core_counts_are_the_simulated_chips():
    with tle.target("sim:Ascend910B1"):
        properties = triton.runtime.driver.active.utils.get_device_properties(0)
    assert (properties["num_aicore"], properties["num_vectorcore"]) == (24, 48)


@dsa.register_custom_op
class routine_only:
    core, pipe, mode = dsa.CORE.VECTOR, dsa.PIPE.PIPE_V, dsa.MODE.SIMD
    symbol, bitcode = "shift_routine", __file__

    def __init__(self, values, distance, out=None):
        assert values.dtype == tl.float32, "values must be float32"


@triton.jit
def calls_routine(x):
    values = tl.load(x + tl.arange(0, 32))
    tl.store(x + tl.arange(0, 32), dsa.custom("routine_only", values, dsa.int64(3), out=values))


def test_a_custom_op_is_the_vendors_call_on_ascend():
    assert "shift_routine" in tle.compile(calls_routine, torch.float32, target="Ascend910B4").asm["hivm"]


@pytest.mark.parametrize(
    ("dtype", "complaint"), [(torch.float32, "needs a `portable` body"), (torch.int8, "must be float32")]
)
def test_a_custom_op_is_refused_with_its_line(dtype, complaint):
    with pytest.raises(tle.CompileError, match=complaint) as raised:
        tle.compile(calls_routine, dtype, target="cpu")
    assert raised.value.line == line_of(calls_routine, "custom")


def test_registration_is_checked():
    with pytest.raises(ValueError, match="already"):
        dsa.register_custom_op(routine_only)
    with pytest.raises(TypeError, match="needs `core`"):
        dsa.register_custom_op(type("coreless", (), {}))


def test_the_forks_utility_modules_work_and_one_replaces_autotune(tmp_path):
    script = """
import tle, torch, triton
stock = triton.autotune
from triton.backends.ascend.driver import NPUUtils
from triton.language.extra.kernels import gather_2d_simd
from triton.runtime.libentry import libentry
from triton.tools.get_ascend_devices import is_compile_on_910_95
assert triton.autotune is stock and not is_compile_on_910_95
assert NPUUtils().get_aivector_core_num() == 2 * NPUUtils().get_aicore_num()
x, index, out = torch.randn(5, 7), torch.randint(7, (5, 3)), torch.zeros(5, 3)
libentry()(gather_2d_simd)[(2,)](x, index, out, 5, 7, 3, XBLOCK=3, XBLOCK_SUB=2)
assert torch.equal(out, x.gather(1, index))
import triton.backends.ascend.runtime
import pytest
with pytest.warns(tle.KernelWarning, match="ignores .'GONE', 'stale'., which"):
    configs, hints = [triton.Config({"XBLOCK": 3, "XBLOCK_SUB": 1})], {"split_params": {"x": "GONE"}}
    tuned = triton.autotune(configs, ["M", "stale"], hints=hints)(gather_2d_simd)
tuned[(2,)](x, index, out.zero_(), 5, 7, 3)
assert torch.equal(out, x.gather(1, index)) and tuned.keys == ["M"] and hasattr(tuned, "trials")
"""
    run_python(script, tmp_path)


def test_a_library_that_probes_for_tanh_stays_with_tritons_compiler():
    @triton.jit
    def kernel(x):
        tl.store(x + tl.arange(0, 16), tl.math.tanh(tl.load(x + tl.arange(0, 16))))

    assert not uses_tle(kernel)
    compiled = triton.compile(ASTSource(kernel, {"x": "*fp16"}), target=GPUTarget("cuda", 90, 32))
    assert "__nv_tanhf" in compiled.asm["ttir"]
    assert adopts_after_refusal(kernel) and uses_tle(kernel)


def test_signed_scales_warn_that_triton_ascend_reads_them_otherwise():
    @triton.jit
    def kernel(out):
        tile, scales = tl.zeros([32, 32], tl.bfloat16), tl.zeros([32, 1], tl.int8)
        tl.store(out, tl.sum(tl.dot_scaled(tile, scales, "bf16", tile, None, "bf16")))

    with pytest.warns(tle.KernelWarning, match="signed exponents") as caught:
        tle.compile(kernel, torch.float32, target="check")
    assert caught[0].lineno == line_of(kernel, "dot_scaled")
